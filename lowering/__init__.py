"""From a program to one JAX function: the op registry, the interpreter and each dialect's ops."""
