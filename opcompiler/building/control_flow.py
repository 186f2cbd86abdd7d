"""Makes conditionals, loops and scans, for the layers and for every reader of files."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from opcompiler.ir.dtypes import FREE
from opcompiler.ir.passes import downstream, sources, upstream
from opcompiler.ir.program import Body, Operator, Variable
from opcompiler.lowering.core.registry import in_test_mode

# With the axis 0, these mix the rows of their input, and yet give a free number of them.
_ALONG_AN_AXIS = {
    *("argsort", "concat", "cumsum", "flip"),
    *("log_softmax", "norm", "reverse", "softmax"),
}


def derived(place: Operator, op_type: str, source: str | None, target: str) -> Operator:
    """An op from X to Out, with the scope and the origin of `place`."""
    inputs = {} if source is None else {"X": (source,)}
    outputs = {"Out": (target,)}
    return dataclasses.replace(
        place, type=op_type, inputs=inputs, outputs=outputs, attrs={}, bodies={}
    )


def written(ops: Iterable[Operator]) -> list[str]:
    """The variables that ops change. One in test mode leaves what it reads as it was."""
    names = (
        name
        for op in ops
        for name in op.output_arg_names
        if not (in_test_mode(op) and name in op.input_arg_names and name not in _main(op))
    )
    return list(dict.fromkeys(names))


def _main(op: Operator) -> list[str]:
    return op.output("Out") + op.output("Y")


class Part(NamedTuple):
    """Ops that read the values around them, and the names of their results."""

    ops: Sequence[Operator]
    results: Sequence[str]

    def needs(self) -> list[str]:
        made = {name for op in self.ops for name in op.output_arg_names}
        return [*sources(self.ops), *(name for name in self.results if name not in made)]

    def as_body(self, parameters: Iterable[str]) -> Body:
        return Body(tuple(parameters), tuple(self.ops), tuple(self.results))


_NOWHERE = Operator("", {}, {}, {})


def conditional(
    pred: str, then: Part, otherwise: Part, outputs: Sequence[str], place: Operator = _NOWHERE
) -> Operator:
    """Writes the results of one part to `outputs`. The op has the scope and origin of `place`."""
    captured = tuple(dict.fromkeys(then.needs() + otherwise.needs()))
    return dataclasses.replace(
        place,
        type="oc.cond",
        inputs={"Pred": (pred,), "X": captured},
        outputs={"Out": tuple(outputs)},
        attrs={},
        bodies={"then": then.as_body(captured), "otherwise": otherwise.as_body(captured)},
    )


def loop(
    carried: Mapping[str, str],
    test: Part,
    turn: Part,
    outputs: Sequence[str],
    place: Operator = _NOWHERE,
    captured: Mapping[str, str] | None = None,
) -> Operator:
    """Replaces the `carried` values by the results of `turn`, while that of `test` holds.

    `carried` and `captured` map names inside the loop to those outside it. By default, whatever
    else the parts read is captured under its own name.
    """
    if captured is None:
        captured = {name: name for name in test.needs() + turn.needs() if name not in carried}
    parameters = [*carried, *captured]
    return dataclasses.replace(
        place,
        type="oc.while",
        inputs={"X": tuple(carried.values()), "Captured": tuple(captured.values())},
        outputs={"Out": tuple(outputs)},
        attrs={},
        bodies={"test": test.as_body(parameters), "turn": turn.as_body(parameters)},
    )


def conditional_in_place(
    place: Operator,
    pred: str,
    then: Sequence[Operator],
    otherwise: Sequence[Operator],
    outputs: Sequence[str],
) -> Operator:
    """Runs one list of ops. Those of `outputs` that it does not write stay as they were."""
    a, b = (Part(upstream(ops, outputs), outputs) for ops in (then, otherwise))
    return conditional(pred, a, b, outputs, place)


def loop_in_place(
    place: Operator, flag: str, ops: Sequence[Operator], outputs: Sequence[str]
) -> Operator:
    """Repeats ops while `flag` holds. Later turns, and later ops, see `outputs`."""
    names = list(dict.fromkeys([flag, *outputs]))
    turn = Part(upstream(ops, names), names)
    return loop({name: name for name in names}, Part((), [flag]), turn, names, place)


def scan(
    place: Operator,
    given: Mapping[str, Mapping[str, str]],
    step: Part,
    outputs: Mapping[str, Sequence[str]],
) -> Operator:
    """Makes `place`, an `oc.scan` or an `oc.ragged_scan`, repeat `step`.

    For each slot before Captured, in order, `given` maps names inside the step to those outside it.
    """
    step = Part(upstream(step.ops, step.results), step.results)
    own = [name for names in given.values() for name in names]
    captured = tuple(name for name in dict.fromkeys(step.needs()) if name not in own)
    inputs = {slot: tuple(names.values()) for slot, names in given.items()} | {"Captured": captured}
    return dataclasses.replace(
        place,
        inputs={slot: names for slot, names in inputs.items() if names},
        outputs={slot: tuple(names) for slot, names in outputs.items() if names},
        bodies={"step": step.as_body([*own, *captured])},
    )


def mixes_rows(step: Part, batches: Iterable[str], variables: Mapping[str, Variable]) -> bool:
    """Whether an op on `batches` is seen to give something other than a result for each row."""

    def mixes(op: Operator) -> bool:
        axis = op.attrs.get("axis")
        if op.type in _ALONG_AN_AXIS and 0 in (axis if isinstance(axis, tuple) else [axis]):
            return True
        result = variables.get((_main(op) or op.output_arg_names)[0])
        return result is not None and result.shape is not None and result.shape[:1] != (FREE,)

    ops = [op for op in upstream(step.ops, step.results) if op.type != "shape"]
    return any(map(mixes, downstream(ops, batches)))
