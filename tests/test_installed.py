"""The wheel, installed in a separate environment outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import uv

from tests.test_shipped import TINY_OPTIONS

ROOT = Path(__file__).parents[1]
SOURCE_DIRECTORIES = ["orchestrator", "models", "studies"]


@pytest.mark.ray
def test_wheel_runs_shipped_study_by_name_despite_local_models_module(tmp_path):
    source, environment, working_directory = (
        tmp_path / "source",
        tmp_path / "environment",
        tmp_path / "working_directory",
    )
    for name in SOURCE_DIRECTORIES:  # copied, since a build leaves artifacts that the next build includes
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    uv_command = [uv.find_uv_bin(), "--quiet"]
    subprocess.run([*uv_command, "build", "--python", sys.executable, "-o", tmp_path, source], check=True)
    venv.create(environment, symlinks=True)
    [wheel] = tmp_path.glob("*.whl")
    subprocess.run([*uv_command, "pip", "install", "--python", environment, "--no-deps", wheel], check=True)
    # Reuse this environment's dependencies. The .pth files inside an added directory are not processed.
    site_packages = next(environment.glob("lib/*/site-packages"))
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)
    working_directory.mkdir()
    (working_directory / "models.py").write_text("raise SystemExit('the local models.py was imported')")

    def run_program(program, *arguments):
        command = [environment / "bin" / program, *arguments]
        result = subprocess.run(command, cwd=working_directory, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    options = [
        "--no-dashboard",
        *TINY_OPTIONS,
        "--slots=1",  # each slot would import torch
        "--set=config.data.observed=16",
        "--set=config.data.predicted=4",
        "--set=config.data.test_scenes=2",
        "--set=vary.model.encoder=[mlp]",
        "--set=vary.model.decoder=[mlp]",
    ]
    assert "constant velocity" in run_program("python", "-m", "orchestrator", "run", "nri", *options)
    assert str(ROOT) not in next(working_directory.glob("runs/nri/state/code/*.json")).read_text()
    assert "<img" in (working_directory / "runs/nri/report.html").read_text()
    run_program("orchestrator", "new", "demo", "--script")
    assert "ok: " in run_program("orchestrator", "check", "demo/study.yaml", "--smoke")
    assert list(environment.glob("lib/*/site-packages/orchestrator/provenance/startup/sitecustomize.py"))
    installed = {path.name for path in environment.glob("lib/*/site-packages/orchestrator_studies/*.yaml")}
    assert installed == {path.name for path in (ROOT / "studies").glob("*.yaml")}
