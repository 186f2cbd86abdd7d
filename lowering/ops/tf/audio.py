"""From a WAV file to the features that speech models take."""

import jax.numpy as jnp
import numpy as np
from jax import core, lax

from opcompiler.ir.errors import InvalidTypeError
from opcompiler.lowering.core.checks import at_least, require, require_rank
from opcompiler.lowering.core.context import check, static_value
from opcompiler.lowering.core.registry import Array, Float, Index
from opcompiler.lowering.ops.dialects import TF
from opcompiler.lowering.ops.maths import gathering, kinks
from opcompiler.lowering.ops.maths.arithmetic import constant, divide, widest_float

_SHORTEST_WAV = 44  # Bytes
_PCM = 1
_LEAST_ENERGY = 1e-12


def _number(content: Array, offset: Array | int, width: int) -> Array:
    """The little-endian integers of `width` bytes at some offsets."""
    places = jnp.asarray(offset, jnp.int64)[..., None] + np.arange(width)
    return (gathering.take(content, places).astype(jnp.int64) << 8 * np.arange(width)).sum(-1)


def _says(content: Array, offset: Array | int, tag: bytes) -> Array:
    return _number(content, offset, len(tag)) == int.from_bytes(tag, "little")


def _chunk(content: Array, tag: bytes) -> tuple[Array, Array]:
    """Where the first chunk of a RIFF file with that tag has its bytes, and how many."""
    end = jnp.asarray(content.size, jnp.int64)

    def is_another(offset: Array) -> Array:
        return (offset + 8 <= end) & ~_says(content, offset, tag)

    def following(offset: Array) -> Array:
        after = offset + 8 + _number(content, offset + 4, 4)
        return after + ((after % 2 == 1) & _says(content, after, b"\0"))  # Not all writers align.

    start = lax.while_loop(is_another, following, jnp.int64(12)) + 8
    check(start <= end, f"the WAV file has no {tag.decode().strip()} chunk")
    length = _number(content, start - 4, 4)
    check(start + length <= end, "the WAV file is {} bytes short", start + length - end)
    return start, length


@TF.op("DecodeWav", outputs=["audio", "sample_rate"])
def decode_wav(
    contents: Array, *, desired_channels: int = -1, desired_samples: int = -1
) -> tuple[Array, Array]:
    """The bytes of a 16-bit PCM file as [samples, channels] in [-1, 1), and its sample rate.

    Samples that the file lacks are 0, and channels that it lacks repeat its last.
    """
    if contents.dtype != "uint8" or contents.ndim != 1:
        raise InvalidTypeError("contents must be the bytes of a file, or a vector of uint8")
    require(at_least(contents.size, _SHORTEST_WAV), "contents is too short for a WAV file")
    require(min(desired_channels, desired_samples) >= -1, "a desired size is -1, or 0 or more")
    check(_says(contents, 0, b"RIFF") & _says(contents, 8, b"WAVE"), "this is not a WAV file")
    header, _ = _chunk(contents, b"fmt ")
    encoding, channels, bits = (_number(contents, header + offset, 2) for offset in (0, 2, 14))
    check(encoding == _PCM, "the WAV file has the encoding {}, expected 1, which is PCM", encoding)
    check(bits == 16, "the WAV file has samples of {} bits, expected 16", bits)
    check(channels > 0, "the WAV file has no channels")
    start, length = _chunk(contents, b"data")
    samples = length // (2 * channels)

    shape = [desired_samples, desired_channels]
    if -1 in shape:
        found = static_value(jnp.stack([samples, channels])).tolist()
        shape = [found[axis] if size == -1 else size for axis, size in enumerate(shape)]
    sample, channel = (lax.broadcasted_iota(jnp.int64, shape, axis) for axis in (0, 1))
    offsets = start + 2 * (sample * channels + jnp.minimum(channel, channels - 1))
    audio = _number(contents, offsets, 2).astype(jnp.int16).astype(jnp.float32) / 2**15
    return jnp.where(sample < samples, audio, 0), _number(contents, header + 4, 4).astype(jnp.int32)


@TF.op("AudioSpectrogram")
def spectrogram(
    audio: Float, *, window_size: int, stride: int, magnitude_squared: bool = False
) -> Array:
    """From [samples, channels] to the magnitudes [channels, frames, frequencies].

    Each frame is weighted by a periodic Hann window, and padded to a power of two.
    """
    require_rank(audio, 2, "audio")
    require(window_size > 1, f"window_size is {window_size}, expected at least 2")
    require(stride > 0, f"stride is {stride}, expected at least 1")
    count = core.max_dim((audio.shape[0] - window_size) // stride + 1, 0)
    places = jnp.arange(count)[:, None] * stride + np.arange(window_size)
    # In float32, the quiet bands of a loud frame would be noise, which a logarithm then magnifies.
    wide = jnp.promote_types(audio.dtype, widest_float())
    frames = gathering.take(audio.T, places, 1).astype(wide)
    hann = np.hanning(window_size + 1)[:-1].astype(wide)
    spectrum = jnp.fft.rfft(frames * hann, 1 << (window_size - 1).bit_length())
    power = (spectrum.real**2 + spectrum.imag**2).astype(audio.dtype)
    return power if magnitude_squared else kinks.root(power)


def _mel(frequency: Array) -> Array:
    return 1127 * jnp.log1p(frequency / 700)


@TF.op("Mfcc")
def mfcc(
    spectrogram: Float,
    sample_rate: Index,
    *,
    upper_frequency_limit: float = 4000.0,
    lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Array:
    """The mel-frequency cepstral coefficients of each frame of a squared spectrogram."""
    require_rank(spectrogram, 3, "spectrogram")
    require_rank(sample_rate, 0, "sample_rate")
    bins, bands, count = spectrogram.shape[2], filterbank_channel_count, dct_coefficient_count
    require(at_least(bins, 2), f"the spectrogram has {bins} frequencies, expected at least 2")
    require(0 < count <= bands, f"dct_coefficient_count is {count}, expected 1 to {bands}")
    limits = lower_frequency_limit, upper_frequency_limit
    require(0 <= limits[0] < limits[1], f"the frequency limits are {limits}, expected them to rise")
    wide = jnp.promote_types(spectrogram.dtype, widest_float())
    low, high = (constant(limit, wide) for limit in limits)

    index = jnp.arange(bins)
    spacing = divide(0.5 * sample_rate.astype(wide), bins - 1)
    first, last = jnp.floor(1.5 + divide(low, spacing)), jnp.floor(divide(high, spacing))
    message = "upper_frequency_limit is above half the sample rate, which is {}"
    check((sample_rate > 0) & (last < jnp.asarray(bins)), message, sample_rate)
    # On this scale, the triangular filter of band i rises from i to i + 1, and falls to i + 2.
    scaled = (_mel(index * spacing) - _mel(low)) / (_mel(high) - _mel(low)) * (bands + 1)
    triangles = jnp.maximum(1 - abs(scaled[:, None] - np.arange(1, bands + 1)), 0)
    filters = jnp.where(((first <= index) & (index <= last))[:, None], triangles, 0)

    energies = kinks.root(spectrogram.astype(wide)) @ filters
    angles = np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(count))
    cosines = (np.sqrt(2 / bands) * np.cos(angles)).astype(wide)
    return jnp.dot(jnp.log(jnp.maximum(energies, _LEAST_ENERGY)), cosines).astype(spectrogram.dtype)
