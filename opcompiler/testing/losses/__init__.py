"""The parts of `check_loss`."""
