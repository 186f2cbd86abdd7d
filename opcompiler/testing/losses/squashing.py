"""Probabilities in place of logits, the reverse, and a softmax on the wrong axis."""

from collections.abc import Callable, Iterator, Mapping

from opcompiler.lowering.tracing.blame.graph import Graph, Node, is_float
from opcompiler.lowering.tracing.primitives import Kind
from opcompiler.testing.guesses import says
from opcompiler.testing.losses import forms
from opcompiler.testing.losses.inquiry import Inquiry
from opcompiler.testing.losses.pairs import pair_of
from opcompiler.testing.losses.roles import LOGITS, PROBABILITIES


def misplaced_softmax(inquiry: Inquiry) -> Iterator[str]:
    for name, role in inquiry.roles.items():
        x = role.given
        if role.kind == PROBABILITIES and (outside := x[(x < 0) | (x > 1)]).size:
            yield f"{name} is named as probabilities, but the feed has {outside[0]} in it"
    yield from _squashed_twice(inquiry)
    yield from _clipped_logits(inquiry)
    yield from _wrong_axis(inquiry)


def _squashed_twice(inquiry: Inquiry) -> Iterator[str]:
    graph, shares = inquiry.graph, {}
    for name, value in inquiry.call.named.items():
        if (role := inquiry.roles.get(name)) is None or role.is_discrete:
            continue
        is_said = role.kind == PROBABILITIES and (role.is_named or says(name, "prob probabilities"))
        if (role.learns and is_said) or role.class_axis is not None:
            shares[value] = f"the probabilities in {name}"
    for node in graph.nodes:
        if made := _squashes(graph, node):
            shares[node.outputs[0]] = f"the result of {node.site.describe(made)}"
    carried = _carried(inquiry, shares, _as_logits)
    for node in graph.behind(graph.outputs):
        if node.name in ("exp", "logistic") and node.inputs[0] in carried:
            where = node.site.describe("a softmax or a sigmoid")
            yield f"{where} expects logits, and is given {carried[node.inputs[0]]}"
            return


def _squashes(graph: Graph, node: Node) -> str | None:
    """The name of the function that ends in this node, if it gives probabilities."""

    def maker(value: int) -> Node | None:
        return graph.makers.get(forms.first(graph, value))

    def operands(node: Node | None, name: str) -> list[Node | None]:
        return list(map(maker, node.inputs)) if node and node.name == name else []

    if node.name == "logistic":
        return "a sigmoid"
    if len(parts := operands(node, "div")) == 2:
        top, bottom = parts
        if top and top.name == "exp" and top in operands(bottom, "reduce_sum"):
            return "a softmax"
        if top is None and any(x and x.name == "exp" for x in operands(bottom, "add")):
            return "a sigmoid"
    return None


def _carried(
    inquiry: Inquiry, start: Mapping[int, str], passes: Callable[[Inquiry, Node, list[int]], bool]
) -> dict[int, str]:
    """The values that are one of `start` in another form. `passes` gets the other operands."""
    carried, types = dict(start), inquiry.graph.types
    for node in inquiry.graph.nodes:
        same = forms.unchanged(inquiry.graph, node)
        read = (x for x in node.inputs if x in carried and same in (None, x))
        if (source := next(read, None)) is None:
            continue
        others = [x for x in node.inputs if x not in carried and is_float(types[x])]
        is_move = (node.primitive.moves or node.primitive.converts) and not others
        is_choice = node.name == "select_n" and not any(inquiry.sources[x] for x in others)
        if is_float(types[node.outputs[0]]) and (
            is_move or is_choice or passes(inquiry, node, others)
        ):
            carried |= {x: carried[source] for x in node.outputs if x not in carried}
    return carried


