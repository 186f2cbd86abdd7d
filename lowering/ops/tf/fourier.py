"""Fourier transforms, and the parts of complex numbers."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.core.checks import (
    Size,
    at_least,
    require,
    require_broadcast,
    require_min_rank,
    require_same_dtype,
    require_shape,
)
from opcompiler.lowering.core.registry import Array, Complex, Float, Index
from opcompiler.lowering.ops.dialects import TF
from opcompiler.lowering.ops.tf.conventions import fixed_value

_TYPES = ["Tcomplex", "Treal", "Tout"]  # These follow from the input's.


@TF.op("Complex", ignores=_TYPES)
def from_parts(real: Float, imag: Float) -> Array:
    """real + i * imag."""
    require_same_dtype(real, imag)
    require_broadcast(real.shape, imag.shape)
    return lax.complex(*jnp.broadcast_arrays(real, imag))


@TF.op("Real", ignores=_TYPES)
def real_part(x: Complex) -> Array:
    """The real part of x."""
    return x.real


@TF.op("Imag", ignores=_TYPES)
def imaginary_part(x: Complex) -> Array:
    """The imaginary part of x."""
    return x.imag


@TF.op("ComplexAbs", ignores=_TYPES)
def magnitude(x: Complex) -> Array:
    """|x|. The gradient at 0 is 0."""
    return jnp.abs(x)


@TF.op("Angle", ignores=_TYPES)
def phase(x: Complex) -> Array:
    """The angle of x from the positive real axis, in [-pi, pi]."""
    return jnp.angle(x)


@TF.op("Conj")
def conjugate(x: Complex) -> Array:
    """x with its imaginary part negated."""
    return x.conj()


def _lengths(x: Array, fft_length: Array, rank: int) -> tuple[int, ...]:
    require_min_rank(x, rank, "x")
    require_shape(fft_length, [rank], "fft_length")
    lengths = tuple(fixed_value(fft_length).tolist())
    require(min(lengths) > 0, f"fft_length is {lengths}, expected at least 1")
    return lengths


def _cropped(x: Array, sizes: Sequence[Size]) -> Array:
    """The start of each of the last axes."""
    for axis, size in enumerate(sizes, x.ndim - len(sizes)):
        found = x.shape[axis]
        require(at_least(found, size), f"axis {axis} of x is {found}, expected at least {size}")
        x = lax.slice_in_dim(x, 0, size, axis=axis)
    return x


def _fft(x: Array, kind: lax.FftType, lengths: Sequence[Size]) -> Array:
    transformed: Array = lax.fft(x, kind, lengths)
    return transformed


def _register_transforms(suffix: str, rank: int, where: str) -> None:
    def forward(x: Complex) -> Array:
        require_min_rank(x, rank, "x")
        return _fft(x, lax.FftType.FFT, x.shape[-rank:])

    def inverse(x: Complex) -> Array:
        require_min_rank(x, rank, "x")
        return _fft(x, lax.FftType.IFFT, x.shape[-rank:])

    def of_reals(x: Float, fft_length: Index) -> Array:
        lengths = _lengths(x, fft_length, rank)
        return _fft(_cropped(x, lengths), lax.FftType.RFFT, lengths)

    def to_reals(x: Complex, fft_length: Index) -> Array:
        *outer, last = lengths = _lengths(x, fft_length, rank)
        return _fft(_cropped(x, [*outer, last // 2 + 1]), lax.FftType.IRFFT, lengths)

    forward.__doc__ = f"The discrete Fourier transform over {where}."
    inverse.__doc__ = f"The inverse of `tf.FFT{suffix}`."
    of_reals.__doc__ = f"`tf.FFT{suffix}` of real x, cut to `fft_length`, less its mirrored half."
    to_reals.__doc__ = f"The inverse of `tf.RFFT{suffix}`."
    TF.op(f"FFT{suffix}", ignores=_TYPES)(forward)
    TF.op(f"IFFT{suffix}", ignores=_TYPES)(inverse)
    TF.op(f"RFFT{suffix}", ignores=_TYPES)(of_reals)
    TF.op(f"IRFFT{suffix}", ignores=_TYPES)(to_reals)


_register_transforms("", 1, "the last axis")
_register_transforms("2D", 2, "the last two axes")
_register_transforms("3D", 3, "the last three axes")
