import subprocess
import sys

OTHERS = """
import sys

def test_a_project_that_does_not_use_it(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("opcompiler")
    assert not {"jax", "opcompiler"} & sys.modules.keys()
"""
OURS = """
import pytest

@pytest.mark.parametrize("width", [2, 3])
def test_names_do_not_collide(fresh_program, width):
    import opcompiler as oc

    assert fresh_program is oc.default_main_program()
    assert not list(oc.global_scope()) and not oc.default_startup_program().global_block().ops
    assert oc.layers.fc(oc.data("x", [None, width]), 1).shape[1] == 1
    assert fresh_program.all_parameters()[0].name == "fc_0.w_0"
    oc.global_scope()["left"] = 1.0
"""


def test_the_fixture_is_there_and_costs_others_nothing(tmp_path):
    (tmp_path / "test_a.py").write_text(OTHERS)
    (tmp_path / "test_b.py").write_text(OURS)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "3 passed" in done.stdout, done.stdout
