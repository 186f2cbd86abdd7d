"""Frames, Fourier transforms and the complex numbers that they give."""

import math
from typing import Annotated, Literal, TypeAlias

import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.core.checks import (
    Size,
    at_least,
    from_front,
    require,
    require_broadcast,
    require_min_rank,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.registry import Array, Complex, Kind, Number
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths.windows import positions
from opcompiler.lowering.ops.paddle.conventions import Ints

Real: TypeAlias = Annotated[Array, Kind("float32 or float64", lambda t: t in ("f4", "f8"))]
Normalization: TypeAlias = Literal["forward", "backward", "ortho"]


def _samples(length: Size, count: Size, hop: int) -> Array:
    """Where in a signal each element of [length, count] frames lies."""
    return jnp.arange(length, dtype=jnp.int32)[:, None] + jnp.arange(count, dtype=jnp.int32) * hop


@PADDLE.op("frame", inputs=["X"], outputs=["Out"])
def frame(x: Number, *, frame_length: int, hop_length: int, axis: Literal[0, -1] = -1) -> Array:
    """Cuts the last axis into [frame_length, frames], or the first into [frames, frame_length]."""
    require_min_rank(x, 1, "X")
    require(min(frame_length, hop_length) > 0, "frame_length and hop_length must be positive")
    size = x.shape[axis]
    require(at_least(size, frame_length), f"a frame of {frame_length} does not fit in {size}")
    places = _samples(frame_length, positions(size, frame_length, hop_length, (0, 0)), hop_length)
    return jnp.take(x, places if axis else places.T, axis, mode="clip")


@PADDLE.op("overlap_add", inputs=["X"], outputs=["Out"])
def overlap_add(x: Number, *, hop_length: int, axis: Literal[0, -1] = -1) -> Array:
    """Lays frames, as `frame` gives them, `hop_length` apart, and adds them up."""
    require_min_rank(x, 2, "X")
    require(hop_length > 0, f"hop_length is {hop_length}, expected at least 1")
    frames = x if axis else x.T
    *batch, length, count = frames.shape
    signal = jnp.zeros((*batch, (count - 1) * hop_length + length), x.dtype)
    signal = signal.at[..., _samples(length, count, hop_length)].add(frames)
    return signal if axis else signal.T


def _axes(x: Array, axes: Ints) -> list[int]:
    found = [from_front(axis, x.ndim) for axis in axes]
    require(0 < len(found) == len(set(found)), f"axes is {list(axes)}, expected some, each once")
    require(all(at_least(x.shape[axis], 1) for axis in found), "an axis to transform is empty")
    return found


def _along(x: Array, axis: int, kind: lax.FftType, size: Size) -> Array:
    return jnp.moveaxis(lax.fft(jnp.moveaxis(x, axis, -1), kind, (size,)), -1, axis)


def _spectrum(x: Array, axes: Ints) -> Array:
    """The forward transform. Those of the other direction are conjugates of it."""
    for axis in axes:
        x = _along(x, axis, lax.FftType.FFT, x.shape[axis])
    return x


def _normalized(y: Array, points: Size, normalization: Normalization, forward: bool) -> Array:
    """`normalization` names the direction that is divided by the number of points."""
    count = jnp.asarray(points).astype(jnp.finfo(y.dtype).dtype)
    if normalization == "ortho":
        return y * lax.rsqrt(count)
    return y * (1 / count) if (normalization == "forward") == forward else y


@PADDLE.op("fft_c2c", inputs=["X"], outputs=["Out"])
def fft_c2c(x: Complex, *, axes: Ints, normalization: Normalization, forward: bool) -> Array:
    """The discrete Fourier transform along `axes`, or its inverse."""
    axes = _axes(x, axes)
    y = _spectrum(x, axes) if forward else _spectrum(x.conj(), axes).conj()
    return _normalized(y, math.prod(x.shape[axis] for axis in axes), normalization, forward)


@PADDLE.op("fft_r2c", inputs=["X"], outputs=["Out"])
def fft_r2c(
    x: Real, *, axes: Ints, normalization: Normalization, forward: bool, onesided: bool
) -> Array:
    """`fft_c2c` of real numbers. If `onesided`, the last of `axes` keeps n // 2 + 1 of its n."""
    *others, last = axes = _axes(x, axes)
    if onesided:
        y = _spectrum(_along(x, last, lax.FftType.RFFT, x.shape[last]), others)
    else:
        y = _spectrum(lax.complex(x, jnp.zeros_like(x)), axes)
    points = math.prod(x.shape[axis] for axis in axes)
    return _normalized(y if forward else y.conj(), points, normalization, forward)


@PADDLE.op("fft_c2r", inputs=["X"], outputs=["Out"])
def fft_c2r(
    x: Complex, *, axes: Ints, normalization: Normalization, forward: bool, last_dim_size: int = 0
) -> Array:
    """`fft_c2c` of a symmetric signal, of which the last of `axes` has one side. Out is real."""
    *others, last = _axes(x, axes)
    size = last_dim_size or 2 * (x.shape[last] - 1)
    require(at_least(size, 1), f"the result would have {size} points")
    require(at_least(x.shape[last], size // 2 + 1), f"X is too short for {size} points")
    side = lax.slice_in_dim(x if forward else x.conj(), 0, size // 2 + 1, axis=last)
    y = _along(_spectrum(side, others).conj(), last, lax.FftType.IRFFT, size)
    points = size * math.prod(x.shape[axis] for axis in others)
    return _normalized(y * jnp.asarray(size).astype(y.dtype), points, normalization, forward)


@PADDLE.op("stft", inputs=["X", "Window"], outputs=["Out"])
def stft(
    x: Real, window: Real, *, n_fft: int, hop_length: int, normalized: bool, onesided: bool
) -> Array:
    """The spectra of windowed frames of [batch, samples], as [batch, frequencies, frames]."""
    require_same_dtype(x, window)
    require_rank(x, 2, "X")
    require_shape(window, [n_fft], "Window")
    frames = frame(x, frame_length=n_fft, hop_length=hop_length) * window[:, None]
    how: Normalization = "ortho" if normalized else "backward"
    return fft_r2c(frames, axes=[1], normalization=how, forward=True, onesided=onesided)


@PADDLE.op("complex", inputs=["X", "Y"], outputs=["Out"])
def from_parts(x: Real, y: Real) -> Array:
    """X + iY."""
    require_same_dtype(x, y)
    require_broadcast(x.shape, y.shape)
    return lax.complex(*jnp.broadcast_arrays(x, y))


@PADDLE.op("real", inputs=["X"], outputs=["Out"])
def real(x: Complex) -> Array:
    """The real part."""
    return x.real


@PADDLE.op("imag", inputs=["X"], outputs=["Out"])
def imag(x: Complex) -> Array:
    """The imaginary part."""
    return x.imag


@PADDLE.op("conj", inputs=["X"], outputs=["Out"])
def conj(x: Number) -> Array:
    """The complex conjugate."""
    return x.conj()


@PADDLE.op("angle", inputs=["X"], outputs=["Out"])
def angle(x: Number) -> Array:
    """The angle from the positive real axis, in radians. At 0 it is 0, as is its gradient."""
    return jnp.angle(jnp.where(x == 0, 1, x))


@PADDLE.op("as_complex", inputs=["X"], outputs=["Out"])
def as_complex(x: Real) -> Array:
    """Reads a last axis of 2 as real and imaginary parts."""
    require_min_rank(x, 1, "X")
    require_size(x.shape[-1], 2, "the last axis of X")
    return lax.complex(x[..., 0], x[..., 1])


@PADDLE.op("as_real", inputs=["X"], outputs=["Out"])
def as_real(x: Complex) -> Array:
    """The real and imaginary parts, along a new last axis."""
    return jnp.stack([x.real, x.imag], -1)
