"""The interpreter, the libraries and the commit in each record, and in the text that is built from them."""

import json
import platform
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

import pytest

from orchestrator.provenance.runtime.library_versions import list_distributions
from tests.provenance.support import KINDS, install_library, read_scores, write_files, write_task
from tests.provenance.test_python_versions import create_environment

BODY = "import scale; loss = scale.FACTOR"
MORE_SEEDS = ("--set", "final.seeds=3")
BOTH_VERSIONS = "scale-tools 1.0 (1 training run) and 2.0 (2 training runs)"


def read_provenance(project):
    return [json.loads(path.read_bytes())["provenance"] for path in sorted(project.out.glob("records/*/*"))]


def test_installed_versions_equal_those_of_importlib():
    versions = list_distributions(str(metadata.distribution("torch").locate_file("")))
    assert {"torch", "scikit-learn", "pyyaml"} <= versions.keys()
    assert {name: version for name, (version, _) in versions.items()} == {
        name: metadata.version(name) for name in versions
    }


@pytest.mark.parametrize("kind", KINDS)
def test_only_libraries_that_the_task_imports_are_recorded(project, run_study, kind):
    write_task(project, kind, "import yaml, jinja2, json; loss = 1")  # jinja2 imports markupsafe
    output = run_study().stdout
    expected = {"Python": platform.python_version()} | {
        name: metadata.version(name) for name in ("jinja2", "pyyaml")
    }
    assert read_provenance(project)[0]["versions"] == {name: [version] for name, version in expected.items()}
    assert f"Software: {', '.join(map(' '.join, expected.items()))}." in output


@pytest.mark.parametrize("kind", KINDS)
def test_changed_library_is_treated_like_changed_code(project, run_study, monkeypatch, kind):
    install_library(directory := project.path / "site-packages", "1.0")
    monkeypatch.setenv("PYTHONPATH", str(directory))
    monkeypatch.syspath_prepend(directory)
    write_task(project, kind, BODY)
    run_study()
    install_library(directory, "2.0")
    assert "library: scale-tools was 1.0, now 2.0" in run_study(*MORE_SEEDS, exit_status=2).stderr
    assert BOTH_VERSIONS in run_study(*MORE_SEEDS, "--accept-change", "upgrade").stdout
    assert read_scores(project) == [1, 2, 2]
    assert BOTH_VERSIONS in project.read_output("results.tex")


@pytest.mark.page
def test_versions_are_those_of_the_script_s_own_environment(project, run_study, monkeypatch):
    for name, version in {"old": "1.0", "new": "2.0"}.items():
        interpreter = create_environment("3.15", project.path / name)
        install_library(f"{name}/lib/python3.15/site-packages", version)
    python_version = subprocess.check_output([interpreter, "--version"], text=True).strip()
    write_files({"launch.sh": 'exec $ENVIRONMENT/bin/python "$@"'})
    write_task(project, "script", BODY, interpreter="sh launch.sh")
    monkeypatch.setenv("ENVIRONMENT", "old")
    run_study()
    page = project.read_output("report.html")
    assert f"Software: {python_version}, scale-tools 1.0." in page
    assert platform.python_version() not in page and "torch" not in page.lower() and "Ray Tune" not in page

    monkeypatch.setenv("ENVIRONMENT", "new")  # only a training run can reveal this
    assert "scale-tools was 1.0, now 2.0" in run_study(*MORE_SEEDS, exit_status=2).stderr
    assert len(read_provenance(project)) == 1
    output = run_study(*MORE_SEEDS, "--accept-change", "upgrade").stdout
    assert BOTH_VERSIONS in output and "now 2.0): upgrade." in output


@pytest.mark.page
def test_commit_of_each_training_run_is_named(project, run_study):
    def run_git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.check_output(["git", *identity, *arguments], text=True).strip()

    write_task(project, "class", "loss = seed")
    for arguments in (["init", "--quiet"], ["add", "task.py"], ["commit", "-m", "first"]):
        run_git(*arguments)
    commit = run_git("rev-parse", "HEAD")
    run_study()
    Path("task.py").write_text(Path("task.py").read_text() + "# a comment\n")
    run_study("--set", "final.seeds=2")
    assert [item["git_commits"] for item in read_provenance(project)] == [[commit], [f"{commit}-dirty"]]
    expected = f"git commit {commit[:12]} (1 training run) and {commit[:12]} with uncommitted changes (1"
    assert expected in project.read_output("report.html")


@pytest.mark.page
def test_extended_format_1_run_names_both_environments(project, run_study):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "run-format-1", project.out)
    project.write_study(
        epochs=3,
        arms={"tuned": {"space": {"x": [1, 0, 2, -3, None]}}, "plain": {}},
        search={"parallel": 1},
        select={"top": 1, "seeds": 1},
        final={"seeds": 3},
    )
    numpy_version = metadata.version("numpy")
    assert f"library: numpy was 2.4.6, now {numpy_version}" in run_study(exit_status=2).stderr
    run_study("--accept-change", "upgrade")
    for name in ("report.html", "results.md", "results.tex"):
        text = project.read_output(name)
        assert "For 10 training runs" in text and "Python 3.11.7, torch 2.13.0+cpu, numpy 2.4.6" in text
        assert f"Python {platform.python_version()}, numpy {numpy_version}" in text
