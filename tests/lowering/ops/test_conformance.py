"""Every op against values, gradients and refusals from Paddle; see cases/README.md."""

import jax
import numpy as np
import pytest
from case_format import array, cases_of, compare, fed, first_output, lengths_of
from dialects import build, run
from helpers import over

import opcompiler as oc
from opcompiler.ir.dtypes import fits
from opcompiler.lowering.core.registry import registered
from opcompiler.lowering.ops.dialects import PADDLE

CASES = cases_of("paddle")
VALID = [case for case in CASES if not case.get("error")]
REFUSED = [case for case in CASES if case.get("error")]
ONE_PER_OP = list({case["ops"][-1]["type"]: case for case in reversed(VALID)}.values())
WINDOWED = [case for case in VALID if "conv2d" in case["ops"][0]["type"]]
RAGGED = [case for case in VALID if any("lengths" in x for x in case["feeds"].values())]
WITH_A_KERNEL = {"correlation", "farthest_point_sampling", "histogram"}
READS_A_SIZE_FROM_DATA = {
    *["segment_pool", "masked_select", "unique", "unique_with_counts", "where_index"],
    *["linspace", "range", "pd_op.arange"],
    *["nms", "matrix_nms", "multiclass_nms", "multiclass_nms2", "multiclass_nms3"],
    *["generate_proposals", "generate_proposals_v2"],
    *["collect_fpn_proposals", "distribute_fpn_proposals", "viterbi_decode"],
    *["mine_hard_examples", "retinanet_detection_output"],
    *["sequence_pad", "sequence_slice", "sequence_unpad", "sequence_erase", "ctc_align"],
}
UNCUT = [case for case in ONE_PER_OP if case["ops"][-1]["type"] not in READS_A_SIZE_FROM_DATA]


@over(VALID)
def test_values_and_gradients(case):
    program, results = run(case)
    assert_inferred(program, case, free=False)
    for got, want in zip(results, case["expect"].values(), strict=False):
        assert lengths_of(got) == want.get("lengths", lengths_of(got))


@over([case for case in VALID if case["ops"][0]["type"] in WITH_A_KERNEL])
def test_hand_written_kernels(case, with_kernels):
    run(case, with_kernels)


@over(WINDOWED + RAGGED[::2])
def test_the_plain_lowering_agrees_too(case):
    run(case, oc.Executor(tuned=False))


@over(VALID)
def test_types_are_inferred_from_free_sizes_too(case):
    assert_inferred(build(case, free=True).program, case, free=True)


def assert_inferred(program, case, free):
    rank_hangs_on_a_size = free and case["ops"][0]["type"] == "squeeze2"
    for name, value in case["expect"].items():
        variable, want = program.global_block().var(name), array(value)
        assert rank_hangs_on_a_size or fits(want.shape, variable.shape)
        if variable.shape is not None or not (free or "AxisTensor" in case["ops"][0]["inputs"]):
            assert variable.dtype == want.dtype


@pytest.mark.parametrize("free", [False, True], ids=["fixed", "free"])
@over(REFUSED)
def test_refusals(case, free):
    def build_and_run():
        program, feed, _ = build(case, free)
        oc.Executor().run(program, feed, [first_output(case)])

    with pytest.raises(oc.Error, match=case["ops"][-1]["type"]) as caught:
        build_and_run()
    assert not isinstance(caught.value, oc.UnsupportedOpError)
    assert caught.value.__cause__ is None, "the op should say what is wrong, not leave it to JAX"


@over([case for case in UNCUT if case not in RAGGED])
def test_export_for_gpus_and_tpus(case, tmp_path):
    program, _, expected = build(case)
    compiled = oc.compile(program, list(expected))
    compiled.export(tmp_path / "f", platforms=["cuda", "tpu"])
    exported = jax.export.deserialize(bytearray((tmp_path / "f").read_bytes()))
    types = [(x.dtype, x.shape) for x in exported.out_avals]
    assert types == [(x.dtype, x.shape) for x in expected.values()]


@over(ONE_PER_OP[::6])
def test_eagerly(case):
    oc.disable_static()
    tensors = {k: oc.to_tensor(fed(x, oc.create_lod_tensor)) for k, x in case["feeds"].items()}
    helper = oc.LayerHelper("case")
    for op in case["ops"]:
        inputs = {slot: [tensors[name] for name in names] for slot, names in op["inputs"].items()}
        outputs = {
            slot: [tensors.setdefault(name, helper.create_variable()) for name in names]
            for slot, names in op["outputs"].items()
        }
        helper.append_op(op["type"], inputs, outputs, op["attrs"])
    oc.enable_static()
    for name, value in case["expect"].items():
        compare(name, np.array(tensors[name]), array(value), case)


def test_every_op_has_a_case():
    ours = {k for k, op in registered().items() if op.dialect is PADDLE}
    by_distribution = {"uniform_random", "gaussian_random", "truncated_gaussian_random"}
    in_saved_programs = {
        *["create_array", "write_to_array", "read_from_array", "lod_array_length"],
        *["tensor_array_to_tensor", "slice_array", "pd_op.array_pop"],
    }
    in_decoders = {"beam_search", "beam_search_decode"}  # See fluid/test_recurrence.py.
    without = ours - {op["type"] for case in VALID for op in case["ops"]}
    assert without == by_distribution | in_saved_programs | in_decoders
