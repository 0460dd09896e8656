"""Deferred annotations, and scripts that run in another interpreter than the orchestrator's."""

import ast
import subprocess
from pathlib import Path

import pytest
import uv
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.provenance.code_snapshot import fingerprint_source
from orchestrator.provenance.parsing import parse_source
from tests.support import MINIMAL_TASK

PYTHON_315_SCRIPT = """\
lazy import helper
lazy from orchestrator import log
values = [*row for row in [[helper.LOSS]]]  # both forms are new in 3.15
log(loss=values[0])
"""


def create_environment(version, directory):
    """Return the interpreter of an empty environment. uv downloads `version` if this machine lacks it."""
    subprocess.run([uv.find_uv_bin(), "venv", "--quiet", "--python", version, directory], check=True)
    return Path(directory, "bin", "python")


def test_annotations_may_name_types_imported_under_type_checking(project, run_study):
    (project.path / "typed.py").write_text(
        "from typing import TYPE_CHECKING\n"
        "if TYPE_CHECKING:\n"
        "    import missing\n"
        "    from orchestrator import Context\n"
        + MINIMAL_TASK.replace("config, context):", "config: missing.Config, context: Context):")
        + "    @staticmethod\n"
        "    def validate(config: missing.Config) -> Context | None:\n"
        "        assert not config, 'validate was called'\n"
    )
    project.write_study(task="typed.py:Plain", final={"seeds": 1})
    run_study()
    assert "validate was called" in run_study("--set", "config.x=1", exit_status=2).stderr


def test_python_315_script_is_run_and_fingerprinted(project, run_study, tmp_path):
    python = create_environment("3.15", tmp_path / "environment")
    script, helper = project.path / "train.py", project.path / "helper.py"
    script.write_text(PYTHON_315_SCRIPT)
    helper.write_text("LOSS = 3")
    project.write_study(task={"command": f"{python} train.py"}, final={"seeds": 1})
    run_study()
    assert project.read_rows("trials")[0]["objective"] == "3.0"

    script.write_text(PYTHON_315_SCRIPT.replace("both forms", "these"))
    run_study()
    script.write_text(PYTHON_315_SCRIPT.replace("[0]", "[-1]"))
    helper.write_text("LOSS = 4")
    error = run_study(exit_status=2).stderr
    assert "train.py has changed" in error and "helper.py has changed" in error


def test_unparsable_source_yields_imports():
    source = "lazy from . import (a,\n b)\ndef f():\n    yield from g\n    lazy import c.d as e; import h\n"
    imports = [ast.unparse(node) for node in parse_source(source).body[:-1]]
    assert imports == ["from . import a, b", "import c.d as e", "import h"]


@given(st.text("ab ()'\"\n\t#\\:=1", max_size=30))
def test_fingerprint_of_unparsable_source_depends_on_code(suffix):
    assert fingerprint_source(f"lazy import a\n{suffix}") != fingerprint_source(f"lazy import b\n{suffix}")


@pytest.mark.parametrize(("package", "has_hint"), [("hydra", True), ("other", False)])
def test_hydra_13_failure_suggests_upgrade(project, run_study, package, has_hint):
    (directory := project.path / package / "_internal").mkdir(parents=True)
    (directory / "utils.py").write_text(
        "import argparse\nargparse.ArgumentParser().add_argument('--shell-completion', help=object())"
    )
    (project.path / "train.py").write_text(f"import runpy\nrunpy.run_path('{package}/_internal/utils.py')")
    project.write_study(task={"command": "python train.py"}, final={"seeds": 1})
    run_study(exit_status=1)
    assert ("install 'hydra-core>=1.4.0rc3'" in project.read_rows("trials")[0]["error"]) == has_hint
