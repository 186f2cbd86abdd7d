"""Gathers the ops that a callback appends, to make them a body of a conditional or a loop."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from opcompiler.building import control_flow
from opcompiler.building.block import Block
from opcompiler.building.defaults import default_main_program, default_startup_program
from opcompiler.building.marks import new_operator
from opcompiler.building.origin import user_line
from opcompiler.building.variable import Variable
from opcompiler.ir.dtypes import FREE, Shape, is_floating
from opcompiler.ir.errors import InvalidValueError
from opcompiler.ir.passes import downstream, sources, upstream
from opcompiler.ir.program import DEEPEST, Operator
from opcompiler.lowering.core.inference import Type
from opcompiler.lowering.core.registry import GRADIENTS

_depth = contextvars.ContextVar("depth", default=0)


@dataclasses.dataclass
class Recording:
    """A body's ops, and the types that it leaves in the outer variables that it writes."""

    ops: list[Operator] = dataclasses.field(default_factory=list)
    writes: dict[str, Type] = dataclasses.field(default_factory=dict)
    parameters: set[str] = dataclasses.field(default_factory=set)  # What its op will hand it.
    hoisted: set[Operator] = dataclasses.field(default_factory=set)
    start: int = 0  # The position of its first op, while it is being recorded.

    def hoist(self, x: Variable) -> None:
        """Has the recorded ops that give `x` its present value run once, before the body."""
        ops = upstream(current_block().ops[self.start :], [x.name])
        if not self.parameters.isdisjoint([x.name, *sources(ops)]):
            raise InvalidValueError(
                f"{x.name} is needed before the first step, but depends on a step's own values"
                f"\n  built at {user_line()}"
            )
        self.hoisted.update(ops)


def current_block() -> Block:
    return default_main_program().global_block()


@contextlib.contextmanager
def undone_on_error() -> Iterator[None]:
    """Leaves the default programs as they were, if what is inside raises."""
    blocks = current_block(), default_startup_program().global_block()
    saved = {block: block._mark() for block in blocks}
    try:
        yield
    except BaseException:
        for block, mark in saved.items():
            block._rewind(mark, block._declared_since(mark))
        raise


@contextlib.contextmanager
def recording(*, repeats: bool = False) -> Iterator[Recording]:
    """Takes the ops that are appended inside out of the program, with their temporaries."""
    if _depth.get() == DEEPEST:
        raise InvalidValueError(f"conditionals and loops nest up to {DEEPEST} deep")
    block = current_block()
    mark = block._mark()
    body = Recording(start=mark.ops)
    token = _depth.set(_depth.get() + 1)
    try:
        yield body
    finally:
        _depth.reset(token)

    body.hoisted.update(_outer_gradients(block.ops, mark.ops, repeats))
    hoisted = [op for op in block.ops[mark.ops :] if op in body.hoisted]
    ops = [op for op in block.ops[mark.ops :] if op not in body.hoisted]
    declared = map(block.var, block._declared_since(mark))
    own = {x.name for x in declared if not (x.persistable or x.is_data)}
    own.difference_update(control_flow.written(hoisted))
    unset = own - body.parameters
    body.ops = [_unset(op, name) for name, op in sources(ops).items() if name in unset]
    for op in ops:
        stopped = [x for x in op.output_arg_names if _stops_gradients(block.vars[x])]
        body.ops += [op, *(control_flow.derived(op, "oc.stop_gradient", x, x) for x in stopped)]
    body.writes = {name: block._type(name) for name in control_flow.written(ops) if name not in own}
    block._rewind(mark, own)
    for op in hoisted:
        block.append(op)


def append_conditional(pred: str, then: Recording, otherwise: Recording) -> None:
    outputs = list(then.writes | otherwise.writes)
    op = control_flow.conditional_in_place(new_operator(""), pred, then.ops, otherwise.ops, outputs)
    append_with_bodies(op, [then, otherwise])


def append_loop(flag: str, turn: Recording) -> None:
    append_with_bodies(
        control_flow.loop_in_place(new_operator(""), flag, turn.ops, [*turn.writes]),
        [turn, Recording()],
    )


def common_shape(shapes: Iterable[Shape | None]) -> Shape | None:
    """The sizes that they all share."""
    known = [shape for shape in shapes if shape is not None]
    if len(set(map(len, known))) != 1:
        return None
    return tuple(xs[0] if len(set(xs)) == 1 else FREE for xs in zip(*known, strict=True))


def append_with_bodies(op: Operator, ways: Sequence[Recording]) -> None:
    """Appends an op that takes one of `ways`, and gives what it writes the type of any."""
    block = current_block()
    if not op.output_arg_names:
        return
    if not _depth.get():
        for name in op.output_arg_names:
            outside = block.vars[name].persistable or block.vars[name].is_data
            if name in op.input_arg_names and not (outside or block._writes[name]):
                block.append(_unset(op, name))
    block.append(op)
    for name in op.output_arg_names:
        types = [way.writes.get(name) or block._type(name) for way in ways]
        dtype = next((x.dtype for x in types if x.dtype is not None), None)
        block._retype(name, Type(dtype, common_shape(x.shape for x in types)))


def _stops_gradients(x: Variable) -> bool:
    return x.stop_gradient and (x.dtype is None or is_floating(x.dtype))


def _unset(place: Operator, name: str) -> Operator:
    return control_flow.derived(place, "oc.unset", None, name)


def _outer_gradients(every: list[Operator], start: int, repeats: bool) -> list[Operator]:
    """The gradient ops of a body that pass through ops outside it, and so have to go there."""
    found, ops = [], every[start:]
    for index, op in enumerate(ops):
        if op.type == GRADIENTS:
            inside = upstream(ops[:index], op.input("Targets") + op.input("Cotangents"))
            crossing = upstream(every[:start], [*sources(inside), *op.input("Targets")])
            if downstream(crossing, op.input("Inputs")):
                if inside or repeats:
                    raise InvalidValueError(
                        f"the gradient at {op.origin} passes through ops outside its branch or "
                        "loop; build those inside it too, or take the gradient outside"
                    )
                found.append(op)
    return found