def _as_logits(inquiry: Inquiry, node: Node, others: list[int]) -> bool:
    """Whether a softmax or a logistic loss might do this to its logits, before the exp."""
    if node.name in ("neg", "abs"):
        return True
    if len(others) != 1:
        return False
    graph, (other,) = inquiry.graph, others
    is_constant = not inquiry.sources[other]
    if node.name in ("mul", "div"):  # By a temperature.
        return (is_constant or not graph.types[other].shape) and (
            node.name == "mul" or other == node.inputs[1]
        )
    if node.name in ("max", "min"):
        return is_constant
    if node.name in ("add", "sub") and is_constant:
        return forms.number(graph, other) == 0
    return (
        node.name == "sub" and other == node.inputs[1] and _is_a_peak(graph, other, node.inputs[0])
    )


def _is_a_peak(graph: Graph, value: int, of: int) -> bool:
    """Whether `value` comes from a maximum over `of`, as a logsumexp does too."""
    alike = forms.later(graph, [forms.first(graph, of)])
    return any(x.name == "reduce_max" and x.inputs[0] in alike for x in graph.behind([value]))


def _clipped_logits(inquiry: Inquiry) -> Iterator[str]:
    graph, named = inquiry.graph, inquiry.call.named
    roles = inquiry.roles.items()
    logits = {
        named[k]: k
        for k, x in roles
        if k in named and x.kind == LOGITS and x.learns and x.given.min(initial=0) < 0
    }

    def with_constants(inquiry: Inquiry, node: Node, others: list[int]) -> bool:
        is_simple = node.name in ("max", "min", "clamp", "add", "sub", "neg")
        return is_simple and bool(others) and not any(inquiry.sources[x] for x in others)

    raw = _carried(inquiry, logits, with_constants)
    capped = {
        node.outputs[0]: raw[node.outputs[0]]
        for node in graph.nodes
        if node.name in ("min", "clamp") and node.outputs[0] in raw
        if any(0.99 <= (forms.number(graph, x) or 0) <= 1 for x in node.inputs)
    }
    clipped = _carried(inquiry, capped, with_constants)
    for node in [x for x in graph.nodes if x.name == "log" and x.inputs[0] in clipped][:1]:
        yield f"{node} is given {clipped[node.inputs[0]]} clipped to [0, 1], but it holds logits"


def _wrong_axis(inquiry: Inquiry) -> Iterator[str]:
    graph, pair = inquiry.graph, pair_of(inquiry)
    for name in (x for x in inquiry.wrt if x in inquiry.batch and x in inquiry.call.named):
        shape = inquiry.feed[name].shape

        def keeps_shape(inquiry: Inquiry, node: Node, others: list[int]) -> bool:
            return node.primitive.kind is Kind.ELEMENTWISE and _as_logits(inquiry, node, others)

        logits = _carried(inquiry, {inquiry.call.named[name]: name}, keeps_shape)
        if any(x.name == "transpose" and x.inputs[0] in logits for x in graph.nodes):
            continue
        powers = [x.outputs[0] for x in graph.nodes if x.name == "exp" and x.inputs[0] in logits]
        powers = [*forms.later(graph, powers)]
        sums = [x for x in graph.nodes if x.name == "reduce_sum" and x.inputs[0] in powers]
        sums = [x for x in sums if graph.types[x.inputs[0]].shape == shape]
        axes = {x.eqn.params["axes"] for x in sums}
        classes = pair.class_axis if pair and pair.prediction == name else None
        if len(shape) < 2 or len(axes) != 1 or len(along := axes.pop()) != 1:
            continue
        if classes is not None:
            is_wrong = along == (0,) or shape[classes] != shape[along[0]]
        else:  # With nothing of its shape to match, it may weigh the examples.
            is_matched = any(
                inquiry.feed[x].shape == shape for x in inquiry.batch.names if x != name
            )
            is_wrong = along == (0,) and shape[0] != shape[1] and is_matched
        if is_wrong:
            where = "the batch" if along == (0,) else f"axis {along[0]}"
            found = "" if classes is None else f", but the classes are along axis {classes}"
            yield f"{sums[0].site.describe('a softmax')} normalises {name} over {where}{found}"
