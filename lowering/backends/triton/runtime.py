"""Launches kernels: on a card through jax-triton, or in Triton's interpreter."""

import dataclasses
import functools
import inspect
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from opcompiler.lowering.backends import cards
from opcompiler.lowering.backends.cards import Limits
from opcompiler.lowering.backends.triton import building, interpreting
from opcompiler.lowering.backends.triton.building import OPTIONS, interprets
from opcompiler.lowering.backends.triton.kernel import Kernel
from opcompiler.lowering.core.precision import wide_types


def has_kernels(device: Any) -> bool:
    return interprets() or cards.is_nvidia(device)


def is_interpreted(device: Any) -> bool:
    return interprets() and not cards.stood_for(device)


def misfit(kernel: Kernel, device: Any) -> str:
    """Why the kernel cannot be built for the device. It is empty if it can."""
    if not has_kernels(device):
        return f"Triton needs an NVIDIA GPU, and this runs on {device.device_kind}"
    return "" if is_interpreted(device) else building.build(kernel, Limits.of(device)).failure


def failure(kernel: Kernel, device: Any) -> str:
    """As `misfit`, and then the kernel is launched on scratch data.

    The card first sees a kernel at its launch, and a run would have given up its state by then.
    """
    return misfit(kernel, device) or _launch_failure(kernel, device)


@functools.lru_cache(maxsize=1024)
def _launch_failure(kernel: Kernel, device: Any) -> str:
    if is_interpreted(device):  # It is slow, and refuses nothing for the size of a grid.
        kernel = dataclasses.replace(kernel, programs=1)

    def on_ones() -> list[Array]:
        return launch(kernel, [jnp.ones(*buffer) for buffer in kernel.inputs], device)

    try:
        with wide_types():
            place = jax.sharding.make_single_device_sharding(device)
            lowered = jax.jit(on_ones, out_shardings=place).lower()
            compiled = lowered.compile(cards.compiler_options(device))
            if not cards.stood_for(device):
                with jax.ensure_compile_time_eval():  # Kernels are chosen during a trace.
                    jax.block_until_ready(compiled())
    except Exception as error:
        return building.reason_for(error)
    return ""


def launch(kernel: Kernel, inputs: Sequence[Array], device: Any) -> list[Array]:
    outputs = [jax.ShapeDtypeStruct(*buffer) for buffer in kernel.outputs]
    if is_interpreted(device):
        building.function(kernel.code, kernel.name)  # Its errors are clearer here.
        on_the_host = functools.partial(interpreting.interpret, kernel)
        return list(jax.pure_callback(on_the_host, outputs, *inputs))
    import jax_triton  # Before 0.4 it cannot be imported without JAX's CUDA plugin.

    if "out_type" in inspect.signature(jax_triton.triton_call).parameters:
        settings: dict[str, Any] = {"out_type": outputs, "backend_options": OPTIONS}
    else:
        settings = {"out_shape": outputs, **OPTIONS}
    results = jax_triton.triton_call(
        *inputs,
        kernel=building.function(kernel.code, kernel.name),
        name=kernel.name,
        grid=kernel.programs,
        num_warps=kernel.warps,
        compute_capability=Limits.of(device).capability,  # It would ask GPU 0.
        **settings,
        **dict(kernel.constants),
    )
    return list(results)


def results(kernel: Kernel, inputs: Sequence[Array], types: Sequence[Any], device: Any) -> Any:
    """Launches a kernel, and finishes its sums, so that the results have the `types`."""
    pairs = zip(launch(kernel, inputs, device), types, strict=True)
    return [x if x.ndim == kind.ndim else x.sum(0).astype(kind.dtype) for x, kind in pairs]
