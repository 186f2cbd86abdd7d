"""A GraphDef under construction, and the tensors in it."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from opcompiler.building.arguments import refuse
from opcompiler.building.origin import user_line
from opcompiler.building.program import Program
from opcompiler.formats.graphdef import reader, schema
from opcompiler.formats.graphdef.nodes import node_of
from opcompiler.ir.errors import InvalidTypeError, suggestion
from opcompiler.models.model import Model
from opcompiler.tf.shapes import Shapes
from opcompiler.tf.types import DType, TensorShape

_FIXED_TYPES = {
    **dict.fromkeys(["Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual"], "bool"),
    **dict.fromkeys(["All", "Any", "LogicalAnd", "LogicalNot", "LogicalOr"], "bool"),
    **{"Rank": "int32", "Where": "int64"},
}
_OUTPUT_TYPES = ("DstT", "out_type", "output_type", "dtype", "T", "Tparams", "Tidx")

default_session: contextvars.ContextVar[Any] = contextvars.ContextVar("session", default=None)


class Graph:
    """Nodes, and the name scope and control dependencies that new ones get."""

    def __init__(self) -> None:
        self._definition = schema.GraphDef(versions={"producer": 134})
        self._nodes: dict[str, Any] = {}
        self._origins: dict[str, str] = {}
        self._taken: set[str] = set()
        self._last_number: dict[str, int] = {}  # For a name, the suffix that it last got.
        self._shapes = Shapes(self._definition, self._nodes)
        self._prefix = ""
        self._controls: tuple[str, ...] = ()
        self._initializers: list[Tensor] = []
        self._converted: tuple[int, Model] | None = None

    @property
    def program(self) -> Program:
        """The graph as it is now, for `oc.gradients`, `oc.compile` and the like."""
        return self._convert().program

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Graph]:
        """Makes this the default graph inside the block."""
        token = _default.set(self)
        try:
            yield self
        finally:
            _default.reset(token)

    def as_graph_def(self) -> Any:
        """A copy of the nodes, as a GraphDef."""
        return schema.GraphDef.FromString(self._definition.SerializeToString())

    def get_tensor_by_name(self, name: str) -> Tensor:
        """The tensor "node:0", or the first output of "node"."""
        if (node := node_of(name)) not in self._nodes:
            refuse(f"the graph has no tensor {name!r}{suggestion(node, self._nodes)}")
        return Tensor(self, name if ":" in name else f"{name}:0")

    @contextlib.contextmanager
    def name_scope(self, name: str | None) -> Iterator[str]:
        """A name that ends in a slash enters that scope again, and None leaves all scopes."""
        before = self._prefix
        self._prefix = (name or "") if not name or name.endswith("/") else f"{self._unique(name)}/"
        try:
            yield self._prefix
        finally:
            self._prefix = before

    @contextlib.contextmanager
    def control_dependencies(self, control_inputs: Iterable[Tensor] | None) -> Iterator[None]:
        """Nodes built inside the block wait for these. None lifts those of outer blocks."""
        before = self._controls
        names = tuple(f"^{node_of(self._own(x).name)}" for x in control_inputs or ())
        self._controls = () if control_inputs is None else before + names
        try:
            yield
        finally:
            self._controls = before

    def device(self, name: object) -> contextlib.AbstractContextManager[None]:
        """Has no effect: the Session's device runs every node."""
        return contextlib.nullcontext()

    def _own(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Tensor) or tensor.graph is not self:
            refuse(f"{tensor!r} is not a tensor of this graph")
        return tensor

    def _unique(self, name: str) -> str:
        first = name.removesuffix("/") if name.endswith("/") else self._prefix + name
        used = self._nodes if name.endswith("/") else self._taken  # A scope may name its result.
        chosen, number = first, self._last_number.get(first, 0) if used is self._taken else 0
        while chosen in used:
            number += 1
            chosen = f"{first}_{number}"
        if used is self._taken:
            self._last_number[first] = number
        self._taken.add(chosen)
        return chosen

    def _add(
        self, op: str, name: str | None, inputs: Iterable[Tensor] = (), **attrs: Any
    ) -> Tensor:
        if name is not None and (not isinstance(name, str) or ":" in name):
            refuse(f"{name!r} cannot be the name of a node")
        names = [self._own(x).name.removesuffix(":0") for x in inputs]
        node = schema.NodeDef(name=self._unique(name or op), op=op, input=[*names, *self._controls])
        for key, value in attrs.items():
            schema.set_attr(node, key, value)
        return self._append(node)

    def _append(self, node: Any) -> Tensor:
        self._definition.node.append(node)
        self._nodes[node.name], self._origins[node.name] = self._definition.node[-1], user_line()
        self._taken.add(node.name)
        return Tensor(self, f"{node.name}:0")

    def _add_functions(self, functions: Iterable[Any]) -> None:
        library = self._definition.library.function
        known = {function.signature.name: function for function in library}
        for function in functions:
            if function.signature.name not in known:
                library.append(function)
            elif known[function.signature.name] != function:
                refuse(f"the graph has another function named {function.signature.name}")

    def _convert(self) -> Model:
        if self._converted is None or self._converted[0] != len(self._nodes):
            contents = reader.convert(self._definition, lambda name: self._origins.get(name, ""))
            self._converted = len(self._nodes), Model(contents)
        return self._converted[1]

    def _tensor(self, value: Any, dtype: Any = None, name: str | None = None) -> Tensor:
        """A tensor as it is, a list that holds some packed, and anything else as a constant."""
        if isinstance(value, Tensor):
            if dtype is not None and value.dtype != dtype:
                refuse(f"{value.name} is {value.dtype}, expected {dtype}", InvalidTypeError)
            return value
        members = value if isinstance(value, list | tuple) else ()
        if like := next((x for x in members if isinstance(x, Tensor)), None):
            packed = [self._tensor(x, like.dtype) for x in members]
            return self._add("Pack", name, packed, N=len(packed), T=like.dtype, axis=0)
        array = as_array(value, dtype)
        kind = "string" if array.dtype == object else array.dtype.name
        return self._add("Const", name, dtype=kind, value=array)


