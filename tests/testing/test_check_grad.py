import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import apply, floats, noise, start, variable

import opcompiler as oc
from opcompiler import layers
from opcompiler.lowering.runtime.runner import Runner
from opcompiler.testing import check_grad

pytestmark = pytest.mark.usefixtures("own_registry")


def square_with(tangent):
    """Registers x * x with the given rule, and returns it as a layer."""
    function = jax.custom_jvp(lambda x: x * x)
    function.defjvp(lambda x, t: (function(*x), tangent(*x) * t[0]))
    oc.register_op("suspect", inputs=["X"], outputs=["Out"])(lambda x: function(x))
    return lambda x: apply("suspect", {"X": x})


def failure(loss, feed, **options):
    with pytest.raises(AssertionError) as caught:
        check_grad(loss, feed, **options)
    return str(caught.value)


@pytest.mark.parametrize("reduce", [lambda x: x, layers.reduce_sum], ids=["each", "summed"])
def test_a_softmax_passes_to_second_order(reduce):
    report = check_grad(
        reduce(layers.softmax(variable("x", [None, 4]))), {"x": noise(3, 4)}, order=2
    )
    assert (report.checked, report.notes) == (["x"], [])


def test_one_percent_off_names_the_input_the_element_and_the_op():
    suspect = square_with(lambda x: 2.02 * x)
    loss = layers.reduce_sum(layers.tanh(suspect(variable("x", [3]) * 0.1)))
    message = failure(loss, {"x": floats(1, 5, 2)})
    assert message.startswith("the gradient of x is wrong: at element [1] it is 0.09494")
    assert "(1.00% off)" in message
    assert "the gradient of suspect (writing" in message
    assert "test_check_grad.py" in message
    assert "tanh" not in message


def test_parameters_are_checked_and_state_is_left_alone():
    suspect = square_with(lambda x: 2.02 * x)
    weight = layers.create_parameter([3], "float32", "w")
    loss = layers.mean(suspect(weight) * oc.data("x", [3]))
    oc.optimizer.Adam().minimize(loss)
    start()
    before = {name: np.array(x) for name, x in oc.global_scope().items()}
    assert "the gradient of w is wrong" in failure(loss, {"x": noise(3)})
    np.testing.assert_equal({name: np.array(x) for name, x in oc.global_scope().items()}, before)


def test_data_is_checked_when_nothing_else_takes_a_gradient():
    loss = layers.mean(square_with(lambda x: 2.02 * x)(oc.data("x", [3])))
    assert "the gradient of x is wrong" in failure(loss, {"x": noise(3)})


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_size_of_the_loss_hides_nothing(scale):
    x = variable("x", [3])
    feed, offset = {"x": noise(3)}, 1e4 * scale
    assert not check_grad(layers.mean(x * x) * scale + offset, feed).notes
    assert "suspect" in failure(
        layers.mean(square_with(lambda x: 2.02 * x)(x)) * scale + offset, feed
    )


def test_float32_programs_are_checked_in_float64():
    x = variable("x", [2, 3])
    narrow = (x.astype("float16") * layers.fill_constant([], "float16", 3)).astype("float32")
    loss = oc.losses.mean_squared_error(noise(2, 3, seed=1), narrow)
    assert not check_grad(loss, {"x": noise(2, 3)}, rtol=1e-8).notes


def test_an_op_that_rounds_to_float32_inside_is_no_fault():
    oc.register_op("coarse", inputs=["X"], outputs=["Out"])(lambda x: jnp.tanh(x.astype("float32")))
    loss = layers.reduce_sum(apply("coarse", {"X": variable("x", [20])}))
    assert check_grad(loss, {"x": 2 * noise(20)}).checked == ["x"]


def test_one_wrong_element_among_many_is_found_along_directions(monkeypatch):
    suspect = square_with(lambda x: 2 * x * jnp.where(x == 0.75, 1.01, 1))
    x = noise(200, 300)
    x[123, 45] = 0.75
    runs, fn = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda *given: runs.append(1) or fn(*given))
    assert "at element [123, 45]" in failure(layers.mean(suspect(variable("x", x.shape))), {"x": x})
    assert len(runs) < 200


def test_only_the_second_order_finds_a_frozen_slope():
    loss = layers.mean(square_with(lambda x: 2 * jax.lax.stop_gradient(x))(variable("x", [3])))
    assert not check_grad(loss, {"x": noise(3)}).notes
    assert "the gradient of order 2 of suspect" in failure(loss, {"x": noise(3)}, order=2)


@pytest.mark.parametrize("size", [3, 3000])
def test_a_kink_is_a_note_and_hides_no_fault(size):
    x = variable("x", [size])
    feed = {"x": np.resize(floats(0, 1, -1), size)}
    report = check_grad(layers.reduce_sum(layers.relu(x)), feed, order=2)
    assert any(note.startswith("relu (") and "kink" in note for note in report.notes)
    message = failure(layers.reduce_sum(square_with(lambda x: 2.02 * x)(layers.relu(x))), feed)
    assert "gradient of suspect" in message
    assert "gradient of relu" not in message


def test_ties_and_nearby_poles():
    x = variable("x", [3])
    assert "reduce_max" in str(check_grad(layers.reduce_max(x), {"x": floats(2, 2, 1)}))
    assert not check_grad(layers.mean(layers.log(x)), {"x": floats(1e-7, 1, 1e5)}).notes


