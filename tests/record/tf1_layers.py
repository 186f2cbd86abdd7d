"""Records cases/tf1-layers.jsonl: frozen graphs as the Python API of TensorFlow 1.15 builds them.

PYTHON_WITH_TENSORFLOW tests/record/tf1_layers.py
"""

import functools
import io
import wave

import numpy as np
import tensorflow as tf
from replay_tf1 import floats, frozen, ints, noise, random, sample, write
from tensorflow.tools.graph_transforms import TransformGraph


def wav(samples, channels, width=2):
    """A file of noise, with a chunk of notes before its data."""
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((channels, width, 8000, 0, "NONE", ""))
        file.writeframes(random.bytes(samples * channels * width))
    return content.getvalue().replace(b"data", b"LIST\4\0\0\0INFOdata", 1)


def quantization():
    # In the range from -6 to 6, 2.0 and -2.0 lie on borders between levels.
    x = floats([-7, -2, 0.3], [2, 5.99, 6.5])
    yield sample("FakeQuantWithMinMaxArgs", x)
    yield sample("FakeQuantWithMinMaxVars", x, floats(-1.3)[0, ...], floats(3)[0, ...], num_bits=4)
    bounds = floats(-1, 0, 0.1), floats(1, 0, 2)
    yield sample("FakeQuantWithMinMaxVarsPerChannel", x, *bounds, narrow_range=True)
    yield sample("QuantizeAndDequantizeV2", x, 0.0, 0.0, num_bits=4)
    yield sample("QuantizeAndDequantizeV3", x, -1.0, 3.0, 3, signed_input=False)

    def gradients(x, lows, highs, low, high):
        each = tf.fake_quant_with_min_max_vars_per_channel(x, lows, highs)
        whole = tf.fake_quant_with_min_max_vars(x, low, high), tf.fake_quant_with_min_max_args(x)
        return tf.gradients(tf.add_n([each, *whole]), [x, lows, highs, low, high], x + 1)

    ends = (bound[0, ...] for bound in bounds)
    yield frozen("FakeQuant/gradient-graph", gradients, x, *bounds, *ends, grad=False)

    def there_and_back(x):
        pairs = (tf.qint8, "MIN_COMBINED"), (tf.qint8, "SCALED"), (tf.quint16, "MIN_FIRST")
        return [tf.dequantize(*tf.quantize(x, -3.0, 6.0, t, mode), mode) for t, mode in pairs]

    yield frozen("QuantizeV2/there-and-back", there_and_back, x, grad=False)
    transform = functools.partial(TransformGraph, transforms=["quantize_weights(minimum_size=4)"])
    yield frozen("Dequantize/weights", tf.layers.Dense(2), x, transform=transform)


def audio():
    def features(content):
        samples, rate = tf.audio.decode_wav(content, 1, 50)
        power = tf.raw_ops.AudioSpectrogram(
            input=samples, window_size=24, stride=10, magnitude_squared=True
        )
        sizes = {"filterbank_channel_count": 5, "dct_coefficient_count": 3}
        return tf.raw_ops.Mfcc(spectrogram=power, sample_rate=rate, **sizes)

    yield frozen("Mfcc/of-a-short-file", features, wav(30, 2))
    yield frozen("DecodeWav/all-samples", lambda x: tf.audio.decode_wav(x, 3), wav(4, 2))
    yield frozen("DecodeWav/refuses-8-bits", tf.audio.decode_wav, wav(4, 1, width=1))
    yield frozen("DecodeWav/refuses-truncated", tf.audio.decode_wav, wav(4, 1)[:-2])
    yield sample("AudioSpectrogram", noise(9, 1), window_size=3, stride=4)


def fourier():
    signal = tf.signal

    def cepstrum(x):
        return signal.mfccs_from_log_mel_spectrograms(tf.log(abs(signal.stft(x, 4, 3)) + 0.1))

    def over_several_axes(z):
        z = signal.fft(signal.ifft2d(signal.fft3d(z) * 1j) / (2 + 1j))
        z = signal.ifft(signal.fft2d(tf.conj(signal.ifft3d(z))))
        x = signal.irfft(signal.rfft2d(tf.imag(z)), [3]) * signal.irfft2d(z, [2, 3])
        return x + tf.angle(z), signal.irfft3d(signal.rfft3d(x, [2, 2, 2]), [2, 2, 2])

    yield frozen("RFFT/cepstrum", cepstrum, noise(2, 8))
    z = noise(2, 2, 2, 3) + 1j * noise(2, 2, 2, 3)
    yield frozen("FFT/over-several-axes", over_several_axes, z)


def sequences():
    def dense(decoder, **options):
        def decode(logits, lengths):
            paths, scores = decoder(logits, lengths, **options)
            return scores, [tf.sparse.to_dense(path, -1) for path in paths]

        return decode

    logits = noise(9, 3, 4), ints(9, 1, 6)
    yield frozen("CTCGreedyDecoder", dense(tf.nn.ctc_greedy_decoder), *logits, grad=False)
    search = dense(tf.nn.ctc_beam_search_decoder, beam_width=3, top_paths=2)
    yield frozen("CTCBeamSearchDecoder", search, *logits, grad=False)
    yield sample("CTCGreedyDecoder/refuses-length", logits[0], ints(10, 1, 6))

    cells = tf.contrib.rnn

    def fused(x, lengths):
        cell = cells.LSTMBlockFusedCell(2, cell_clip=0.3, use_peephole=True)
        return cell(x, dtype=tf.float32, sequence_length=lengths)

    def stacked(x, state):
        y, _ = cells.LSTMBlockCell(2)(x, (state, -state))
        return cells.GRUBlockCell(2)(y, state)[0]

    yield frozen("BlockLSTM/fused-cell", fused, noise(3, 2, 2), ints(3, 2))
    yield frozen("LSTMBlockCell/and-gru", stacked, noise(2, 3), noise(2, 2))
    weights = noise(3, 8), noise(2), noise(2), noise(2), noise(8)
    inputs = np.array(2), noise(2, 2, 1), noise(2, 2), noise(2, 2), *weights
    yield sample("BlockLSTMV2", *inputs, grad=False)


def images():
    def down_and_up(x):
        x = tf.layers.conv3d(x, 2, (2, 1, 3), (1, 2, 2), "same")
        return tf.layers.conv3d_transpose(x, 1, (1, 3, 2), (1, 2, 1))

    yield frozen("Conv3D/and-its-transpose", down_and_up, noise(2, 2, 3, 4, 1))
    yield sample("Einsum", (noise(2, 2, 3), noise(3, 2)), equation="...ab,bc->...ca")
    image = noise(1, 3, 5, 1)
    yield sample("ResizeBicubic", image, [7, 3])
    yield sample("ResizeBicubic/half-pixel-centers", image, [7, 3], half_pixel_centers=True)
    yield sample("ResizeArea", image, [4, 2])
    rest = [[0, 0], [1, 2], [0, 1], [0, 0]], noise(2, 2, 1, 2).tolist()
    options = {"mode": "REFLECT", "strides": [1, 2, 1, 1], "padding": "VALID"}
    yield sample("FusedPadConv2D", image, *rest, **options)
    yield sample("FusedResizeAndPadConv2D", image, [4, 3], *rest, **options)


if __name__ == "__main__":
    write("tf1-layers.jsonl", [*quantization(), *audio(), *fourier(), *sequences(), *images()])
