"""Paddle's saved programs and weights."""