def test_a_wild_gradient_at_a_kink_is_a_fault():
    oc.register_gradient("relu")(
        lambda op, grad: grad * (op.inputs[0] == 0).astype(grad.dtype) * 50
    )
    assert "gradient of relu" in failure(layers.relu(variable("x", [2])), {"x": floats(0, -1)})


def test_kinks_that_should_cancel_and_do_not():
    x = variable("x", [2])
    softplus = layers.relu(x) + layers.log(1 + layers.exp(-abs(x)))
    message = failure(layers.reduce_sum(softplus), {"x": floats(0, 1)})
    assert "at element [0] it is 0, and finite differences give 0.5" in message
    assert "kinks do not add up: relu" in message


def test_stop_gradient_is_a_note_and_hides_no_fault():
    x = variable("x", [3])
    held = layers.exp(x)
    held.stop_gradient = True
    report = check_grad(layers.mean(held * x), {"x": noise(3)}, order=2)
    assert report.notes == [f"{held.name} has stop_gradient set, and was held constant"]
    assert "suspect" in failure(
        layers.mean(held * square_with(lambda x: 2.02 * x)(x)), {"x": noise(3)}
    )


def test_a_slot_without_a_gradient_is_a_note_unless_a_rule_forgot_it():
    p, y = variable("p", [1, 1]), variable("y", [1, 1])
    feed = {"p": floats([0.3]), "y": floats([0.9])}
    assert "stops the gradient of y" in str(check_grad(layers.log_loss(p, y), feed))
    oc.register_gradient("elementwise_mul")(
        lambda op, grad: [layers.matmul(grad, op.inputs[1]), None]
    )
    assert "for Y = y" in failure(p * y, feed)


def test_a_stop_gradient_inside_an_op_is_a_note_and_hides_no_fault():
    oc.register_op("half", inputs=["X"], outputs=["Out"])(lambda x: x * jax.lax.stop_gradient(x))
    half, feed = apply("half", {"X": variable("x", [2])}), {"x": noise(2)}
    (note,) = check_grad(half, feed).notes
    assert note.startswith("half (")
    assert "stop_gradient" in note
    assert "gradient of suspect" in failure(square_with(lambda x: 2.02 * x)(half), feed)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_cast_inside_an_op_is_no_fault_and_hides_none(dtype):
    def entropy(z):
        return -jax.nn.log_softmax(z.astype(dtype))[:, 0].mean()

    oc.register_op("entropy", inputs=["X"], outputs=["Out"])(entropy)
    loss = apply("entropy", {"X": variable("z", [None, 10])})
    for seed in range(2):
        assert check_grad(loss, {"z": 3 * noise(8, 10, seed=seed)}).checked == ["z"]
    rule = jax.custom_jvp(entropy)
    rule.defjvp(lambda x, t: (rule(*x), 1.05 * jax.jvp(entropy, x, t)[1]))
    oc.register_op("entropy", inputs=["X"], outputs=["Out"], replace=True)(lambda z: rule(z))
    assert "the gradient of entropy at test_check_grad.py:" in failure(loss, {"z": noise(8, 10)})


def test_a_ragged_feed():
    x = oc.data("x", [None, 2], lod_level=1)
    x.stop_gradient = False
    feed = {"x": oc.create_lod_tensor(noise(5, 2), [[2, 0, 3]])}
    pooled = oc.fluid.layers.sequence_pool(layers.tanh(x), "sum")
    assert not check_grad(layers.mean(layers.square(pooled)), feed).notes
    pooled = oc.fluid.layers.sequence_pool(square_with(lambda x: 2.02 * x)(x), "sum")
    message = failure(layers.mean(layers.square(pooled)), feed)
    assert "gradient of suspect" in message
    assert "sequence_pool" not in message


def test_a_nan_from_the_branch_not_taken():
    x = variable("x", [2])
    message = failure(layers.where(x > 0.5, layers.sqrt(x), x), {"x": floats(0, 4)})
    assert "at element [0] it is nan" in message
    assert "the gradient of sqrt" in message
    assert "from log" in failure(layers.mean(layers.log(x)), {"x": floats(-1, 4)})


def test_dropout_cuts_and_a_gradient_inside_the_loss():
    x = variable("x", [4, 2])
    pooled = layers.segment_sum(layers.tanh(layers.dropout(x, 0.5)), oc.data("ids", [4], "int64"))
    (slope,) = oc.gradients(pooled, x)
    feed = {"x": noise(4, 2), "ids": [0, 0, 1, 3]}
    assert not check_grad(layers.reduce_sum(slope * slope), feed).notes


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"order": 3}, "order is 3"), ({"wrt": "y"}, "wrt holds 'y'"), ({"rtol": -1}, "rtol is -1")],
)
def test_bad_arguments(options, cause):
    with pytest.raises(oc.Error, match=cause):
        check_grad(layers.mean(variable("x", [1])), {"x": [1]}, **options)


def test_a_check_with_nothing_to_check_is_refused():
    with pytest.raises(oc.Error, match="no floating-point input"):
        check_grad(oc.data("n", [1], "int32").astype("float32"), {"n": [1]})
