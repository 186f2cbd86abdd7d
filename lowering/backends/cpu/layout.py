"""Keeps images channels-last from one convolution to the next.

On a CPU, a convolution transposes its input and its result. XLA cancels the two only within one
fusion, so it would store channels-first whatever is used twice, pooled or kept for a gradient. This
pass over a jaxpr puts off every transpose and broadcast until an equation needs its result, and
gives an equation its images channels-last if it can take them so.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeVar

from jax import Array, lax
from jax.extend.core import JaxprEqn

from opcompiler.lowering.backends.base import Pass, Rewritten
from opcompiler.lowering.backends.cpu import products
from opcompiler.lowering.backends.cpu.views import View
from opcompiler.lowering.backends.cpu.xla_options import tunes_convolutions
from opcompiler.lowering.tracing import jaxprs
from opcompiler.lowering.tracing.primitives import Kind, known

T = TypeVar("T")


# The parameters that speak of axes, among those of the primitives that take any layout.
_ONE_FOR_EACH_AXIS = {
    *("base_dilation", "limit_indices", "padding", "padding_config", "start_indices", "strides"),
    *("window_dilation", "window_dimensions", "window_strides"),
}
_AN_AXIS = {"axis", "dimension"}
_SOME_AXES = {"axes", "dimensions"}


class ChannelsLast(Pass):
    """On a CPU, keeps images channels-last from one convolution to the next."""

    name = "channels_last"

    def applies(self) -> bool:
        return tunes_convolutions(self.target)

    def rewrite(self, closed: Any) -> Rewritten:
        def rewritten(operands: Sequence[Any]) -> list[Any]:
            walk = _Walk()
            return list(map(walk.made, walk.evaluate(closed, operands)))

        return rewritten


def _rotated(per_axis: Sequence[T]) -> tuple[T, ...]:
    return per_axis[0], *per_axis[2:], per_axis[1]


def _places(rank: int) -> tuple[int, ...]:
    """Where each axis of an image is stored."""
    return 0, rank - 1, *range(1, rank - 1)


def _last(x: Any) -> View:
    view = View.of(x)
    return view.with_axes(_rotated(range(len(view.shape)))) if view.shape else view


def _image(stored: Any) -> View:
    view = View.of(stored)
    return view.with_axes(_places(len(view.shape))) if view.shape else view


def _is_image(x: Any) -> bool:
    """Whether it is stored with axis 1 last, and would have to be transposed."""
    return isinstance(x, View) and not x.is_in_order and len(x.shape) > 2 and _last(x).is_in_order


def _viewed(eqn: JaxprEqn, operands: Sequence[Any]) -> View | None:
    """The result of an equation that can be put off."""
    name, params = eqn.primitive.name, eqn.params
    if name == "stop_gradient":  # Nothing differentiates the result of this pass.
        return View.of(operands[0])
    if name == "transpose":
        return View.of(operands[0]).with_axes(params["permutation"])
    if name == "broadcast_in_dim":
        return View.of(operands[0]).spread(params["shape"], params["broadcast_dimensions"])
    if name == "squeeze" or (name == "reshape" and params["dimensions"] is None):
        return View.of(operands[0]).reshaped(_shapes(eqn.outvars)[0])
    return None


def _shapes(variables: Sequence[Any]) -> list[tuple[int, ...]]:
    return [x.aval.shape for x in variables]


def _moved(eqn: JaxprEqn, rank: int) -> JaxprEqn:
    """The equation that does the same to images as they are stored."""
    places = _places(rank)

    def moved(name: str, value: Any) -> Any:
        if name in _ONE_FOR_EACH_AXIS and value is not None:
            return _rotated(value)
        if name in _SOME_AXES:
            return tuple(sorted(places[axis] for axis in value))
        return places[value] if name in _AN_AXIS else value

    result: JaxprEqn = eqn.replace(params={k: moved(k, value) for k, value in eqn.params.items()})
    return result


class _Walk:
    """Each value is an array or a View. The tables hold their arrays, which so keep their ids."""

    def __init__(self) -> None:
        self._in_memory: dict[int, tuple[Array, Array]] = {}
        self._made: dict[Hashable, tuple[Array, Array]] = {}

    def evaluate(self, closed: Any, arguments: Sequence[Any]) -> list[Any]:
        return jaxprs.evaluate(closed, arguments, self._apply, lambda e: e.primitive.name == "jit")

    def made(self, x: Any) -> Any:
        """The array that a value stands for."""
        if isinstance(x, View):
            view = x._replace(source=self.made(x.source))
            if (key := (id(view.source), view.axes, view.shape)) not in self._made:
                self._made[key] = view.source, view.made()
            x = self._made[key][1]
        return self._in_memory.get(id(x), (x, x))[1]

    def _apply(self, eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
        if view := _viewed(eqn, operands):
            return [view]
        name, primitive = eqn.primitive.name, known(eqn)
        if name == "dot_general" and products.is_of_matrices(eqn):
            return [products.of_matrices(eqn, *map(self.made, operands))]
        if primitive.from_memory:
            self._store(operands[0])
        results = None
        if primitive.kind is Kind.ELEMENTWISE and primitive.any_layout and not primitive.moves:
            results = self._before_repeating(eqn, operands)
        if results is None and any(map(_is_image, operands)):
            results = self._on_images(eqn, operands)
        return self._bind(eqn, operands) if results is None else results

    def _bind(self, eqn: JaxprEqn, operands: Iterable[Any]) -> list[Any]:
        params = eqn.primitive.get_bind_params(eqn.params)  # They differ for `shard_map`.
        bound = eqn if params == eqn.params else eqn.replace(params=params)
        return jaxprs.bind(bound, list(map(self.made, operands)))

    def _before_repeating(self, eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any] | None:
        """Arithmetic on vectors, such as a mask's, gives a view that suits either layout."""
        views, shape = list(map(View.of, operands)), _shapes(eqn.outvars)[0]
        axes = sorted({axis for x in views for axis in x.axes})
        if len(axes) > min(2, len(shape) - 1) or not all(x.is_in_order for x in views):
            return None
        results = self._bind(eqn, [x.with_axes(axes) if x.shape else x for x in views])
        return [View(x, tuple(axes), shape) for x in results]

    def _on_images(self, eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any] | None:
        """None if the equation needs its operands channels-first."""
        name, params, primitive = eqn.primitive.name, eqn.params, known(eqn)
        if name == "jit":
            return self.evaluate(params["jaxpr"], operands)
        before, after = _shapes(eqn.invars), _shapes(eqn.outvars)
        rank = len(next(filter(_is_image, operands)).shape)
        if primitive.any_layout and primitive.kind is Kind.REDUCTION:
            (result,) = self._bind(_moved(eqn, rank), map(_last, operands))
            kept = [place for axis, place in enumerate(_places(rank)) if axis not in params["axes"]]
            return [View.of(result).with_axes(list(map(sorted(kept).index, kept)))]
        if primitive.any_layout and {len(x) for x in before + after} <= {0, rank}:
            return list(map(_image, self._bind(_moved(eqn, rank), map(_last, operands))))
        in_order = name == "reshape" and params["dimensions"] is None
        if in_order and len(after[0]) > 2 and after[0][:2] == before[0][:2]:
            return [_image(self.made(_last(operands[0])).reshape(_rotated(after[0])))]
        return None

    def _store(self, x: Any) -> None:
        """Once an image is in memory, a barrier keeps later fusions from computing it again."""
        view = _last(x) if _is_image(x) else View.of(x)
        if len(view.shape) == 4 and view.is_in_order:
            array = self.made(view)
            if id(array) not in self._in_memory:
                stored = lax.optimization_barrier(array)
                self._in_memory |= dict.fromkeys([id(array), id(stored)], (array, stored))
