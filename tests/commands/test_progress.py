"""The estimate of the remaining time, and the report of a stalled job."""

import os
import time
from pathlib import Path

import pytest

from orchestrator.commands.progress.display import Display
from orchestrator.commands.progress.summary import (
    estimate_remaining_seconds,
    find_stalled_jobs,
    summarize_plan,
)
from orchestrator.planning.plan import Plan
from orchestrator.store.attempt import Heartbeat
from tests.planning.simulation import build_study, run_plan, simulate_job
from tests.support import wait_for_exit, wait_until


def simulate_60_second_job(job):
    return simulate_job(job).model_copy(update={"seconds": 60.0})


def test_remaining_time_is_divided_by_busy_slots_and_unknown_without_any():
    study = build_study(final={"seeds": 5})
    cells = summarize_plan(run_plan(study, train=simulate_60_second_job, max_jobs=1)[0])
    assert estimate_remaining_seconds(cells, [], 2) == 120
    assert estimate_remaining_seconds(cells, [], 0) is None


def test_run_pending_only_test_adds_no_training_time():
    study = build_study(final={"seeds": 5})
    _, records = run_plan(study, train=simulate_60_second_job, max_jobs=3, test=False)
    [cell] = summarize_plan(Plan(study, records, test=True))
    assert (cell.remaining_runs, cell.remaining_seconds) == (5, 120)


def build_heartbeat(cell, age_seconds, epoch=0, seconds=0):
    fields = {"title": "trial 3", "epochs": 10, "host": "node", "pid": 1, "log_file": "output.log"}
    return Heartbeat(cell=cell.cell_id, epoch=epoch, seconds=seconds, age_seconds=age_seconds, **fields)


def test_job_is_stalled_only_relative_to_its_epoch_duration():
    cells = summarize_plan(Plan(build_study()))
    fast, slow = (build_heartbeat(cells[0], 100, epoch=2, seconds=seconds) for seconds in (2, 200))
    assert find_stalled_jobs(cells, [fast, slow, build_heartbeat(cells[0], 5)]) == [fast]
    assert estimate_remaining_seconds(cells, [slow], 1)
    assert estimate_remaining_seconds(cells, [slow, fast], 1) is None


@pytest.mark.parametrize("is_terminal", [True, False])
def test_display_reports_stalled_job(capsys, monkeypatch, is_terminal):
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.setenv(name, str(int(is_terminal)))
    monkeypatch.setenv("COLUMNS", "200")
    cells, display = summarize_plan(Plan(build_study())), Display()
    with display.show_live_table():
        for age_seconds in (1, 40, 41, 80):
            display.update_progress(cells, [build_heartbeat(cells[0], age_seconds)], "loss", Path("run"))
    output = capsys.readouterr().err
    assert (
        "no epoch has finished for 80 s. If it hangs, set `timeout` in the study. Its log is run/" in output
    )
    assert ("for 41 s" in output) == is_terminal and "for 1 s" not in output


def test_status_reports_stalled_job(project, invoke_cli):
    command = project.write_study(config={"fault": "hang"}, final={"seeds": 1}).start_run()
    try:
        wait_until(project.read_calls)
        [heartbeat_file] = project.out.glob("state/attempts/*/heartbeat.json")
        os.utime(heartbeat_file, (0, time.time() - 600))
        output = invoke_cli("status", project.out).stdout
    finally:
        command.terminate()
        wait_for_exit(command)
    [log_file] = project.out.glob("trials/*/*/output.log")
    assert "no epoch has finished for 10 min" in output and str(log_file) in output
