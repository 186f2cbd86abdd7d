"""Paddle 3's `.json` programs. record/make_pir.py and export_networks.py made the files."""

import json
import random

import numpy as np
import pytest
from compare_networks import SUFFIXES, cases
from paths import DATA

import opcompiler as oc
from opcompiler.formats.paddle import pir
from opcompiler.formats.paddle.pir.table import TABLE
from opcompiler.lowering.core.registry import registered
from opcompiler.models.audit import audit

TINY = DATA / "both_ways/tiny-3"


def assert_same(results, expected):
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, want, 1e-5, 1e-6, strict=True)


def ops_of(document):
    return document["program"]["regions"][0]["blocks"][0]["ops"]


def first(document, kind):
    return next(op for op in ops_of(document) if op["#"] == kind)


@pytest.fixture
def edited(tmp_path):
    """Writes a saved program again, as a function has changed it."""

    def write(change, name="attributes"):
        document = json.loads((DATA / f"pir/{name}.json").read_text())
        change(document)
        (tmp_path / "m.json").write_text(json.dumps(document))
        return tmp_path / "m.json"

    return write


def test_one_network_saved_both_ways_gives_paddles_result():
    models = [oc.load(DATA / f"both_ways/tiny-{k}{suffix}") for k, suffix in SUFFIXES.items()]
    for feed, expected in cases(TINY):
        for model in models:
            assert_same(model.run(feed), expected)


@pytest.mark.parametrize("name", ["attributes", "closeness", "lists", "recurrent", "signals"])
def test_saved_functions(name):
    model = oc.load(DATA / f"pir/{name}.json")
    assert model.feed_names == ["x", "n"]
    for feed, expected in cases(DATA / "pir" / name):
        assert_same(model.run(feed), expected)


def test_an_audit_names_an_op_whose_attributes_are_tensors(edited):
    def change(document):
        first(document, "1.unpool")["A"].append({"N": "odd", "AT": {"#": "0.a_i32", "D": 1}})

    result = audit(edited(change, "signals"))
    assert [(x.op, x.cause) for x in result.refused] == [("unpool", "unknown attribute 'odd'")]
    assert "oc.tensor_attributes" not in result.ops


def test_constants_become_attributes():
    block = pir.read_program(DATA / "pir/attributes.json").program.global_block()
    (op,) = (op for op in block.ops if op.type == "reduce_max")
    assert (dict(op.inputs), op.attr("dim")) == ({"X": ("x",)}, [0, 2])
    assert not any(name.startswith("full_int_array") for name in block.vars)


def test_any_variable_can_be_fed_or_fetched():
    model, ((feed, _), _) = oc.load(TINY), cases(TINY)
    assert model.fetch_names == ["fetch_name_0", "fetch_name_1"]
    before = np.linspace(-1, 1, 16, dtype="float32").reshape(1, 4, 2, 2)
    (after,) = model.run({"batch_norm_0.tmp_0": before}, ["relu_0.tmp_0"])
    np.testing.assert_array_equal(after, np.maximum(before, 0))
    assert model.run(feed, ["conv2d_0.tmp_0"])[0].shape == (1, 4, 3, 3)


def test_running_statistics_are_state_and_not_parameters():
    model = oc.load(TINY)
    learnt = {variable.name for variable in model.program.all_parameters()}
    assert {name[-3:] for name in set(model.scope) - learnt} == {"w_1", "w_2"}


def test_a_loaded_program_can_be_saved_as_ours(tmp_path):
    oc.save(oc.load(DATA / "pir/attributes.json"), tmp_path / "m.oc")
    feed, expected = cases(DATA / "pir/attributes")[1]
    assert_same(oc.load(tmp_path / "m.oc").run(feed), expected)


