"""Einstein's summation."""

import re
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from opcompiler.lowering.core.checks import (
    Size,
    require,
    require_rank,
    require_same_dtype,
    require_size,
)


def einsum(equation: str, xs: Sequence[Array], name: str) -> Array:
    """As in NumPy. Errors call the operands `name`."""
    require_same_dtype(*xs)
    given, _, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    readable = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term) for term in (*terms, result))
    require(readable and set(result) <= {".", *given}, f"cannot read the equation {equation!r}")
    letters = result.replace(".", "")
    require(len(set(letters)) == len(letters), f"the result of {equation!r} has a label twice")
    require_size(len(xs), len(terms), f"for {equation!r}, the number of {name}")
    sizes: dict[str, Size] = {}
    for index, (term, x) in enumerate(zip(terms, xs, strict=True)):
        labels = term.replace("...", "." * (x.ndim - len(term) + 3))
        require_rank(x, len(labels), f"{name}[{index}]")
        for label, size in zip(labels, x.shape, strict=True):
            if label != "." and size != 1:
                require_size(size, sizes.setdefault(label, size), f"in {name}[{index}], {label}")
    return jnp.einsum(equation, *xs)
