"""Finds the line at which a NaN or an infinity starts, in the jaxpr of a program or a function."""
