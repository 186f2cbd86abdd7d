"""Writes a region as a Triton kernel. A program takes a tile of whole rows.

Every value is two-dimensional or a scalar, so Triton's broadcasting does what JAX's did. A row that
does not fit in a tile is walked once for each reduction that waits on another.
"""

import collections
import contextlib
import itertools
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Var

from opcompiler.ir.dtypes import DType, Shape, format_type, is_floating
from opcompiler.lowering.backends.triton import primitives
from opcompiler.lowering.backends.triton.graph import Atom, Form, Graph, Node, row_axes
from opcompiler.lowering.backends.triton.kernel import (
    Buffer,
    Kernel,
    Offer,
    ceil_div,
    without_comments,
)
from opcompiler.lowering.backends.triton.primitives import aval, held_as
from opcompiler.lowering.backends.triton.regions import Region, needed_for
from opcompiler.lowering.backends.triton.tiling import Tiling, tilings

HEADER = """\
import triton
import triton.language as tl
from triton.language.extra import libdevice
"""

_MOST_PARTS = 512  # Of a column's sum.
_NEUTRAL = {"add": 0, "add_any": 0, "mul": 1}
_SHORT_NAMES = {"convert_element_type": "cast", "select_n": "where", "add_any": "add", "jit": "div"}
_LABEL = re.compile(r"(?:[^/()]+/)*[^/()]+#\d+")


def op_label(eqn: Any) -> str:
    """The op that an equation came from, in characters that are safe in a comment."""
    stack = str(eqn.source_info.name_stack)
    label = re.sub(r"[^\w./#@-]", "_", (_LABEL.findall(stack) or [""])[-1], flags=re.ASCII)
    return (
        f"gradient of {label.lstrip('/')}" if label and "transpose(" in stack else label.lstrip("/")
    )


def loads(graph: Graph, region: Region) -> list[Var]:
    """The kernel's inputs. Constants are written into it."""
    return [x for x in region.inputs if graph.constant(x) is None]


def generate(graph: Graph, region: Region) -> Offer:
    writers = [_Writer(graph, region, tiling) for tiling in tilings(region)]
    bodies = [writer.body() for writer in writers]
    checksum = zlib.crc32(without_comments(bodies[0]).encode())
    name = f"rows_{writers[0].rows}x{region.width}_{checksum:08x}"
    kernels = (writer.kernel(name, body) for writer, body in zip(writers, bodies, strict=True))
    return Offer(name, tuple(dict.fromkeys(kernels)))


