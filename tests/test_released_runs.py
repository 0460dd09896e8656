"""Run directories that the release at 5fa4e54 wrote must open, load and resume.

`fixtures/format-1-project.tar.xz` is a project with four studies and the runs that it wrote for them.
A `-killed` run received SIGKILL in epoch 3 of its final seed 2; the `-finished` run beside it was not
interrupted. Caches, figures and report.html are omitted, since every release regenerates them.
"""

import csv
import json
import tarfile
from pathlib import Path

import pytest
import torch

import orchestrator
from orchestrator.base.config_values import iter_leaves

ARCHIVE = Path(__file__).parent / "fixtures" / "format-1-project.tar.xz"
FINISHED_RUNS = ["class-finished", "script-finished", "trajectory", "driving"]
TABLES = ["results.csv", "final.csv", "validation.csv"]


@pytest.fixture
def runs_directory(project, tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path / "released")
    monkeypatch.chdir(tmp_path / "released" / "project")
    return Path("runs").absolute()


def parse_field(field):
    try:
        return float(field)
    except ValueError:
        return field


def read_rows(path):
    with path.open(newline="") as file:
        return [{name: parse_field(field) for name, field in row.items()} for row in csv.DictReader(file)]


def collect_tensors(state):
    return {key: value for key, value in iter_leaves(state) if isinstance(value, torch.Tensor)}


def read_tables(run_directory):
    return {name: read_rows(run_directory / name) for name in TABLES}


def assert_tables_match(actual, expected):
    """Later releases may add columns and comparisons, and SciPy's last digits vary between its releases."""
    for name, expected_rows in expected.items():
        for actual_row, expected_row in zip(actual[name], expected_rows, strict=True):
            expected_row = {
                column: value
                for column, value in expected_row.items()
                if value != "" or not column.endswith(("_delta", "_p"))  # empty if the study has no baseline
            }
            assert {column: actual_row[column] for column in expected_row} == pytest.approx(expected_row)


@pytest.mark.parametrize("name", FINISHED_RUNS)
def test_report_rebuilds_released_tables(runs_directory, invoke_cli, name):
    expected = read_tables(runs_directory / name)
    for table in TABLES:
        (runs_directory / name / table).unlink()
    assert "finished" in invoke_cli("status", runs_directory / name).stdout
    invoke_cli("report", runs_directory / name)
    assert_tables_match(read_tables(runs_directory / name), expected)


@pytest.mark.parametrize("study", ["class", "script"])
def test_finished_run_trains_nothing(runs_directory, invoke_cli, study):
    result = invoke_cli("run", f"{study}.yaml", "--out", runs_directory / f"{study}-finished")
    assert "nothing left to train" in result.stderr


@pytest.mark.parametrize("study", ["class", "script"])
def test_killed_run_resumes_from_checkpoint_to_uninterrupted_tables(runs_directory, invoke_cli, study):
    killed = runs_directory / f"{study}-killed"
    [checkpoint] = killed.glob("state/resume/*/*.pickle")
    assert "stopped" in invoke_cli("status", killed).stdout
    invoke_cli("run", f"{study}.yaml", "--out", killed)
    log = (killed / "trials" / checkpoint.parent.name / checkpoint.stem / "output.log").read_text()
    assert [log.count(f"training epoch {epoch}\n") for epoch in (1, 2, 4)] == [1, 1, 1]
    assert_tables_match(read_tables(killed), read_tables(runs_directory / f"{study}-finished"))


def test_edit_to_dynamically_imported_module_is_rejected(runs_directory, invoke_cli):
    Path("curve.py").write_text("def compute_loss(rate, seed, epoch): return 0")
    result = invoke_cli("run", "script.yaml", "--out", runs_directory / "script-killed", exit_status=2)
    assert "curve.py" in result.stderr


@pytest.mark.parametrize("name", ["class-finished", "trajectory", "driving"])
def test_load_restores_released_weights_of_every_arm(runs_directory, name):
    records = [
        json.loads(path.read_bytes()) for path in (runs_directory / name).glob("records/*/final-*-seed1.json")
    ]
    assert len(records) == {"class-finished": 2, "trajectory": 8, "driving": 4}[name]
    for record in records:
        arm = record["trial"]["arm"]
        task = orchestrator.load(
            runs_directory / name, arm, seed=1
        )  # raises unless the validation score is reproduced
        [checkpoint] = (runs_directory / name).glob(f"state/checkpoints/{arm}/*-seed1.pt")
        expected = collect_tensors(torch.load(checkpoint, weights_only=False))
        torch.testing.assert_close(collect_tensors(task.state_dict()), expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["trajectory", "driving"])
def test_shipped_models_are_evaluated_to_released_scores(runs_directory, invoke_cli, name):
    invoke_cli("evaluate", runs_directory / name)
    [evaluation] = (runs_directory / name).glob("evaluations/*.json")
    assert json.loads(evaluation.read_bytes())["changed"] == []


def test_shipped_model_run_is_extended_with_accept_change(runs_directory, invoke_cli):
    expected = read_rows(runs_directory / "driving" / "final.csv")
    options = ["--out", runs_directory / "driving", "--set", "final.seeds=2", "--accept-change", "upgrade"]
    invoke_cli("run", "driving.yaml", *options)
    actual = read_rows(runs_directory / "driving" / "final.csv")
    assert len(actual) == 2 * len(expected)
    assert_tables_match({"final": [row for row in actual if row["seed"] == 1]}, {"final": expected})


@pytest.mark.parametrize("name", ["finished", "untested"])
def test_format_2_run_resumes_and_keeps_its_provenance(project, invoke_cli, name):
    """`fixtures/format-2-project.tar.xz` has a run with replicates and `vary`, before and after its test."""
    with tarfile.open(ARCHIVE.with_name("format-2-project.tar.xz")) as archive:
        archive.extractall()
    expected = read_tables(Path("finished"))
    invoke_cli("run", "study.yaml", "--out", name)
    assert_tables_match(read_tables(Path(name)), expected)
    assert "Python 3.14.8" in Path(name, "results.md").read_text()
    Path("offset.txt").write_text("1")
    assert "offset.txt has changed" in invoke_cli("run", "study.yaml", "--out", name, exit_status=2).stderr
