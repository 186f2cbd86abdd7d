"""Every op against values, gradients and refusals from Caffe2; see cases/README.md."""

import dialects
import numpy as np
import pytest
from case_format import array, cases_of
from helpers import over

import opcompiler as oc
from opcompiler.ir.dtypes import fits
from opcompiler.lowering.core.registry import registered
from opcompiler.lowering.ops.dialects import CAFFE2

CASES = cases_of("caffe2")
VALID = [case for case in CASES if not case.get("error")]
REFUSED = [case for case in CASES if case.get("error")]
ONE_PER_OP = {case["ops"][0]["type"]: case for case in VALID if len(case["ops"]) == 1}
WORK_ON_SIZES = """
    Add AveragePool BatchMatMul ChannelShuffle Concat Conv ConvTranspose FC Flatten Gather
    InstanceNorm LengthsSum MaxPool OneHot PadImage Reshape ResizeNearest Slice SortedSegmentSum
    SpatialBN Split Squeeze Tile TopK
    BBoxTransform BoxWithNMSLimit CollectAndDistributeFpnRpnProposals GenerateProposals RoIAlign
    """.split()  # noqa: SIM905
NEEDS_A_GPU_IN_CAFFE2 = ["CopyCPUToGPU", "CopyGPUToCPU"]

SHAPE = [200, 25, 2, 2]
UNIFORM, NORMAL = 1.8, 3.0  # The kurtosis of each.
RANDOM_FILLS = {
    # Arguments, then the mean, variance and kurtosis that follow from Caffe2's definitions.
    "UniformFill": ({"min": 1.0, "max": 4.0}, 2.5, 9 / 12, UNIFORM),
    "UniformIntFill": ({"min": -1, "max": 1}, 0, 2 / 3, 1.5),
    "GaussianFill": ({"mean": -1.0, "std": 0.5}, -1, 0.25, NORMAL),
    "XavierFill": ({}, 0, 1 / 100, UNIFORM),
    "MSRAFill": ({}, 0, 2 / 800, NORMAL),
}


def run(op_type, *inputs, outputs=1, **args):
    net = oc.caffe2.Net()
    feed = {f"x{index}": x for index, x in enumerate(inputs)}
    names = [f"y{index}" for index in range(outputs)]
    getattr(net, op_type)(list(feed), names, **args)
    return oc.Executor().run(net.program, feed=feed, fetch_list=names)


@over(VALID)
def test_values_and_gradients(case):
    dialects.run(case)


@over(REFUSED)
def test_refusals(case):
    def build_and_run():
        program, feed, _ = dialects.build(case)
        oc.Executor().run(program, feed=feed, fetch_list=case["ops"][-1]["outputs"][:1])

    culprit = "missing" if "undefined-blob" in case["id"] else f"caffe2.{case['ops'][-1]['type']}"
    with pytest.raises(oc.Error, match=culprit) as caught:
        build_and_run()
    assert not isinstance(caught.value, oc.UnsupportedOpError)
    assert caught.value.__cause__ is None, "the op should say what is wrong, not leave it to JAX"


@over([ONE_PER_OP[name] for name in WORK_ON_SIZES])
def test_types_inferred_from_free_sizes_are_the_actual_ones(case):
    net, (op,) = oc.caffe2.Net("case"), case["ops"]
    with oc.program_guard(net.program):
        for name, value in case["feeds"].items():
            oc.data(name, [None] * len(value["shape"]), value["dtype"])
    getattr(net, op["type"])(op["inputs"], op["outputs"], **op["args"])
    for name, value in case["expect"].items():
        variable = net.var(name)
        assert fits(tuple(value["shape"]), variable.shape)
        assert variable.shape is None or variable.dtype == value["dtype"]


@pytest.mark.parametrize("op_type", RANDOM_FILLS)
def test_random_fills(op_type):
    args, mean, variance, kurtosis = RANDOM_FILLS[op_type]
    (y,) = run(op_type, shape=SHAPE, **args)
    assert (list(y.shape), y.dtype) == (SHAPE, "int32" if "Int" in op_type else "float32")
    standard = (y - mean) / variance**0.5
    assert standard.mean() == pytest.approx(0, abs=0.05)
    assert standard.var() == pytest.approx(1, abs=0.07)
    assert (standard**4).mean() / standard.var() ** 2 == pytest.approx(kurtosis, rel=0.1)


def test_uniform_bounds_as_inputs():
    (y,) = run("UniformIntFill", np.array([500]), np.int32(3), np.int32(5), input_as_shape=1)
    assert (y.shape, set(y)) == ((500,), {3, 4, 5})


def test_dropout_in_training():
    y, mask = run("Dropout", np.full(20000, 3, "float32"), outputs=2, ratio=0.25, is_test=0)
    assert mask.mean() == pytest.approx(0.75, abs=0.02)
    np.testing.assert_allclose(y, mask * 4, rtol=1e-6)


@pytest.mark.parametrize("op_type", NEEDS_A_GPU_IN_CAFFE2)
def test_a_copy_between_devices_keeps_the_value(op_type):
    assert run(op_type, np.arange(3))[0].tolist() == [0, 1, 2]


IMAGE = np.ones((1, 1, 2, 2), "float32")


@pytest.mark.parametrize(
    ("op_type", "inputs", "args", "message"),
    [
        ("Conv", [IMAGE, IMAGE], {"kernel": 2, "pad_t": 1}, "give all of pad_t, pad_l"),
        ("ConvTranspose", [IMAGE, IMAGE], {"kernel": 2, "adj": 1}, "adj is 1, expected 0 to 0"),
        ("MaxPool", [IMAGE], {"kernel": 3, "legacy_pad": 1}, "a window of 3 does not fit in 2"),
        ("Div", [np.ones(2, "int32"), np.zeros(2, "int32")], {}, "division by zero"),
        ("Cast", [IMAGE], {"to": 4}, "the data type 4 is not supported"),
        ("ConstantFill", [], {"value": 1.5, "dtype": 2}, "value must be whole for int32"),
        ("RoIAlign", [IMAGE, np.float32([[1, 0, 0, 1, 1]])], {}, "RoIs holds the index 1"),
        ("RoIAlign", [IMAGE, np.float32([[2, 0, 1, 1]])], {"aligned": 1}, "a negative size"),
        ("BBoxTransform", [IMAGE] * 3, {"rotated": 1}, "rotated boxes are not implemented"),
    ],
)
def test_what_caffe2_ignores_or_gets_wrong_is_refused(op_type, inputs, args, message):
    with pytest.raises(oc.Error, match=message):
        run(op_type, *inputs, **args)


def test_every_op_has_a_case():
    ours = {k for k, op in registered().items() if op.dialect is CAFFE2}
    tested = {op["type"] for case in VALID for op in case["ops"]}
    tested |= {*RANDOM_FILLS, *NEEDS_A_GPU_IN_CAFFE2}
    assert ours == {f"caffe2.{name}" for name in tested}


def test_many_rois_are_pooled_as_each_would_be():
    """On a CPU they go in blocks, of which the last overlaps the one before it."""
    (case,) = (x for x in VALID if x["id"] == "RoIAlign/aligned")
    (x, rois), want = map(array, case["feeds"].values()), array(case["expect"]["y0"])
    picks = np.sort(np.arange(53) % len(rois))
    (got,) = run("RoIAlign", x, rois[picks], **case["ops"][0]["args"])
    np.testing.assert_allclose(got, want[picks], 1e-4, 1e-5)
