"""Where our precision differs from JAX's defaults. Each setting holds only around our own calls."""

import contextlib
from collections.abc import Iterator

import jax


def is_wide() -> bool:
    return bool(jax.enable_x64.value)


def wide_types(flag: bool = True) -> contextlib.AbstractContextManager[None]:
    """int64 and float64 keep their bits. It must surround tracing, compiling and calling alike."""
    context: contextlib.AbstractContextManager[None] = jax.enable_x64(flag)
    return context


def restore(was_wide: bool) -> None:
    """Ctrl-C can strike inside JAX's context manager, and leave the setting changed."""
    if is_wide() != was_wide:
        wide_types(was_wide).__enter__()


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Surrounds code that runs in the caller's mode, and often leaves it for a moment."""
    was_wide = is_wide()
    try:
        yield
    finally:
        restore(was_wide)


def full_products() -> contextlib.AbstractContextManager[None]:
    """A GPU would otherwise multiply float32 at lower precision, unasked."""
    context: contextlib.AbstractContextManager[None]
    context = jax.default_matmul_precision(jax.default_matmul_precision.value or "highest")
    return context
