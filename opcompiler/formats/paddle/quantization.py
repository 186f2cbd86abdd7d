"""What a quantised program leaves unsaid: which outputs are state, and which inputs are learnt."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping

from opcompiler.ir.program import Operator, Variable

_FAMILY = re.compile(r"(fake_\w*|de)?quantize_\w+|moving_average_abs_max_scale")
_RESULTS = ("Out", "Y")
_READ_IN_PLACE = {
    "fake_quantize_range_abs_max": ("InScales", "OutScales"),
    "fake_channel_wise_quantize_abs_max": ("InScale", "OutScale"),
}


def with_explicit_state(
    ops: Iterable[Operator], variables: Mapping[str, Variable]
) -> Iterator[Operator]:
    """Paddle's quantisers read some of their outputs, and in test mode write only their result."""

    def is_stored(name: str) -> bool:
        return name in variables and variables[name].persistable

    for op in ops:
        if not _FAMILY.fullmatch(op.type) or "is_test" not in op.attrs:
            yield op
            continue
        inputs, outputs = dict(op.inputs), dict(op.outputs)
        slot, source = _READ_IN_PLACE.get(op.type, ("", ""))
        if any(map(is_stored, op.output(source))):
            inputs[slot] = outputs[source]
        if op.attrs["is_test"]:
            outputs = {k: xs for k, xs in outputs.items() if k in _RESULTS or not is_stored(xs[0])}
        if outputs:
            yield dataclasses.replace(op, inputs=inputs, outputs=outputs)


def statistics(ops: Iterable[Operator]) -> set[str]:
    """The scales and zero points. They are measured, so no optimizer should move them."""
    slots = (slot for op in ops if _FAMILY.fullmatch(op.type) for slot in op.inputs.items())
    return {name for slot, names in slots if slot != "X" for name in names}


def misdeclared(ops: Iterable[Operator]) -> set[str]:
    """What Paddle's passes store as int8, or in another shape, without declaring it so."""
    return {name for op in ops if op.type == "dequantize_linear" for name in op.input_arg_names}


def passed_through(ops: Iterable[Operator]) -> Iterator[tuple[str, str]]:
    """The input and the result of each quantiser, which a saved backward pass treats as one."""
    for op in ops:
        if _FAMILY.fullmatch(op.type):
            yield from ((x, y) for x in op.input("X") for k in _RESULTS for y in op.output(k))
