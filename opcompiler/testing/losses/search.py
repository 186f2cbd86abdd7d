"""Drives the argument of each log, root, quotient, power, arc and exp to the edge of its domain."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from opcompiler.lowering.core.precision import wide_types
from opcompiler.lowering.tracing import jaxprs
from opcompiler.lowering.tracing.blame.edges import edge_of
from opcompiler.lowering.tracing.blame.graph import Node, is_float, jit_for_few_runs
from opcompiler.lowering.tracing.primitives import Kind, known
from opcompiler.testing.losses.inquiry import Inquiry, Trial
from opcompiler.testing.sequences import Arrays

_MOST_NODES, _STEPS = 48, 24
# Multiples of Newton's step. 2 reaches the zero of a sum of squares, and the larger ones saturate.
_STRIDES = (1, 2, 0.3, 8, 64)
# What is found is rounded to these. A pole that an epsilon has moved is on none of them, and so is
# never reported: no real input hits it.
_GRIDS = (1, 2**-3, 2**-12)
_POLES = ("div", "integer_pow", "atan2")
_NOT_FOLLOWED = (Kind.UNKNOWN, Kind.LOOP, Kind.CALLBACK)


class Search:
    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry, graph = inquiry, inquiry.graph
        self._roles = {
            k: x for k, x in inquiry.roles.items() if x.moves and k in inquiry.call.named
        }
        nodes = [x for x in graph.behind(graph.outputs) if edge_of(x) and self._can_move(x)]
        most = min(_MOST_NODES, inquiry.affordable // (2 * _STEPS * len(_STRIDES)))
        self.nodes = nodes[len(nodes) - most :] if most < len(nodes) else nodes
        self.left_out = len(nodes) - len(self.nodes)
        self._compiled = jit_for_few_runs(jax.value_and_grad(self._margin, has_aux=True))

    def trials(self) -> Iterator[Trial]:
        if not self.nodes:
            return
        rng, feed = np.random.default_rng(0), self._inquiry.feed
        start = {name: feed[name] for name in self._roles}
        margins = self._at(start, 0, 0)[2]
        for number, (node, margin) in enumerate(zip(self.nodes, margins, strict=True)):
            nearest = int(np.argmin(np.asarray(margin)))
            # The nearest element may be one that cannot move, as on a diagonal.
            for element in dict.fromkeys([nearest, int(rng.integers(margin.size))]):
                for inputs in self._candidates(start, number, element):
                    yield Trial(f"a search for the edge of {node.name}", feed | inputs)

    def _can_move(self, node: Node) -> bool:
        arguments = node.inputs[-1:] if node.name == "div" else node.inputs[:2]
        is_empty = 0 in self._inquiry.graph.types[node.outputs[0]].shape
        sources = self._inquiry.sources
        return not is_empty and any(not sources[x].isdisjoint(self._roles) for x in arguments)

    def _candidates(self, start: Arrays, number: int, element: int) -> Iterator[Arrays]:
        first = self._at(start, number, element)[0]
        end, margin = self._descend(start, number, element)
        if not margin < 1e-3 * first:
            return
        for grid in _GRIDS:
            yield (rounded := self._rounded(end, grid))
            if self.nodes[number].name in _POLES:  # Rounding may have spoilt a sum that was 0.
                yield self._rounded(self._descend(rounded, number, element, alone=True)[0], grid)
        if self.nodes[number].name not in _POLES:
            yield end

    def _descend(
        self, inputs: Arrays, number: int, element: int, alone: bool = False
    ) -> tuple[Arrays, float]:
        """Lowers one margin. With `alone`, in one step of the element that matters most."""
        margin, slopes, _ = self._at(inputs, number, element)
        for _ in range(1 if alone else _STEPS):
            steepest = max(float(abs(x).max()) for x in slopes.values())
            if alone:
                name = next(k for k, x in slopes.items() if abs(x).max() == steepest)
                chosen = np.arange(slopes[name].size) == abs(slopes[name]).argmax()
                slopes = {name: slopes[name] * chosen.reshape(slopes[name].shape)}
            if not (0 < margin < np.inf and steepest):
                break
            step = margin / sum(float((x**2).sum()) for x in slopes.values())
            points = [
                inputs
                | {k: self._roles[k].fit(inputs[k] - n * step * x) for k, x in slopes.items()}
                for n in _STRIDES
            ]
            results = [self._at(x, number, element) for x in points]
            best = int(np.argmin([x[0] for x in results]))
            if results[best][0] > 0.99 * margin:
                break
            inputs, (margin, slopes, _) = points[best], results[best]
        return inputs, margin

    def _rounded(self, inputs: Arrays, grid: float) -> Arrays:
        wide = {name: x.astype(np.float64) for name, x in inputs.items()}
        return {k: self._roles[k].fit(np.round(x / grid) * grid) for k, x in wide.items()}

    def _at(self, inputs: Arrays, number: int, element: int) -> tuple[float, Arrays, list[Any]]:
        """One margin, its slopes, and all margins. One that is NaN is past some edge already."""
        with wide_types(self._inquiry.graph.is_wide):
            (margin, margins), slopes = self._compiled(inputs, np.int32(number), np.int32(element))
        wide = {name: np.asarray(x).astype(np.float64) for name, x in slopes.items()}
        finite = {name: np.where(np.isfinite(x), x, 0) for name, x in wide.items()}
        return -np.inf if np.isnan(margin := float(margin)) else margin, finite, margins

    def _margin(
        self, inputs: Mapping[str, Any], number: Any, element: Any
    ) -> tuple[Any, list[Any]]:
        values = self._inquiry.graph.evaluate(self._inquiry.call.at(inputs).arguments, _smooth)
        margins = []
        for node in self.nodes:
            edge = edge_of(node)
            assert edge
            margins.append(jnp.ravel(edge.margin(*(jnp.asarray(values[x]) for x in node.inputs))))
        chosen = jnp.stack([x.at[element].get(mode="clip").astype(jnp.float32) for x in margins])
        return chosen[number], margins


def _smooth(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """Slopes pass a `stop_gradient`, and stop at whatever JAX may be unable to differentiate."""
    if eqn.primitive.name == "stop_gradient":
        return list(operands)
    inner = (x for body in jaxprs.steered(eqn) for x in jaxprs.equations(body.jaxpr))
    if any(
        known(x).kind in _NOT_FOLLOWED or x.primitive.name == "nextafter" for x in (eqn, *inner)
    ):
        operands = [lax.stop_gradient(x) if is_float(x) else x for x in operands]
    return jaxprs.bind(eqn, operands)
