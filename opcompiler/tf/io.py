"""GraphDefs in and out of graphs and files."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from opcompiler.building.arguments import refuse
from opcompiler.building.program import Program
from opcompiler.formats.graphdef import schema
from opcompiler.formats.graphdef.functions import read_nodes
from opcompiler.formats.graphdef.nodes import node_of
from opcompiler.formats.graphdef.writer import to_graphdef
from opcompiler.ir import files
from opcompiler.ir.errors import InvalidTypeError
from opcompiler.models.model import Model, PathLike, load
from opcompiler.models.stripping import strip_unused
from opcompiler.running.scope import scope_of
from opcompiler.tf.graph import Graph, Tensor, get_default_graph


def write_graph(graph_or_graph_def: Any, logdir: PathLike, name: str, as_text: bool = True) -> str:
    """Writes a Graph, a GraphDef, or a Model or Program of TensorFlow's ops. Returns the path."""
    given = graph_or_graph_def
    given = given.program if isinstance(given, Model) else given
    parts: Iterable[Any]
    if isinstance(given, Program):
        parts = to_graphdef(given, scope_of(given)._on_host())
    else:
        parts = [_definition(given.as_graph_def() if isinstance(given, Graph) else given)]
    encoded = (
        text_format.MessageToString(x).encode() if as_text else x.SerializeToString() for x in parts
    )
    files.write_atomically(Path(logdir, name), lambda file: file.writelines(encoded))
    return os.path.join(logdir, name)


def import_graph_def(
    graph_def: Any,
    input_map: Mapping[str, Any] | None = None,
    return_elements: Sequence[str] | None = None,
    name: str | None = None,
) -> list[Tensor] | None:
    """Adds the nodes to the default graph, under the scope `name`: by default "import"."""
    definition, graph = _definition(graph_def), get_default_graph()
    nodes = read_nodes(definition)
    for given in [*(input_map or {}), *(return_elements or ())]:
        if node_of(given) not in {node.name for node in definition.node}:
            refuse(f"graph_def has no tensor {given!r}")
    mapped = {k.removesuffix(":0"): graph._tensor(x).name for k, x in (input_map or {}).items()}
    with graph.name_scope("import" if name is None else name or graph._prefix):
        names = {node.name: graph._unique(node.name) for node in definition.node}
    graph._add_functions(definition.library.function)

    def renamed(tensor: str) -> str:
        if tensor.startswith("^"):
            return f"^{names[tensor[1:]]}"
        return names[node_of(tensor)] + tensor.removeprefix(node_of(tensor))

    for original in definition.node:
        node = schema.NodeDef.FromString(original.SerializeToString())
        node.name = names[node.name]
        node.input[:] = [mapped.get(x.removesuffix(":0")) or renamed(x) for x in original.input]
        node.attr.pop("_class", None)  # It names nodes, only to place them.
        if "frame_name" in node.attr:  # Two copies of a loop must not share a frame.
            node.attr["frame_name"].s += f"/{len(graph._taken)}".encode()
        if node.op == "Placeholder" and "shape" not in nodes[original.name].attrs:
            schema.set_attr(node, "shape", None)
        graph._append(node)
    return None if return_elements is None else [Tensor(graph, renamed(x)) for x in return_elements]


def strip_unused_from_files(
    input_graph: PathLike,
    input_binary: bool,
    output_graph: PathLike,
    output_binary: bool,
    input_node_names: str,
    output_node_names: str,
    placeholder_type_enum: int | Sequence[int],
) -> None:
    """`oc.strip_unused` from file to file. Names are joined by commas. Either form is read."""
    inputs, codes = input_node_names.split(","), placeholder_type_enum
    codes = [codes] * len(inputs) if isinstance(codes, int) else codes
    if len(codes) != len(inputs):
        refuse(f"placeholder_type_enum has {len(codes)} types for {len(inputs)} inputs")
    dtypes = dict(zip(inputs, map(schema.type_name, codes), strict=True))
    stripped = strip_unused(load(input_graph), inputs, output_node_names.split(","), dtypes)
    write_graph(stripped, "", os.fspath(output_graph), as_text=not output_binary)


def _definition(given: Any) -> Any:
    """Takes real TensorFlow's own class too."""
    if getattr(getattr(given, "DESCRIPTOR", None), "name", None) != "GraphDef":
        refuse(f"expected a GraphDef, got {type(given).__name__}", InvalidTypeError)
    return schema.GraphDef.FromString(given.SerializeToString())
