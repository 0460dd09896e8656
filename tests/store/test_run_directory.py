import csv
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.store import atomic
from orchestrator.store.run_directory import RunDirectory

FORMAT_1_RUN = Path(__file__).parents[1] / "fixtures" / "run-format-1"


@pytest.fixture
def stored_run(tmp_path):
    return shutil.copytree(FORMAT_1_RUN, tmp_path / "run")


def test_stored_run_opens_without_task_or_unpickling(stored_run, invoke_cli, monkeypatch):
    expected_tables = {
        path.name: path.read_bytes() for path in stored_run.glob("*.*") if path.suffix == ".csv"
    }
    for name in expected_tables:
        (stored_run / name).unlink()
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(pickle, name, None)
    assert "finished" in invoke_cli("status", stored_run).stdout
    assert "| tuned" in invoke_cli("report", stored_run).stdout
    for name, content in expected_tables.items():
        actual_rows = csv.DictReader((stored_run / name).read_text().splitlines())
        for actual, expected in zip(actual_rows, csv.DictReader(content.decode().splitlines()), strict=True):
            # Later releases may add columns.
            assert [round_field(actual[column]) for column in expected] == list(
                map(round_field, expected.values())
            )


def round_field(field):
    # SciPy's last digits vary between its releases.
    try:
        return f"{float(field):.9g}"
    except ValueError:
        return field[:12]


def test_status_and_report_import_no_unneeded_slow_library(stored_run):
    script = (
        "import sys; from orchestrator.cli import app\n"
        "slow_modules = {'ray', 'torch', 'pandas', 'sklearn', 'scipy.stats'}\n"
        "cases = {'status': slow_modules | {'optuna', 'matplotlib'}, 'report': slow_modules}\n"
        "for subcommand, forbidden in cases.items():\n"
        "    app([subcommand, sys.argv[1]], standalone_mode=False)\n"
        "    assert not forbidden & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, stored_run], capture_output=True).returncode == 0


@pytest.mark.parametrize("subcommand", ["status", "report"])
def test_command_rejects_missing_manifest_invalid_record_and_newer_format(
    stored_run, invoke_cli, subcommand, tmp_path
):
    assert "is not a run directory" in invoke_cli(subcommand, tmp_path, exit_status=2).stderr
    record = next(stored_run.glob("records/*/*.json"))
    record.write_text("{")
    assert f"{record}: invalid record" in invoke_cli(subcommand, stored_run, exit_status=2).stderr
    (stored_run / "manifest.json").write_text('{"format_version": 3}')
    assert (
        "format_version is 3, but this release supports at most 2"
        in invoke_cli(subcommand, stored_run, exit_status=2).stderr
    )


def test_write_fails_if_attempt_was_revoked(tmp_path):
    run_directory = RunDirectory(tmp_path)
    attempt_directory, target = run_directory.attempts / "old", tmp_path / "record.json"
    attempt_directory.mkdir(parents=True)
    atomic.write_file(target, "first", staging_directory=attempt_directory)
    run_directory.revoke_attempts()
    with pytest.raises(FileNotFoundError):
        atomic.write_file(target, "late", staging_directory=attempt_directory)
    assert target.read_text() == "first"
