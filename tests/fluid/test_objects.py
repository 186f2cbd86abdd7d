"""What scripts for Paddle 1 do with fetched values, programs and helpers."""

import importlib
import inspect

import numpy as np
import pytest

import opcompiler as oc
from opcompiler import fluid
from opcompiler.fluid import scalars

L = fluid.layers


def test_a_fetched_loss_can_keep_its_axis_and_still_be_a_number(monkeypatch):
    monkeypatch.setattr(np, "array", np.array)  # So that it is restored.
    scalars.keep_shapes()
    x = fluid.data("x", [None, 2])
    fetches = fluid.Executor().run(
        feed={"x": np.float32([[1, 4]])}, fetch_list=[L.mean(x), x[:, 0]]
    )
    loss, copy = fetches[0], np.array(fetches[0])
    assert np.mean(np.array(fetches), axis=1).tolist() == [2.5, 1]
    assert (loss.shape, copy[0], list(copy * copy)) == ((1,), 2.5, [6.25])
    assert float(loss) == float(copy) == float(np.array([loss])) == float((copy + loss) / 2) == 2.5
    assert (f"{copy:.2f}", int(copy), str(copy)) == ("2.50", 2, "[2.5]")
    assert type(np.array([2.5])) is type(np.array(fetches)) is type(loss * [1, 2]) is np.ndarray


def test_a_helper_has_a_bias_attr_unless_it_was_given_false():
    assert isinstance(fluid.LayerHelper("layer").bias_attr, fluid.ParamAttr)
    assert fluid.LayerHelper("layer", bias_attr=False).bias_attr is False
    assert [x.name for x in fluid.LayerHelper("layer", param_attr=["a", "b"]).param_attr] == [
        "a",
        "b",
    ]


def test_a_variable_knows_its_op():
    x = fluid.data("x", [None, 2])
    op = L.leaky_relu(x, 0.5).op
    assert (x.op, op.type, op.input_names, op.output_names) == (None, "leaky_relu", ["X"], ["Out"])
    assert (op.has_attr("alpha"), op.has_attr("beta"), op.all_attrs()["alpha"]) == (
        True,
        False,
        0.5,
    )


def test_a_block_makes_a_parameter_that_its_own_program_initializes():
    program, value = fluid.Program(), np.float32([[1, 2, 3]])
    first = fluid.initializer.NumpyArrayInitializer(value)
    program.global_block().create_parameter(
        name="w", shape=[1, 3], dtype="float32", initializer=first
    )
    fluid.Executor().run(program)
    stored = fluid.global_scope().find_var("w").get_tensor()
    assert [x.name for x in program.all_parameters()] == ["w"]
    assert (stored.shape(), stored._get_dims(), np.array(stored).tolist()) == (
        [1, 3],
        [1, 3],
        [[1, 2, 3]],
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x, ids: L.clamp(x), "needs min or max"),
        (lambda x, ids: L.hsigmoid(x, ids, 4, is_custom=True), "path_table"),
        (lambda x, ids: L.nce(x, ids, 4, sampler="custom_dist", custom_dist=[1]), "each of 4"),
        (lambda x, ids: L.sampled_softmax_with_cross_entropy(x, ids, 1, 2), "num_true"),
    ],
)
def test_bad_arguments_are_refused(call, cause):
    with pytest.raises(oc.Error, match=cause):
        call(fluid.data("x", [None, 2]), fluid.data("ids", [None, 1], "int64"))


def test_a_script_writes_a_programs_file_itself(tmp_path):
    y = L.scale(fluid.data("x", [None, 2]), 3.0)
    desc = fluid.default_main_program().clone().desc
    desc.flush()
    desc._set_version()
    fluid.core.save_op_compatible_info(desc)
    (tmp_path / "model.pdmodel").write_bytes(desc.serialize_to_string())
    program = oc.load(tmp_path / "model.pdmodel").program
    assert fluid.Executor().run(program, {"x": np.float32([[1, 2]])}, y.name)[0].tolist() == [
        [3, 6]
    ]
    with pytest.raises(oc.Error, match="desc"):
        fluid.core.save_op_compatible_info(program)


def test_a_layer_is_found_again_by_its_module_and_name():
    for layer in filter(inspect.isfunction, (getattr(L, name) for name in L.__all__)):
        assert layer.__module__ == L.__name__
    for layer in L.roi_align, L.generate_mask_labels, L.multi_box_head:
        assert getattr(importlib.import_module(layer.__module__), layer.__name__) is layer


def test_mask_targets_have_columns_for_each_class():
    def ragged(name, shape, dtype="int32", levels=1):
        return fluid.data(name, [None, shape], dtype, levels)

    truth = ragged("classes", 1), ragged("crowd", 1), ragged("polygons", 2, "float32", 3)
    regions = ragged("rois", 4, "float32"), ragged("labels", 1)
    results = L.generate_mask_labels(fluid.data("info", [None, 3]), *truth, *regions, 3, 14)
    assert [x.shape for x in results] == [(-1, 4), (-1, 1), (-1, 3 * 14 * 14)]
    assert [str(x.dtype) for x in results] == ["float32", "int32", "int32"]
