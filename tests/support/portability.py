"""Finds, in a jaxpr, what a GPU would round otherwise and what a TPU cannot compute."""

import numpy as np
from jax.extend.core import Literal

import opcompiler as oc
from opcompiler.lowering.ops.maths.arithmetic import nearest_quotient
from opcompiler.lowering.runtime import inspection
from opcompiler.lowering.tracing import jaxprs
from opcompiler.lowering.tracing.blame.graph import is_float

ROUNDINGS = ("floor", "ceil", "round", "rem")


def stages_for_a_tpu(program, feed, fetches):
    """The closed jaxpr of each stage of a run. A GPU's would divide in the same way."""
    compiled = oc.compile(program, fetches, tuned=False)
    runner = compiled._runner(feed, compiled._options._replace(tuned_for="tpu"))
    return [x.traced.jaxpr for x in inspection.trace(runner, feed, compiled._scope._state)]


def assert_portable(program, feed, fetches, may_be_wide=False):
    for closed in stages_for_a_tpu(program, feed, fetches):
        assert not (faults := rough_roundings(closed)), f"use arithmetic.divide: {faults}"
        assert may_be_wide or not (faults := list(work_in_float64(closed))), faults


def is_wide(x):
    return getattr(x, "dtype", None) in (np.float64, np.complex128)


def work_in_float64(closed):
    """Names the equations that compute in float64.

    JAX holds each Python float as a weak float64, which it converts to the dtype of the other
    operand. XLA does that while it compiles.
    """
    for eqn in jaxprs.equations(jaxprs.pruned(closed).jaxpr):
        only_passes = jaxprs.called(eqn) or eqn.primitive.name == "convert_element_type"
        if not only_passes and any(is_wide(x.aval) for x in (*eqn.invars, *eqn.outvars)):
            yield f"{where(eqn)} is in float64"


def rough_roundings(closed):
    """Names each floor, ceiling, rounding, remainder or cast to integers of a plain quotient."""
    found = []

    def walk(jaxpr, given):
        """For each result, the plain divisions that it comes from."""
        sources = dict(zip(jaxpr.invars, given, strict=True))

        def read(atoms):
            return [set() if isinstance(x, Literal) else sources.get(x, set()) for x in atoms]

        for eqn in jaxpr.eqns:
            name, operands = eqn.primitive.name, read(eqn.invars)
            joined = set().union(*operands)
            # By its name, since differentiating a loop may split the call in two.
            if name == "div" or eqn.params.get("name") == nearest_quotient.__name__:
                results = [joined | {where(eqn)} if divides_roughly(eqn) else joined]
            elif body := jaxprs.called(eqn):
                results = walk(body.jaxpr, operands)
            else:
                for body in jaxprs.steered(eqn):  # Any result may come from any operand.
                    joined = joined.union(*walk(body.jaxpr, last(operands, body.jaxpr.invars)))
                is_cast = name == "convert_element_type" and eqn.outvars[0].aval.dtype.kind in "iu"
                if is_cast or name in ROUNDINGS:
                    found.extend(f"{where(eqn)} takes {division}" for division in joined)
                results = [joined] * len(eqn.outvars)
            sources.update(x for x in zip(eqn.outvars, results, strict=True) if is_float(x[0].aval))
        return read(jaxpr.outvars)

    jaxpr = jaxprs.pruned(closed).jaxpr
    walk(jaxpr, [set()] * len(jaxpr.invars))
    return found


def last(operands, parameters):
    return operands[len(operands) - len(parameters) :]


def divides_roughly(eqn):
    """XLA multiplies by the reciprocal of a constant, which is exact for a power of two."""
    if eqn.primitive.name != "div" or not is_float(eqn.outvars[0].aval):
        return False
    if isinstance(divisor := eqn.invars[1], Literal):
        return np.frexp(divisor.val)[0] != 0.5
    return not is_wide(divisor.aval)


def where(eqn):
    frames = eqn.source_info.traceback.frames if eqn.source_info.traceback else []
    ours = (x for x in frames if "/lowering/ops/" in x.file_name.replace("\\", "/"))
    place = next((f" at {x.file_name.rpartition('/ops/')[2]}:{x.line_num}" for x in ours), "")
    return f"the {eqn.primitive.name}{place}"
