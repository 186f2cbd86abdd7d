"""Any optax transformation as an optimizer. The leaves of its state are variables in the scope."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from opcompiler.building import arguments
from opcompiler.building.variable import Names, Variable
from opcompiler.ir.errors import InvalidTypeError
from opcompiler.lowering.core.call import first_line
from opcompiler.lowering.core.handles import hold
from opcompiler.lowering.core.precision import wide_types
from opcompiler.lowering.runtime.boundary import entry_point
from opcompiler.optimizer.base import Optimizer, Update
from opcompiler.optimizer.clipping import Clip
from opcompiler.optimizer.state import new_state


class Optax(Optimizer):
    """Trains with an optax transformation, which sees a dict from parameters' names to arrays.

    One that takes the loss, as `optax.polyak_sgd` does, is given it as `value`.
    """

    def __init__(
        self, transformation: Any, *, parameters: Names | None = None, grad_clip: Clip | None = None
    ) -> None:
        super().__init__(parameters, grad_clip)
        if not all(callable(getattr(transformation, x, None)) for x in ("init", "update")):
            message = f"transformation is {transformation!r}, expected one like optax.adam(0.001)"
            arguments.refuse(message, InvalidTypeError)
        self._transformation = transformation

    def _update(self, loss: Variable, updates: Sequence[Update]) -> None:
        import optax  # Here, since it takes a tenth of the package's time to import.

        transformation = optax.with_extra_args_support(self._transformation)
        multiples = {x.parameter.name: x.parameter.learning_rate for x in updates}
        values = {x.parameter.name: x.value for x in updates}
        types = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in values.items()}
        try:
            leaves = entry_point(jax.eval_shape)(lambda x: _stored(transformation.init(x)), types)
        except Exception as error:
            arguments.refuse(f"transformation cannot start: {first_line(error)}")
        state = [new_state("optax_state", leaf.shape, leaf.dtype) for leaf in leaves]
        started = new_state("optax_started", [], "bool")
        inputs = loss, started, state, values, {x.parameter.name: x.gradient for x in updates}
        variables, structure = jax.tree.flatten(inputs)

        def step(*arrays: Array) -> list[Array]:
            loss, started, state, values, grads = jax.tree.unflatten(structure, arrays)
            # State can hold the weights, which may be set after startup. So it starts on first use.
            initial = transformation.init(values)
            state = [jnp.where(started, *x) for x in zip(state, _stored(initial), strict=True)]
            # In 64-bit mode, optax would take powers of its Python floats in float64.
            with wide_types(any(x.dtype.itemsize > 4 for x in arrays)):
                changes, following = transformation.update(
                    grads, _restored(state, initial), values, value=loss.reshape(())
                )
            changes = {k: x if multiples[k] == 1 else x * multiples[k] for k, x in changes.items()}
            state = [x.astype(old.dtype) for x, old in zip(_stored(following), state, strict=True)]
            return jax.tree.leaves((jnp.array(True), state, optax.apply_updates(values, changes)))

        outputs = {"Out": jax.tree.leaves((started, state, values))}
        loss.block.append_op(
            "oc.python_function", {"X": variables}, outputs, {"handle": hold(step)}
        )


def _is_key(x: Array) -> bool:
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def _stored(state: Any) -> list[Array]:
    """The leaves of a state in dtypes that a scope holds: random keys become int32."""
    arrays = map(jnp.asarray, jax.tree.leaves(state))
    leaves = [jax.random.key_data(x) if _is_key(x) else x for x in arrays]
    return [lax.bitcast_convert_type(x, jnp.int32) if x.dtype == "uint32" else x for x in leaves]


def _restored(stored: Sequence[Array], like: Any) -> Any:
    def leaf(x: Array, model: Array) -> Array:
        if not _is_key(model):
            return x.view(model.dtype)
        data, kind = x.view(jnp.uint32), jax.random.key_impl(model)
        key: Array = jax.random.wrap_key_data(data, impl=kind)
        return key

    models, structure = jax.tree.flatten(like)
    return jax.tree.unflatten(structure, map(leaf, stored, map(jnp.asarray, models)))
