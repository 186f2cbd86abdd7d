"""`check_grad`, for programs and JAX functions."""

from opcompiler.building.variable import Names, Variable, names_of
from opcompiler.ir.errors import InvalidValueError, suggestion
from opcompiler.lowering.core import precision
from opcompiler.lowering.runtime.feeds import Feed
from opcompiler.running.scope import Scope
from opcompiler.testing.derivatives import Settings
from opcompiler.testing.guesses import likely_learners
from opcompiler.testing.report import Report
from opcompiler.testing.subjects import Loss, Subject, subject_of


def check_grad(
    loss: Loss,
    feed: Feed,
    *,
    wrt: Names | None = None,
    order: int = 1,
    rtol: float = 1e-4,
    atol: float = 1e-12,
    scope: Scope | None = None,
) -> Report:
    """Raises AssertionError unless the gradient of `loss` matches finite differences in float64.

    `loss` is a Variable, or a JAX function that takes `**feed`. The check covers every input and
    parameter that takes a gradient, or those in `wrt`, and with `order` 2 the second derivatives
    too. A kink or a stop_gradient is no failure, but a note in the report.
    """
    __tracebackhide__ = True
    subject = subject_of(loss, feed, scope, () if isinstance(loss, Variable) else names_of(wrt))
    fed = [name for name in subject.floats if name not in subject.stored]
    names = subject.declared or fed if wrt is None else differentiated(subject, wrt)
    if not names:
        raise InvalidValueError("loss has no floating-point input or parameter to check")
    learners = likely_learners({name: subject.inputs[name] for name in names})
    targets = set(names).difference(learners) if wrt is None else ()
    check = subject.gradient_check(subject.inputs, names, Settings.of(order, rtol, atol), targets)
    with precision.kept():
        if failure := check.failure():
            raise AssertionError(failure)
    return check.report


def differentiated(subject: Subject, wrt: Names) -> list[str]:
    """The inputs that `wrt` names."""
    names = []
    for name in names_of(wrt):
        if not (members := [x for x in subject.members(name) if x in subject.floats]):
            hint = suggestion(name, subject.floats)
            raise InvalidValueError(
                f"wrt holds {name!r}{hint}, which is not a floating-point input or parameter of "
                "the loss; to check an intermediate variable, feed it"
            )
        names += members
    return list(dict.fromkeys(names))
