"""Fits each hand-written kernel to a call of the function in `maths` that it can stand in for.

The call is only marked here. It still runs its JAX definition unless the kernel is then chosen.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from importlib import resources
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn

from opcompiler.lowering.backends.triton.kernel import (
    Buffer,
    Kernel,
    Offer,
    ceil_div,
    power_of_two,
)

_FLOATS = ("bfloat16", "float16", "float32")
_INT32 = np.dtype("int32")
_MOST_BINS, _MOST_POINTS = 1023, 16384  # Twice the points would not fit in registers.


@functools.cache
def _source(file: str) -> str:
    return (resources.files(__package__) / "kernels" / f"{file}.py").read_text("utf-8")


def _offer(kernel: Callable[..., Kernel], configurations: Iterable[tuple[int, ...]]) -> Offer:
    kernels = tuple(dict.fromkeys(itertools.starmap(kernel, configurations)))
    return Offer(kernels[0].name, kernels)


class Marks:
    """The kernels on offer. Each is a call in the jaxpr, found again by its name."""

    def __init__(self) -> None:
        self._offers: dict[str, Offer] = {}
        self._numbers = itertools.count()

    def offer(self, eqn: JaxprEqn) -> Offer | None:
        return self._offers.get(eqn.params["name"]) if eqn.primitive.name == "jit" else None

    @property
    def replacements(self) -> Mapping[str, Callable[..., Array]]:
        return {
            "count_in_bins": self._count_in_bins,
            "displaced_products": self._displaced_products,
            "farthest_points": self._farthest_points,
        }

    def _mark(self, offer: Offer, plain: Callable[..., Array], *inputs: Array) -> Array:
        def marked(*inputs: Array) -> Array:
            return plain(*inputs)

        marked.__name__ = f"{offer.name}_kernel_{next(self._numbers)}"
        self._offers[marked.__name__] = offer
        result: Array = jax.jit(marked)(*inputs)
        return result

    def _count_in_bins(self, plain: Any, x: Array, low: Array, high: Array, *, bins: int) -> Array:
        name, function = "histogram", functools.partial(plain, bins=bins)
        if x.dtype not in _FLOATS or bins > _MOST_BINS:
            reason = f"it takes up to {_MOST_BINS} bins of up to float32"
            return self._mark(Offer(name, reason=reason), function, x, low, high)
        inputs = tuple(map(Buffer.like, (x, low, high)))
        sizes = {"SIZE": x.size, "BINS": bins, "SLOTS": power_of_two(max(bins + 1, 32))}

        def kernel(most: int, warps: int) -> Kernel:
            block = min(power_of_two(max(x.size, 128)), most)
            turns = ceil_div(x.size, block * 1024)
            programs = ceil_div(x.size, block * turns)
            constants = (*sizes.items(), ("BLOCK", block), ("TURNS", turns))
            counts, tile = Buffer((programs, bins), _INT32), f"{block} values"
            return Kernel(name, _source(name), inputs, (counts,), programs, warps, tile, constants)

        offer = _offer(kernel, [(4096, 4), (1024, 4), (4096, 8), (2048, 8), (512, 4)])
        return self._mark(offer, function, x, low, high)

    def _farthest_points(self, plain: Any, points: Array, *, count: int) -> Array:
        (batch, size, _), name = points.shape, "farthest_points"
        if not batch or size > _MOST_POINTS:
            reason = f"it takes one or more clouds of up to {_MOST_POINTS} points"
            function = functools.partial(plain, count=count)
            return self._mark(Offer(name, reason=reason), function, points)
        clouds, block = points.mT, power_of_two(max(size, 32))  # A line for each coordinate.

        def kernel(for_a_thread: int) -> Kernel:
            return Kernel(
                name=name,
                source=_source("sampling"),
                inputs=(Buffer.like(clouds),),
                outputs=(Buffer((batch, count), _INT32),),
                programs=batch,
                warps=min(max(block // (32 * for_a_thread), 1), 32),
                tile=f"{block} points",
                constants=(("POINTS", size), ("COUNT", count), ("BLOCK", block)),
            )

        offer = _offer(kernel, [(8,), (4,), (16,), (32,), (64,)])
        return self._mark(offer, lambda clouds: plain(clouds.mT, count=count), clouds)

    def _displaced_products(
        self, plain: Any, first: Array, second: Array, **geometry: Any
    ) -> Array:
        function, name = functools.partial(plain, **geometry), "displaced_products"
        image, volume = Buffer.like(first), Buffer.like(jax.eval_shape(function, first, second))
        largest = max(math.prod(buffer.shape[1:]) for buffer in (image, volume))
        if first.dtype not in _FLOATS or not first.size or largest >= 2**30:
            reason = "it takes up to float32, and 1 to 2^30 elements for each image"
            return self._mark(Offer(name, reason=reason), function, first, second)
        constants = {
            **dict(zip(["CHANNELS", "HEIGHT", "WIDTH"], image.shape[1:], strict=True)),
            **dict(zip(["ROWS", "COLUMNS"], volume.shape[2:], strict=True)),
            "ORIGIN": geometry["origin"],
            "SIDE": 2 * geometry["reach"] + 1,
            "STRIDE": geometry["stride"],
        }

        def offer(name: str, given: Buffer, result: Buffer, **more: int) -> Offer:
            batch, planes, height, width = result.shape

            def kernel(depth: int, pixels: int, warps: int) -> Kernel:
                return Kernel(
                    name=name,
                    source=_source("correlation"),
                    inputs=(given, image),
                    outputs=(result,),
                    programs=batch * ceil_div(planes, depth) * ceil_div(height * width, pixels),
                    warps=warps,
                    tile=f"{depth}x{pixels} tile",
                    constants=(*(constants | {"DEPTH": depth, "PIXELS": pixels} | more).items(),),
                )

            return _offer(
                kernel, [(32, 64, 4), (16, 64, 4), (32, 128, 8), (8, 128, 4), (32, 32, 4)]
            )

        def gradient(of_second: bool, cotangent: Array, other: Array) -> Array:
            def transposed(cotangent: Array, other: Array) -> Array:
                linear = (
                    (lambda x: function(other, x)) if of_second else lambda x: function(x, other)
                )
                result: Array = jax.vjp(linear, other)[1](cotangent)[0]
                return result

            kernels = offer(f"{name}_gradient", volume, image, OF_SECOND=int(of_second))
            return self._mark(kernels, transposed, cotangent, other)

        def forward(first: Array, second: Array) -> Array:
            return self._mark(offer(name, image, volume), function, first, second)

        products: Any = jax.custom_vjp(forward)
        products.defvjp(
            lambda *images: (forward(*images), images),
            lambda images, g: (gradient(False, g, images[1]), gradient(True, g, images[0])),
        )
        result: Array = products(first, second)
        return result
