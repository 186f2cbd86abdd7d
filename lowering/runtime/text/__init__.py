"""What a run compiles to, as text to read and to compare."""
