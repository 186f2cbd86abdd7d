"""Whether the gradient reaches each input, depends on the data, and is right off the feed."""

from collections.abc import Iterator

import numpy as np

from opcompiler.lowering.tracing.blame.graph import Node, is_float
from opcompiler.testing.derivatives import Settings
from opcompiler.testing.guesses import is_named_as_a_target, says
from opcompiler.testing.losses.inquiry import Inquiry, Remark, distance, norm, total

_FLAT = ("round", "floor", "ceil", "sign")
_LEARNING = (
    "pred prediction student anchor query online w weight kernel bias proxy proxies prototype"
)
_FROZEN = "ema frozen momentum queue bank key encoder backbone"


def lost_gradients(inquiry: Inquiry) -> Iterator[str]:
    read = inquiry.sources[inquiry.graph.outputs[0]]
    for name, role in inquiry.roles.items():
        is_meant_for_it = name in inquiry.batch or role.learns or role.is_named
        if is_meant_for_it and name not in read and role.given.size:
            yield f"the loss does not depend on {name}"
    learners = [name for name in inquiry.wrt if name in read]
    still = _without_gradient(inquiry, learners)
    for name in still:
        cut = _cut(inquiry, inquiry.call.named[name])
        text = f"the gradient of {name} is 0 for every input tried"
        text += f", since it passes through {cut}" if cut else ""
        is_stopped = cut is not None and cut.name == "stop_gradient"
        yield (
            text if still == learners or _should_learn(inquiry, name, is_stopped) else Remark(text)
        )
    moving = [name for name in learners if name not in still]
    for name in moving:
        if name not in inquiry.batch and _ignores(inquiry, name, list(inquiry.batch.names)):
            yield f"the gradient of {name} is the same whatever the data: only a penalty trains it"
    targets = [name for name in inquiry.targets if name in read]
    batched = [name for name in moving if name in inquiry.batch]
    if batched and batched == moving and all(_ignores(inquiry, x, targets) for x in batched):
        learning, data = ", ".join(batched), ", ".join(targets)
        yield f"the gradient of {learning} is the same whatever is in {data}"


def _should_learn(inquiry: Inquiry, name: str, is_stopped: bool) -> bool:
    """Parameters take a gradient by default, and those of a teacher are stopped on purpose."""
    if name in inquiry.must_learn:
        return True
    if is_stopped and (name in inquiry.subject.stored or says(name, _FROZEN)):
        return False
    if is_named_as_a_target(name):
        return not is_stopped and name in inquiry.subject.declared
    return name in inquiry.subject.declared or says(name, _LEARNING)


def _without_gradient(inquiry: Inquiry, names: list[str]) -> list[str]:
    outcomes = [inquiry.base, *(run.outcome for run in inquiry.runs)]
    still = [name for name in names if not any(x.gradients[name].any() for x in outcomes)]
    if still and not inquiry.runs[1:]:
        return []  # Nothing could be varied, and one point proves little.
    # A parameter that starts at 0 can hold back the gradients of others.
    rng = np.random.default_rng(0)
    fixed = {k: inquiry.feed[k] for k in inquiry.wrt if inquiry.roles[k].is_fixed}
    for _ in range(3 if still and fixed else 0):
        moved = {k: (x + rng.normal(0, 0.3, x.shape)).astype(x.dtype) for k, x in fixed.items()}
        if outcome := inquiry.attempt(inquiry.draw(rng) | moved):
            still = [name for name in still if not outcome.gradients[name].any()]
    return still


def _cut(inquiry: Inquiry, value: int) -> Node | None:
    """The last node at which the way from a value to the loss stops having a slope."""
    graph = inquiry.graph

    def has_a_slope(node: Node) -> bool:
        return node.name not in _FLAT and any(is_float(graph.types[x]) for x in node.outputs)

    needed = graph.behind(graph.outputs[:1])
    sloped = graph.reached([value], has_a_slope)
    if graph.outputs[0] not in sloped:
        cuts = [x for x in needed if not has_a_slope(x) and not sloped.isdisjoint(x.inputs)]
    else:
        passed = graph.reached([value], lambda x: has_a_slope(x) and x.name != "stop_gradient")
        cuts = [x for x in needed if x.name == "stop_gradient" and x.inputs[0] in passed]
        cuts = [] if graph.outputs[0] in passed else cuts
    return cuts[-1] if cuts else None


def _ignores(inquiry: Inquiry, name: str, data: list[str]) -> bool:
    """Whether changes to the data change the loss, and never the gradient of `name`."""
    feed, base, has_changed = inquiry.feed, inquiry.base, False
    if not base.gradients[name].any():
        return False
    usual, kept = base.gradients[name], [x for x in feed if x == name or x not in data]
    for trial, outcome in inquiry.runs:
        if all(trial.inputs[x] is feed[x] for x in kept):
            if distance(outcome.gradients[name], usual) > 1e-6 * norm(usual):
                return False
            has_changed |= total(outcome) != total(base)
    return has_changed


def wrong_rules(inquiry: Inquiry) -> Iterator[str]:
    """A hand-written gradient may be wrong only on a branch that the feed does not take."""
    if not inquiry.subject.has_own_rules(inquiry.call):
        return
    rng = np.random.default_rng(0)
    for spread in (0.3, 4):
        inputs = inquiry.feed | inquiry.draw(rng, spread=spread)
        if inquiry.attempt(inputs):
            check = inquiry.subject.gradient_check(inputs, inquiry.wrt, Settings.of())
            if failure := check.failure():
                yield f"at random values, {failure}"
                return
