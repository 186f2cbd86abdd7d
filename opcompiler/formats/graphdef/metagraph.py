"""Reads a graph together with the values of its variables: a SavedModel, or a checkpoint."""

import dataclasses
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from opcompiler.building.program import Program
from opcompiler.formats.graphdef import reader, restoring, schema, signatures, training
from opcompiler.formats.graphdef.bundle import Bundle, check_format
from opcompiler.formats.graphdef.functions import read_nodes
from opcompiler.formats.graphdef.nodes import ASSIGNS, ancestors, checked, node_of
from opcompiler.formats.graphdef.restoring import Saved
from opcompiler.formats.graphdef.signatures import Choice
from opcompiler.formats.graphdef.variables import referent
from opcompiler.formats.schema import parse
from opcompiler.ir import files
from opcompiler.ir.archive import Archive
from opcompiler.ir.dtypes import fits, format_type
from opcompiler.ir.errors import InvalidValueError, MissingFileError
from opcompiler.ir.program import POSITIONAL, Variable
from opcompiler.lowering.core.host import host_device
from opcompiler.running.executor import Executor
from opcompiler.running.scope import Scope

_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


def read(path: Path, message_class: Any, index: Path | None, choice: Choice) -> Archive[Program]:
    """The forward part of the graph in a file. Without an index, its variables have no values."""
    graph = _graph_in(path, message_class, choice)
    bundle = Bundle(index) if index and index.is_file() else None
    with files.about(path):
        model = _Model(graph, bundle)
        contents = model.convert(path, choice.signature)
    if index is None:
        return contents
    state = dict(contents.state)
    restored = [x for x in contents.program.list_vars() if x.name in model.saved]
    if bundle:
        state |= {x.name: _value(bundle, model.saved[x.name], x) for x in restored}
        bundle.check_unread()
    elif restored or model.unsaved:
        check_format(index)
        raise MissingFileError(f"{index}: this index of the variables of {path.name} is missing")
    if model.unsaved:
        names = ", ".join(model.unsaved[:6])
        message = f"{index} has no value for {names}, which take their initial values"
        warnings.warn(message, stacklevel=2)
    if model.startup:
        scope, executor = Scope(), Executor(host_device())
        scope._take(state)
        with files.about(path):
            for name in model.startup:
                executor.run(contents.program, {}, name, scope=scope)
        state = scope._on_host()
    return dataclasses.replace(contents, state=state)


def _graph_in(path: Path, message_class: Any, choice: Choice) -> Any:
    """The MetaGraphDef of a file that holds several, one, or only a GraphDef."""
    graph = parse(message_class, path)
    with files.about(path):
        if message_class is schema.SavedModel:
            return signatures.meta_graph(graph, choice.tags)
        if choice.tags is not None:
            raise InvalidValueError("only a SavedModel has tags")
        if message_class is schema.GraphDef:
            graph = schema.MetaGraphDef(graph_def=graph)
        if not graph.graph_def.node:
            raise InvalidValueError("the file holds no graph, so it is truncated or is not a model")
        return graph


def _value(bundle: Bundle, saved: Saved, variable: Variable) -> NDArray[Any]:
    value = bundle.read(*saved)
    if value.dtype != variable.dtype or not fits(value.shape, variable.shape):
        raise InvalidValueError(
            f"{bundle.index}: the checkpoint does not match the graph, which has {variable!r}, "
            f"while {saved.key} is {format_type(value.dtype, value.shape)}"
        )
    return value


