"""Cuts a saved training graph down to its forward part.

Its gradients are tangled into the forward conditionals and loops, and would run with them.
"""

import collections
import re
from collections.abc import Callable, Collection, Iterator

from opcompiler.formats.graphdef import schema
from opcompiler.formats.graphdef.nodes import (
    ASSIGNS,
    RESULTS,
    Node,
    Nodes,
    ancestors,
    node_of,
    output_name,
    reached,
)
from opcompiler.formats.graphdef.reader import INPUTS
from opcompiler.lowering.core import registry

_UPDATE = re.compile(r"(Resource)?(Sparse)?Apply[A-Z]\w*")
_UPKEEP = re.compile(
    r"""(Save|Restore)(V2|Slices?)? | MergeV2Checkpoints | \w*Summary\w* | DisableCopyOnRead
    | IsVariableInitialized | VarIsInitializedOp | Queue(Enqueue|Close|Size)\w* | MakeIterator
    | IteratorToStringHandle | (De)?[Ss]erializeIterator""",
    re.VERBOSE,
)
_GRADIENT = re.compile(r"((?:.*?/)??gradients(?:_\d+)?/)(.*_grad(?:_\d+)?/)?")
_PIPELINES = re.compile(r"IteratorGetNext(Sync)?|QueueDequeue(Many|UpTo)?(V2)?")
_COPY_OF_A_VARIANT = ("Identity", ("variant",))
_STRUCTURE = {"Enter", "Exit", "LoopCond", "Merge", "NextIteration", "VariableV2", INPUTS, RESULTS}


def with_pipelines_as_inputs(nodes: Nodes) -> None:
    """What a dataset or a queue gave is fed."""
    for node in nodes.values():
        dtypes = node.attr("output_types") or node.attr("component_types")
        if _PIPELINES.fullmatch(node.op) and dtypes and all(map(schema.is_numeric, dtypes)):
            node.op, node.inputs, node.controls, node.attrs = INPUTS, [], [], {"dtypes": dtypes}
            node.shapes = node.shapes if len(node.shapes) == len(dtypes) else (None,) * len(dtypes)


def slots(nodes: Nodes) -> set[str]:
    """The variables that only an optimizer's update has by reference, after the one it trains."""
    updates = (node for node in nodes.values() if _UPDATE.fullmatch(node.op))
    given = (nodes[node_of(name)] for node in updates for name in node.inputs[1:])
    return {node.name for node in given if node.op == "VariableV2"}


def forward_part(
    nodes: Nodes,
    named: Collection[str],
    variables: Collection[str],
    initializers: Collection[str],
    outputs: Collection[str],
) -> set[str]:
    """The nodes that `outputs` need, and those of `named` that the inputs and `variables` give.

    Savers, summaries, `initializers`, gradients and updates go, with all that serves only them.
    """
    readers = _readers(nodes, lambda node: node.sources)
    upkeep = [x.name for x in nodes.values() if _UPDATE.fullmatch(x.op) or _UPKEEP.fullmatch(x.op)]
    lost = reached([*upkeep, *initializers, *_backward(nodes)], readers)
    copies = (x for x, node in nodes.items() if (node.op, node.attr("T")) == _COPY_OF_A_VARIANT)
    lost |= {name for name in copies if name in named and lost.issuperset(readers(name))}
    _drop_intermediates(nodes, lost - ancestors(nodes, outputs))
    roots = reached([*variables, *(x for x, node in nodes.items() if _is_input(node))], readers)
    others = (x for x, node in nodes.items() if node.op == "VariableV2" and x not in variables)
    idle = reached(others, readers)
    roots.update(x for x, node in nodes.items() if not readers(x) and x not in idle and _runs(node))
    return ancestors(nodes, [*(x for x in roots if x in named and x not in lost), *outputs])


def _drop_intermediates(nodes: Nodes, lost: Collection[str]) -> None:
    """A differentiated If or While has further outputs, which hold what its gradient needs."""
    read = {x for node in nodes.values() if node.name not in lost for x in node.inputs}
    for node in nodes.values():
        while node.op == RESULTS and (last := len(node.inputs) - 1) > 0:
            if node.attr("T")[last] != "variant" or output_name(node.name, last) in read:
                break
            node.inputs.pop()


def results(nodes: Nodes, unread: Collection[str], parameters: Collection[str]) -> list[str]:
    """What a graph without a signature is for: the last values that its inputs and weights give.

    Those that need an op that we lack count only if there are no others.
    """
    readers = _readers(nodes, _operands)
    fed = reached((name for name, node in nodes.items() if _is_input(node)), readers)
    learnt = reached(parameters, readers) if parameters else nodes
    lacking = (name for name, node in nodes.items() if not _runs(node))
    blocked = reached(lacking, readers)
    found = [x for x in unread if node_of(x) in fed and node_of(x) in learnt]
    found = [x for x in found if not _GRADIENT.match(x)]
    # A loop gives all that it carries, whether anyone wants it or not.
    found = [x for x in found if not _ends_a_loop(nodes, x)] or found
    return [x for x in found if node_of(x) not in blocked] or found


def _ends_a_loop(nodes: Nodes, tensor: str) -> bool:
    """Whether it is an Exit, or the copy that TensorFlow 2 makes of each output of a While."""
    node = nodes[node_of(tensor)]
    if (
        node.op == "Identity"
        and node.inputs
        and node.name.startswith(f"{node_of(node.inputs[0])}/")
    ):
        node = nodes[node_of(node.inputs[0])]
    if node.op == RESULTS and node.inputs:
        node = nodes[node_of(node.inputs[0])]
    return node.op == "Exit"


def _operands(node: Node) -> list[str]:
    """The nodes whose values pass into a node's."""
    if node.op in ("Assert", "Rank", "Shape", "ShapeN", "Size", *ASSIGNS):
        return []
    return [node_of(name) for name in (node.inputs[:1] if node.op == "Switch" else node.inputs)]


def _readers(nodes: Nodes, sources: Callable[[Node], list[str]]) -> Callable[[str], list[str]]:
    readers: dict[str, list[str]] = collections.defaultdict(list)
    for node in nodes.values():
        for source in sources(node):
            readers[source].append(node.name)
    return readers.__getitem__


def _is_input(node: Node) -> bool:
    is_placeholder = node.op in ("Placeholder", "PlaceholderWithDefault")
    return node.op == INPUTS or (is_placeholder and schema.is_numeric(node.attrs.get("dtype")))


def _runs(node: Node) -> bool:
    is_known = node.op in _STRUCTURE or f"tf.{node.op}" in registry.registered()
    return is_known and node.attrs.get("dtype") != "string"


def _backward(nodes: Nodes) -> Iterator[str]:
    """The nodes that `tf.gradients` added, for each of its calls that cannot run here as it is."""
    scopes: dict[str, list[Node]] = collections.defaultdict(list)
    certain = set()
    for name, node in nodes.items():
        if match := _GRADIENT.match(name):
            scopes[match[1]].append(node)
            if match[2]:
                certain.add(match[1])
    for members in map(scopes.__getitem__, certain):
        if any(node.op in ("Switch", "Enter") or not _runs(node) for node in members):
            # The forward While reads the empty lists in which it keeps values for its gradient.
            yield from (x.name for x in members if x.op not in ("Const", "EmptyTensorList"))
