"""Kernels against the JAX lowering, in Triton's interpreter or on a card."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import noise
from kernel_programs import (
    BF16,
    NAN,
    PROGRAMS,
    SEVERAL_KERNELS,
    correlation,
    cross_entropy,
    declare,
    huge_softmax,
    offers_of,
    user_op,
)

import opcompiler as oc
from opcompiler import layers
from opcompiler.lowering.backends.triton import choosing, interpreting, runtime

pytestmark = pytest.mark.usefixtures("own_registry")
TOLERANCES = {"float32": 2e-5, "bfloat16": 2e-2, "float16": 2e-3}


def assert_same_results(executor, fetches, feed):
    results = executor.run(feed=feed, fetch_list=fetches)
    expected = oc.Executor(oc.CPUPlace(), kernels="xla").run(feed=feed, fetch_list=fetches)
    tolerance = max(TOLERANCES.get(x.dtype.name, 0) for x in feed.values())
    for got, want in zip(results, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        share = tolerance * (want.dtype.kind not in "ib")
        got, want = got.astype("float64"), want.astype("float64")
        largest = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=share, atol=share * (largest + 0.01) / 4)


@pytest.mark.parametrize("name", PROGRAMS)
def test_kernels_give_what_the_jax_lowering_gives(name, with_kernels):
    fetches, feed = PROGRAMS[name]()
    assert_same_results(with_kernels, fetches, feed)
    choices = with_kernels.kernels(feed=feed, fetch_list=fetches)
    assert {choice.engine for choice in choices} == {"triton"}
    assert len(choices) == 1 or name in SEVERAL_KERNELS


OF_EACH_KIND = {
    "cross entropy": PROGRAMS["cross entropy"],
    "long rows": PROGRAMS["cross entropy, float16, long rows"],
    "sums of columns": PROGRAMS["layer norm"],
    "rows that some hold and others walk": lambda: cross_entropy(2, 4100, "float32"),
    "histogram": PROGRAMS["histogram"],
    "farthest points": PROGRAMS["farthest points"],
    "correlation": lambda: correlation("float32", 1, 1, 1, 1, 1, batch=1),
}


@pytest.mark.parametrize("name", OF_EACH_KIND)
def test_every_configuration_gives_what_the_jax_lowering_gives(name, with_kernels, monkeypatch):
    fetches, feed = OF_EACH_KIND[name]()
    counts = [len(offer.kernels) for offer in offers_of(fetches, feed)]
    assert max(counts) > 2
    decide = choosing.TritonKernels._decide
    for index in range(1, max(counts)):

        def only_that_one(self, offer, index=index):
            return decide(self, offer._replace(kernels=offer.kernels[index:][:1], reason="none"))

        monkeypatch.setattr(choosing.TritonKernels, "_decide", only_that_one)
        oc.default_main_program()._cache().clear()
        assert_same_results(with_kernels, fetches, feed)


def test_the_row_past_two_to_the_31_elements(with_kernels, monkeypatch):
    kernel, row = offers_of(*huge_softmax())[0].kernels[0], noise(2**13).astype("float16")
    if runtime.interprets():  # Only the last program runs, so the rest is never given memory.
        from triton.runtime.interpreter import interpreter_builder as builder

        x, y = (np.zeros(*buffer) for buffer in kernel.inputs + kernel.outputs)
        x[-1] = row
        monkeypatch.setattr(builder, "grid_idx", (kernel.programs - 1, 0, 0), raising=False)
        monkeypatch.setattr(builder, "set_grid_idx", lambda *position: None)
        interpreting.run(dataclasses.replace(kernel, programs=1), [x, y])
    else:
        x = jnp.zeros(*kernel.inputs[0]).at[-1].set(row)
        (y,) = runtime.launch(kernel, [x], jax.devices()[0])
    expected = np.exp(row.astype(float))
    np.testing.assert_allclose(y[-1], expected / expected.sum(), rtol=2e-3, atol=1e-7)


@pytest.mark.parametrize("width", [5, 8200])
def test_a_nan_survives_a_maximum(width, with_kernels):
    """Against NumPy, since XLA on a CPU can lose a NaN in a long row."""
    feed, x = declare(x=noise(2, width))
    feed["x"][0, -1] = NAN
    results = with_kernels.run(None, feed, [layers.reduce_max(x, 1), layers.reduce_min(x, 1)])
    np.testing.assert_array_equal(results, [feed["x"].max(1), feed["x"].min(1)])


def test_an_exact_division_stays_exact_inside_a_kernel(with_kernels):
    fetches, feed = PROGRAMS["floored quotients"]()
    (offer,) = offers_of(fetches, feed)
    assert offer.kernels[0].code.count("tl.div_rn(") == 1
    executor = oc.Executor(kernels="triton", tuned=False)  # The CPU's lowering has no such call.
    np.testing.assert_array_equal(executor.run(None, feed, fetches)[0], feed["x"])


def test_half_precision_is_summed_in_float32(with_kernels):
    feed, x = declare(x=np.full((2, 3000), 1, BF16))
    y = user_op(lambda x: jax.lax.reduce_sum(x * x, [1]), x)
    assert with_kernels.run(feed=feed, fetch_list=y)[0].astype(float) == pytest.approx(3000, abs=16)


def test_a_maximum_that_xla_took_still_finds_its_element(with_kernels):
    feed, x = declare(x=noise(50, 40))
    y = user_op(lambda x: jnp.square(jnp.tanh(x / 3).max(0)), x)
    assert_same_results(with_kernels, oc.gradients(y, x), feed)


def test_a_gather_that_is_no_pick_by_label_is_left_alone(with_kernels):
    feed, x, label = declare(x=noise(4, 4), label=np.array([3, 0, 0, 2]))
    y = user_op(
        lambda x, n: jax.nn.softmax(x)[jnp.arange(4)[::-1], n] + x[n, n] + x[n].sum(0), x, label
    )
    assert_same_results(with_kernels, [y, *oc.gradients(y, x)], feed)


def test_the_backward_kernel_reads_the_input_and_not_what_the_forward_one_made():
    feed, x, w = declare(x=noise(8, 32), w=noise(32, 32))
    y = layers.softmax(x * 2) @ w
    forward, *_, backward = (x.kernels[0] for x in offers_of(oc.gradients(y * y, [x, w]), feed))
    matrices = [
        [x.shape for x in side].count((8, 32)) for side in (forward.outputs, backward.inputs)
    ]
    assert matrices == [1, 2]