class _Model:
    def __init__(self, graph: Any, bundle: Bundle | None) -> None:
        self._graph, self._nodes = graph, read_nodes(graph.graph_def)
        variables = [
            name
            for name, node in self._nodes.items()
            if node.op == "VariableV2" and schema.is_numeric(node.attrs.get("dtype"))
        ]
        by_name = {name: Saved(name) for name in variables if bundle and name in bundle}
        known = by_name | restoring.saved_as(self._nodes, graph)
        self.saved = {name: known[name] for name in variables if name in known}
        self.startup: list[str] = []  # The assignments that run after the values are restored.
        self.unsaved: list[str] = []  # Variables that were to be saved, and that the model needs.

    def convert(self, path: Path, signature: str | None) -> Archive[Program]:
        graph, nodes = self._graph, self._nodes
        definition = signatures.signature(graph, signature)
        if definition is None and graph.object_graph_def.nodes:
            raise InvalidValueError(
                "it was saved without a signature, so nothing in it says what to run; save it "
                "with tf.saved_model.save(model, folder, signatures=...)"
            )
        training.with_pipelines_as_inputs(nodes)
        moved = signatures.free_keys(nodes, definition) if definition else {}
        feeds, fetches = signatures.named_ends(nodes, definition) if definition else ([], [])
        kept = self._kept([*feeds, *fetches], moved.values())
        nodes = checked(node for name, node in nodes.items() if name in kept)
        contents = reader.convert_nodes(nodes, reader.origin_in(path))
        block = contents.program.global_block()
        for old, new in moved.items():  # As a tensor, the name keeps its meaning.
            if block.has_var(new):
                tensor = block.create_var(f"{old}:0")
                block.append_op("tf.Identity", {POSITIONAL: [new]}, {POSITIONAL: [tensor]})
        if self.saved:  # If not, the graph is frozen, and its constants are what it has learnt.
            trained = restoring.trainable(graph, self.saved)
            for variable in contents.program.all_parameters():
                variable.is_parameter = variable.name in trained
        if definition is None:
            parameters = [variable.name for variable in contents.program.all_parameters()]
            fetches = training.results(nodes, contents.fetch_names, parameters)
            needed = ancestors(nodes, fetches) if fetches else nodes
            feeds = [name for name in contents.feed_names if node_of(name) in needed]
        return dataclasses.replace(contents, feed_names=feeds, fetch_names=fetches)

    def _kept(self, ends: list[str], renamed: Iterable[str]) -> set[str]:
        graph, nodes = self._graph, self._nodes
        initializers = {
            name: f"{name}/Assign" for name, node in nodes.items() if node.op == "VariableV2"
        }
        initializers |= restoring.listed(graph, "variables", "local_variables")
        initializers = {name: x for name, x in initializers.items() if x in nodes}
        slots = training.slots(nodes) | {x for x, y in self.saved.items() if y.is_an_optimizers}
        named = {*(node.name for node in graph.graph_def.node), *renamed}
        restored = self.saved.keys() - slots
        kept = training.forward_part(nodes, named, restored, initializers.values(), ends)
        assignments = [x for x in self._init_assignments() if self._target(x) in kept]
        local = {name for name, _ in restoring.listed(graph, "local_variables")}
        given = {*self.saved, *map(self._target, assignments)}
        lacking = [x for x in filter(self._is_variable, nodes) if x in kept and x not in given]
        self.unsaved = [name for name in lacking if name not in local]
        self.startup = [initializers[x] for x in lacking if x in initializers] + assignments
        return kept | ancestors(nodes, self.startup)

    def _init_assignments(self) -> list[str]:
        """Those that a SavedModel's loader runs. The rest of its init op fills tables."""
        graph, nodes = self._graph, self._nodes
        collections = (
            graph.collection_def[x] for x in _INIT_COLLECTIONS if x in graph.collection_def
        )
        names = [name for collection in collections for name in collection.node_list.value]
        if signatures.INIT_OP in graph.signature_def:
            names = [x.name for x in graph.signature_def[signatures.INIT_OP].outputs.values()]
        run = ancestors(nodes, (signatures.tensor_in(nodes, name) for name in names))
        found = (x for x, node in nodes.items() if x in run and node.op in ASSIGNS and node.inputs)
        return [name for name in found if self._is_variable(self._target(name))]

    def _target(self, assignment: str) -> str:
        return referent(self._nodes, self._nodes[assignment].inputs[0]).name

    def _is_variable(self, name: str) -> bool:
        node = self._nodes[name]
        return node.op == "VariableV2" and schema.is_numeric(node.attrs.get("dtype"))