def test_a_training_program_gives_its_forward_part():
    model, ((feed, expected),) = oc.load(DATA / "pir/training.json"), cases(DATA / "pir/training")
    assert (model.feed_names, model.fetch_names) == (["x", "label"], ["mean_0.tmp_0"])
    block = model.program.global_block()
    assert block.var("frozen").stop_gradient
    with oc.program_guard(model.program):
        (gradient,) = oc.gradients(block.var("mean_0.tmp_0"), [block.var("w")])
    for _ in range(2):  # Paddle's optimizer is left out, so the weights stay.
        assert_same(model.run(feed, [*model.fetch_names, gradient]), expected)


def test_missing_ops_load_and_are_listed_together(edited):
    def rename(document):
        first(document, "1.triu")["#"] = "1.upper"
        first(document, "1.leaky_relu")["#"] = "3.leaky"

    model, (feed, expected) = oc.load(edited(rename)), cases(DATA / "pir/attributes")[0]
    with pytest.raises(oc.UnsupportedOpError) as caught:
        model.run(feed)
    assert caught.value.ops == ("pd_op.upper", "custom_op.leaky")
    assert_same(model.run(feed, model.fetch_names[2:3]), expected[2:3])


@pytest.mark.parametrize(("value", "is_refused"), [(0.0, False), (2.0, True)])
def test_an_attribute_value_that_we_lack_is_refused_by_name(edited, value, is_refused):
    def change(document):
        op = first(document, "1.leaky_relu")
        op["#"], op["A"] = "1.thresholded_relu", [{"N": "value", "AT": {"#": "a_f32", "D": value}}]

    model, x = oc.load(edited(change)), np.full((1, 3, 4), 0.5, "float32")
    if is_refused:
        with pytest.raises(oc.Error, match="thresholded_relu: unknown attribute 'value'"):
            model.run({"x": x}, model.fetch_names[-1:])
    else:
        assert not model.run({"x": x}, model.fetch_names[-1:])[0].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x["base_code"].update(magic="other"), "not a program of Paddle"),
        (lambda x: x["program"].update(regions=[]), "one region"),
        (lambda x: first(x, "1.triu").pop("O"), "expected the list 'O'"),
        (lambda x: first(x, "1.triu").update(I=[{"%": 999}]), "triu reads value 999"),
        (lambda x: first(x, "1.triu")["I"].append({"%": 1}), "triu has 2 operands"),
        (lambda x: first(x, "1.data").update(A=[]), "data has no name"),
    ],
)
def test_a_damaged_program_is_refused(edited, change, message):
    with pytest.raises(oc.Error, match=f"m.json: .*{message}"):
        oc.load(edited(change))


def test_a_truncated_program_is_refused(tmp_path):
    (tmp_path / "m.json").write_bytes((DATA / "pir/lists.json").read_bytes()[:5000])
    with pytest.raises(oc.Error, match="damaged or truncated"):
        oc.load(tmp_path / "m.json")


def test_no_damage_gets_past_the_reader_as_another_exception(edited):
    rng, refused = random.Random(0), 0

    def damage(document):
        places = [(document, "program")]
        for holder, key in places:
            if isinstance(part := holder[key], dict | list):
                places += [
                    (part, k) for k in (part if isinstance(part, dict) else range(len(part)))
                ]
        holder, key = rng.choice(places)
        holder[key] = rng.choice([None, [], {}, "", "1.while", -1, 0, 3, 1.5, 10**400, [[]]])

    for _ in range(100):
        try:
            pir.read_program(edited(damage, "lists"))
        except oc.Error:
            refused += 1
    assert refused > 30


def test_the_table_names_only_what_our_ops_have():
    lacking = set()
    for name, entry in TABLE.items():
        op = registered()[entry.type]
        named = {part for operand in entry.operands for part in operand} | {*entry.results}
        known = {*(spec.slot for spec in op.inputs), *op.outputs, *op.attrs, *op.ignores}
        lacking |= {(name, x) for x in named.union(entry.added) - known if x and x[0] != "-"}
    assert lacking == {("pd_op.histogram", "Weight")}  # So a weight is refused by that name.