class _Writer:
    def __init__(self, graph: Graph, region: Region, tiling: Tiling) -> None:
        self.graph, self.region, self.width = graph, region, region.width
        self.rows = region.size // self.width
        self.height, self.block, self.warps, self.prefetched = tiling
        self.walks = self.block < self.width
        self.down = [node for node in region.nodes if node.form is Form.DOWN]
        tiles = ceil_div(self.rows, self.height)
        self.turns = ceil_div(tiles, _MOST_PARTS) if self.down else 1
        self.programs = ceil_div(tiles, self.turns)
        self.inputs = {x: f"in{index}" for index, x in enumerate(loads(graph, region))}
        self.outputs = {x: f"out{index}" for index, x in enumerate(region.outputs)}
        self.lines: list[str] = []
        self.depth, self.label = 1, ""
        self.loaded = 0  # Bytes, by the lines so far.
        self.stages = 1  # The most that any loop has.
        self.names: dict[Any, str] = {}  # Of values, and of loads by their address.
        self.counters: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)

    def kernel(self, name: str, body: str) -> Kernel:
        source = f"{HEADER}\n\n@triton.jit\ndef {name}(\n{body}\n"
        tile = f"{self.height}x{self.block} tile"
        if self.stages > 1:
            tile += f" in {self.stages} stages"
        return Kernel(name, source, *self.buffers(), self.programs, self.warps, tile)

    def body(self) -> str:
        """The function, from its first parameter on."""
        wide = ".to(tl.int64)" * (self.region.size >= 2**30)
        self.line(f"program = tl.program_id(0){wide}")
        if self.walks:
            self.start_rows("program")
            self.passes()
        else:
            self.start_columns("")
            self.in_registers()

        inputs, outputs = self.buffers()
        parameters = [*self.inputs.values(), *self.outputs.values()]
        lines = [
            f"    {name},  # {format_type(buffer.dtype, buffer.shape)}"
            for name, buffer in zip(parameters, inputs + outputs, strict=True)
        ]
        return "\n".join([*lines, "):", *self.lines])

    def buffers(self) -> tuple[tuple[Buffer, ...], tuple[Buffer, ...]]:
        inputs = tuple(Buffer.like(aval(x)) for x in self.inputs)
        return inputs, tuple(map(self.buffer, self.outputs))

    def buffer(self, x: Var) -> Buffer:
        if all(node.result is not x for node in self.down):
            return Buffer.like(aval(x))
        dtype = np.dtype("float32") if is_floating(aval(x).dtype) else aval(x).dtype
        return Buffer((self.programs, *aval(x).shape), dtype)

    # The two shapes of kernel.

    def in_registers(self) -> None:
        totals = {node: self.accumulator(node) for node in self.down}
        with self.loop("turn", f"{self.turns}") if self.turns > 1 else contextlib.nullcontext():
            self.start_rows(f"(program * {self.turns} + turn)" if self.turns > 1 else "program")
            self.line("inside = in_rows & in_columns")
            for node in self.region.nodes:
                if node.form is Form.MAP:
                    self.compute(node)
                elif node.form is Form.ACROSS:
                    self.finish(node, self.assign("masked", self.masked(node)))
                else:
                    self.accumulate(node, totals[node])
            self.store([x for x in self.outputs if x in self.names])
        for node, total in totals.items():
            address = f"{self.outputs[node.result]} + program * {self.width} + column"
            self.line(f"tl.store({address}, tl.sum({total}, 0, keep_dims=True), in_columns)")

    def passes(self) -> None:
        nodes = self.region.nodes
        ready: dict[Var, int] = {}  # The pass before which a value cannot be had.
        for node in nodes:
            latest = max((ready.get(x, 0) for x in node.operands), default=0)
            ready[node.result] = latest + (node.form is Form.ACROSS)
        whole = [x for x in self.outputs if aval(x).size == self.region.size]
        matrices = [x for x in nodes if x.form is Form.MAP and x.size == self.region.size]
        for number in range(max(ready.values()) + 1):
            for node in nodes:
                if node.form is Form.MAP and node not in matrices and ready[node.result] == number:
                    self.compute(node)
            stored = [x for x in whole if ready[x] == number]
            across = [x for x in nodes if x.form is Form.ACROSS and ready[x.result] == number + 1]
            if not (stored or across):
                continue
            work = needed_for(matrices, [*stored, *(x for node in across for x in node.operands)])
            for node, x in [(n, x) for n in work for x in n.operands if x in self.inputs]:
                if not self.terms(node, node.aligned(x))[1]:  # The same in every column.
                    self.read(node, x)
            totals = {node: self.accumulator(node) for node in across}
            with self.loop("start", f"0, {self.width}, {self.block}"):
                self.start_columns("start + ")
                self.line("inside = in_rows & in_columns")
                for node in work:
                    self.compute(node)
                for node, total in totals.items():
                    self.accumulate(node, total)
                self.store(stored)
            for node, total in totals.items():
                self.finish(node, total)
        self.store([x for x in self.outputs if x not in whole])

    def start_rows(self, tile: str) -> None:
        self.line(f"row = {tile} * {self.height} + tl.arange(0, {self.height})[:, None]")
        self.line(f"in_rows = row < {self.rows}")

    def start_columns(self, start: str) -> None:
        self.line(f"column = {start}tl.arange(0, {self.block})[None, :]")
        self.line(f"in_columns = column < {self.width}")

    # Nodes.

    def compute(self, node: Node) -> None:
        eqn, name = node.eqn, node.eqn.primitive.name
        expression = primitives.elementwise(eqn) or ""
        atoms: list[Atom] = list(eqn.invars)
        numbers = list(map(self.graph.constant, atoms))
        for index, number in enumerate(numbers):
            if number is not None and number == _NEUTRAL.get(name):
                expression = f"{{{1 - index}}}"
        if not re.fullmatch(r"\{\d\}", expression):
            self.comment(node)
        operands = [self.read(node, atom) for atom in atoms]
        if name == "iota":
            axis = eqn.params["dimension"]
            shape = tuple(size if other == axis else 1 for other, size in enumerate(node.shape))
            operands = [" + ".join(itertools.chain(*self.terms(node, shape))) or "row * 0"]
        elif name in (*primitives.COMPARISONS, "is_finite"):  # A maximum must equal itself.
            operands = [
                text if number is not None else primitives.rounded(text, aval(atom).dtype)
                for text, atom, number in zip(operands, atoms, numbers, strict=True)
            ]
        elif name in ("select_n", "clamp", "pow"):  # A bare number would decide the type.
            for index in range(len(atoms) - 1):
                typed = name != "select_n" or index == 0 or numbers[2] is not None
                if numbers[index] is not None and typed:
                    operands[index] = self.full("1, 1", numbers[index], aval(atoms[index]).dtype)
        text = expression.format(*operands)
        self.names[node.result] = text if text.isidentifier() else self.assign(name, text)

    def masked(self, node: Node) -> str:
        self.comment(node)
        (atom,), identity = node.eqn.invars, self.reduction(node).identity
        value, dtype = self.read(node, atom), aval(atom).dtype
        if (number := self.graph.constant(atom)) is not None:
            value = self.full("1, 1", number, dtype)
        return f"tl.where(inside, {value}, {_literal(identity, dtype)})"

    def accumulator(self, node: Node) -> str:
        shape, identity = f"{self.height}, {self.block}", self.reduction(node).identity
        return self.assign("partial", self.full(shape, identity, aval(node.result).dtype))

    def accumulate(self, node: Node, total: str) -> None:
        self.line(f"{total} = {self.reduction(node).combine.format(total, self.masked(node))}")

    def finish(self, node: Node, tile: str) -> None:
        name = node.eqn.primitive.name.replace("reduce", "row")
        self.names[node.result] = self.assign(name, self.reduction(node).across.format(tile))

    @staticmethod
    def reduction(node: Node) -> primitives.Reduction:
        found = primitives.reduction(node.eqn)
        assert found
        return found

    # Memory.

    def read(self, node: Node, atom: Atom) -> str:
        if (number := self.graph.constant(atom)) is not None:
            return _literal(number, aval(atom).dtype)
        assert isinstance(atom, Var)
        if atom not in self.inputs:
            return self.names[atom]
        by_row, by_column = self.terms(node, node.aligned(atom))
        address = " + ".join([self.inputs[atom], *by_row, *by_column])
        if address not in self.names:
            masks = ["", ", in_rows, 0", ", in_columns, 0", ", inside, 0"]
            load = f"tl.load({address}{masks[bool(by_row) + 2 * bool(by_column)]})"
            elements = (self.height if by_row else 1) * (self.block if by_column else 1)
            self.loaded += elements * aval(atom).dtype.itemsize
            widen = ".to(tl.float32)" * (aval(atom).dtype in ("bfloat16", "float16"))
            self.names[address] = self.assign("x", load + widen)
        return self.names[address]

    def terms(self, node: Node, aligned: Shape) -> tuple[list[str], list[str]]:
        """The parts of an operand's offset that come from the row, and from the column."""
        shape = node.shape
        count = row_axes(shape, self.width) if node.size == self.region.size else len(shape)
        stride = math.prod(aligned[count:])
        by_row = _offset("row", shape[:count], aligned[:count], stride)
        return by_row, _offset("column", shape[count:], aligned[count:], 1)

    def store(self, values: Sequence[Var]) -> None:
        for x in values:
            whole = aval(x).size == self.region.size
            offset, mask = (
                (f"row * {self.width} + column", "inside") if whole else ("row", "in_rows")
            )
            self.line(f"tl.store({self.outputs[x]} + {offset}, {self.names[x]}, {mask})")

    # Text.

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    def comment(self, node: Node) -> None:
        if (label := op_label(node.eqn)) and label != self.label:
            self.line(f"# {label}")
        self.label = label

    def assign(self, kind: str, expression: str) -> str:
        kind = _SHORT_NAMES.get(kind, kind)
        name = f"{kind}_{next(self.counters[kind])}"
        self.line(f"{name} = {expression}")
        return name

    @staticmethod
    def full(shape: str, number: Any, dtype: DType) -> str:
        return f"tl.full([{shape}], {_literal(number, dtype)}, {held_as(dtype)})"

    @contextlib.contextmanager
    def loop(self, name: str, bounds: str) -> Iterator[None]:
        """A loop that loads some turns ahead. What is named inside it is forgotten after it."""
        first, loaded = len(self.lines), self.loaded
        outer, self.depth, self.label = dict(self.names), self.depth + 1, ""
        yield
        self.names, self.depth, self.label = outer, self.depth - 1, ""
        # Each stage after the first holds all that a turn loads, in shared memory.
        stages = 1 + min(self.prefetched // max(self.loaded - loaded, 1), 4)
        self.stages = max(self.stages, stages)
        self.line(f"for {name} in tl.range({bounds}, num_stages={stages}):")
        self.lines.insert(first, self.lines.pop())


def _offset(index: str, shape: Shape, aligned: Shape, stride: int) -> list[str]:
    """Terms that turn a position in `shape` into one in a tensor that is broadcast to it."""
    axes = [(size, given == size) for size, given in zip(shape, aligned, strict=True) if size > 1]
    terms, inner, total = [], 1, math.prod(shape)
    for is_read, run in itertools.groupby(reversed(axes), key=lambda axis: axis[1]):
        extent = math.prod(size for size, _ in run)
        if is_read:
            term = index + f" // {inner}" * (inner > 1) + f" % {extent}" * (inner * extent < total)
            terms.append(term + f" * {stride}" * (stride > 1))
            stride *= extent
        inner *= extent
    return terms[::-1]


def _literal(number: Any, dtype: DType) -> str:
    if not is_floating(dtype):
        return repr(bool(number) if dtype == "bool" else int(number))
    text = str(np.float32(number))  # The shortest that is the same float32.
    return text if np.isfinite(np.float32(number)) else f'float("{text}")'