def as_array(value: Any, dtype: Any) -> np.ndarray[Any, Any]:
    """Python's floats are float32 and its integers int32. A float never becomes an integer."""
    array = np.asarray(value)
    if array.dtype.kind == "U":
        return array.astype(object)
    if dtype is None and not hasattr(value, "dtype"):
        small = array.dtype.kind == "i" and np.array_equal(array, array.astype("int32"))
        dtype = "float32" if array.dtype.kind == "f" else "int32" if small else None
    target = np.dtype(DType.of(array.dtype if dtype is None or array.dtype == object else dtype))
    if array.size and array.dtype.kind == "f" and target.kind in "iub":
        refuse(f"{value!r} is not of the type {target}", InvalidTypeError)
    return array.astype(target)


def binary(op: str, x: Any, y: Any, name: str | None) -> Tensor:
    """An op on two operands of one type, which a number takes from the other."""
    like = next((operand for operand in (x, y) if isinstance(operand, Tensor)), None)
    graph = get_default_graph() if like is None else like.graph
    x = graph._tensor(x, like and like.dtype)
    return graph._add(op, name, [x, graph._tensor(y, x.dtype)], T=x.dtype)


def true_divide(x: Any, y: Any, name: str | None = None) -> Tensor:
    """x / y. Integers are divided as float64."""

    def floating(z: Any) -> Any:
        if not isinstance(z, Tensor) or "float" in z.dtype:
            return z
        return z.graph._add("Cast", None, [z], SrcT=z.dtype, DstT="float64")

    if not isinstance(x, Tensor) and not isinstance(y, Tensor):
        x = get_default_graph()._tensor(x)
    return binary("RealDiv", floating(x), floating(y), name or "truediv")


def _operator(op: str, name: str, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    return lambda x, y: binary(op, y, x, name) if reflected else binary(op, x, y, name)


class Tensor:
    """An output of a node. It also stands for the node, as `op`."""

    __array_ufunc__ = None  # So that `array * tensor` comes here, not to NumPy.

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    @property
    def op(self) -> Tensor:
        """The node that makes it. To fetch that runs it, and gives None."""
        return Tensor(self.graph, node_of(self.name))

    @property
    def dtype(self) -> DType:
        """The type of its elements."""
        node = self.graph._nodes[node_of(self.name)]
        types = (node.attr[key].type for key in _OUTPUT_TYPES if key in node.attr)
        return DType(_FIXED_TYPES.get(node.op) or schema.type_name(next(types, 0)))

    def get_shape(self) -> TensorShape:
        """The shape, as far as it is known before a run."""
        return TensorShape(self.graph._shapes.of(self.name))

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        """Runs it in `session`, by default the one whose `with` block this is in."""
        if (session := session or default_session.get()) is None:
            refuse("there is no default session; use `with tf.Session():`, or pass one")
        return session.run(self, feed_dict)

    run = eval

    def __repr__(self) -> str:
        return f"<tf.Tensor {self.name!r} dtype={self.dtype}>"

    def __iter__(self) -> Any:
        refuse(f"{self.name} is one tensor, and cannot be iterated over", InvalidTypeError)

    def __getitem__(self, index: int) -> Tensor:
        if not isinstance(index, int):
            refuse(f"{self.name} takes one integer as an index", InvalidTypeError)
        bounds = [self.graph._tensor([x]) for x in (index, index + 1, 1)]
        attrs = {"T": self.dtype, "Index": "int32", "shrink_axis_mask": 1}
        return self.graph._add("StridedSlice", "strided_slice", [self, *bounds], **attrs)

    def __neg__(self) -> Tensor:
        return self.graph._add("Neg", None, [self], T=self.dtype)

    def __rtruediv__(self, other: Any) -> Tensor:
        return true_divide(other, self)

    __truediv__ = true_divide
    __add__, __radd__ = _operator("Add", "add"), _operator("Add", "add", reflected=True)
    __sub__, __rsub__ = _operator("Sub", "sub"), _operator("Sub", "sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul", "mul"), _operator("Mul", "mul", reflected=True)


_default = contextvars.ContextVar("graph", default=Graph())  # noqa: B039 - shared on purpose


def get_default_graph() -> Graph:
    """The graph that new nodes go in."""
    return _default.get()


def reset_default_graph() -> None:
    """Makes an empty graph the default."""
    _default.set(Graph())


def name_scope(
    name: str | None, default_name: str | None = None, values: object = None
) -> contextlib.AbstractContextManager[str]:
    """Starts the names of the nodes that are built inside the block."""
    return get_default_graph().name_scope(default_name if name is None else name)


def control_dependencies(
    control_inputs: Iterable[Tensor] | None,
) -> contextlib.AbstractContextManager[None]:
    """Nodes built inside the block wait for these."""
    return get_default_graph().control_dependencies(control_inputs)


def device(name: object) -> contextlib.AbstractContextManager[None]:
    """Has no effect: the Session's device runs every node."""
    return get_default_graph().device(name)
