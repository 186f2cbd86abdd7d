"""Finds which Triton kernels are right, and faster than XLA, on the card that is here."""
