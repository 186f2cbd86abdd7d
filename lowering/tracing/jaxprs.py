"""Walks a jaxpr with its inner calls laid flat."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import JaxprEqn, Literal, jaxprs_in_params

from opcompiler.lowering.core.sizes import Varying
from opcompiler.lowering.tracing.primitives import Kind, known


class Environment:
    """The values of a closed jaxpr's variables, while it is evaluated."""

    def __init__(self, closed: Any, arguments: Sequence[Any]) -> None:
        self._values: dict[Any, Any] = {}
        self.write([*closed.jaxpr.constvars, *closed.jaxpr.invars], [*closed.consts, *arguments])

    def read(self, atoms: Iterable[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else self._values[atom] for atom in atoms]

    def write(self, variables: Iterable[Any], values: Iterable[Any]) -> None:
        self._values.update(zip(variables, values, strict=True))


def bind(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """Applies an equation's primitive, as JAX would."""
    result = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    return list(result) if eqn.primitive.multiple_results else [result]


def named_as(eqn: JaxprEqn) -> contextlib.AbstractContextManager[Any]:
    name = str(eqn.source_info.name_stack)
    return jax.named_scope(name) if name else contextlib.nullcontext()


def evaluate(
    closed: Any,
    arguments: Sequence[Any],
    apply: Callable[[JaxprEqn, Sequence[Any]], list[Any]] = bind,
    whole: Callable[[JaxprEqn], bool] = lambda eqn: False,
) -> list[Any]:
    """Evaluates a closed jaxpr, giving `apply` each equation under its original name.

    A call for which `whole` holds is one equation.
    """
    values = Environment(closed, arguments)
    for eqn in closed.jaxpr.eqns:
        operands = values.read(eqn.invars)
        with named_as(eqn):
            if (body := known(eqn).body) and not whole(eqn):
                results = evaluate(eqn.params[body], operands, apply, whole)
            else:
                results = apply(eqn, operands)
        values.write(eqn.outvars, results)
    return values.read(closed.jaxpr.outvars)


def equations(jaxpr: Any) -> Iterator[JaxprEqn]:
    """Those of a jaxpr, and those inside its calls, branches and loops."""
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in jaxprs_in_params(eqn.params):
            yield from equations(inner)


class Pruned(NamedTuple):
    """`evaluate` takes it for a closed jaxpr."""

    jaxpr: Any
    consts: Sequence[Any] = ()
    unread: Sequence[int] = ()  # The positions of the arguments that it does not need.


def is_division(eqn: JaxprEqn) -> bool:
    """Whether it is a call that stands for a correctly rounded `div` of two arrays of its type."""
    if known(eqn).kind is not Kind.CALL or eqn.params.get("name") != "nearest_quotient":
        return False
    types: list[Any] = [x.aval for x in (*eqn.invars, *eqn.outvars)]
    return len(types) == 3 and len({(x.shape, x.dtype) for x in types}) == 1


def called(eqn: JaxprEqn) -> Any:
    """The closed jaxpr whose results are those of a call, if the equation is one.

    For a division that is one `div`, which is what the call means, without its work on bits.
    """
    if known(eqn).kind is not Kind.CALL:
        return None
    if is_division(eqn):
        return jax.make_jaxpr(jax.lax.div)(*(x.aval for x in eqn.invars))
    body = eqn.params.get("call_jaxpr", eqn.params.get("jaxpr"))
    return body if body is None or hasattr(body, "consts") else Pruned(body)


def steered(eqn: JaxprEqn) -> Sequence[Any]:
    """The closed jaxprs of a conditional's branches, or of a loop's turn and then of its test."""
    names = {Kind.SCAN: ["jaxpr"], Kind.LOOP: ["body_jaxpr", "cond_jaxpr"]}.get(known(eqn).kind, [])
    bodies: Sequence[Any] = eqn.params.get("branches") or [eqn.params[name] for name in names]
    return bodies


class Loop(NamedTuple):
    """How many of a loop's operands are of each kind. A scan takes a row of the rest each turn."""

    skipped: int  # Only the test reads these.
    constants: int
    carried: int

    def split(self, operands: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """The constants of a turn, the first carried values, and the rest."""
        given, middle = list(operands[self.skipped :]), self.constants + self.carried
        return given[: self.constants], given[self.constants : middle], given[middle:]


def loop_of(eqn: JaxprEqn) -> Loop:
    if known(eqn).kind is Kind.LOOP:
        return Loop(eqn.params["cond_nconsts"], eqn.params["body_nconsts"], len(eqn.outvars))

    def unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        ranks = ([len(getattr(x.aval, "shape", ())) for x in atoms] for atoms in (outer, inner))
        return sum(a == b for a, b in zip(*ranks, strict=True))

    body = eqn.params["jaxpr"].jaxpr
    carried = unstacked(eqn.outvars, body.outvars)
    return Loop(0, unstacked(eqn.invars, body.invars) - carried, carried)


def pruned(closed: Any) -> Pruned:
    """The jaxpr without the equations that no result needs."""
    jaxpr, kept = closed.jaxpr, []
    live = {atom for atom in jaxpr.outvars if not isinstance(atom, Literal)}
    for eqn in reversed(jaxpr.eqns):
        if eqn.effects or not live.isdisjoint(eqn.outvars):
            kept.append(eqn)
            live.update(atom for atom in eqn.invars if not isinstance(atom, Literal))
    unread = [number for number, x in enumerate(jaxpr.invars) if x not in live]
    return Pruned(jaxpr.replace(eqns=kept[::-1]), closed.consts, unread)


def varying_sizes(eqn: JaxprEqn) -> list[Varying]:
    """Those in an equation's types and parameters. If there are none, those inside its bodies."""
    sizes = [n for x in (*eqn.invars, *eqn.outvars) for n in getattr(x.aval, "shape", ())]
    found = [n for n in (*sizes, *jax.tree.leaves(eqn.params)) if type(n) is Varying]
    if found:
        return found
    inner = (eqn for jaxpr in jaxprs_in_params(eqn.params) for eqn in jaxpr.eqns)
    return [size for eqn in inner for size in varying_sizes(eqn)]
