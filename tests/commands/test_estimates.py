"""The estimates of time and disk usage that `check --smoke` and `status` print."""

import re
import time
from pathlib import Path

import pytest

from orchestrator.base.formatting import SIZE_UNITS
from orchestrator.commands.check import format_plan
from orchestrator.commands.progress.disk_usage import REPORT_BYTES
from orchestrator.commands.progress.wall_time import estimate_wall_seconds
from orchestrator.commands.progress.workload import RunDurations, count_remaining_work
from orchestrator.commands.smoke_estimate import format_estimate
from orchestrator.planning.plan import Plan
from orchestrator.store.run_directory import RunDirectory
from orchestrator.tasks.script_task.smoke_cost import RunTrace, Sample
from orchestrator.tasks.smoke_output import SmokeMeasurement
from tests.planning.simulation import build_study, run_plan

GRID = {"space": {"x": [0, 1, 2, 3]}, "search": {"pruner": "none"}, "final": {"seeds": 2}}

# Its cache is built once, and its data is loaded once per process. A sleep advances the fake clock.
TIMED_TASK = """
import functools, time

time.sleep(3)

@functools.cache
def load_data():
    time.sleep(4)

class Task:
    def __init__(self, config, context):
        self.cache_file = context.cache / "data"
    def train_epoch(self):
        if not self.cache_file.exists():
            time.sleep(1000)
            self.cache_file.write_bytes(bytes(5_000_000))
        load_data()
        time.sleep(10)
    def evaluate(self, split): return {"loss": 1}
    def state_dict(self): return {}
    def load_state_dict(self, state): pass
"""
WRITING_TASK = """
class Task:
    def __init__(self, config, context):
        self.x, self.directory, self.epoch = config["x"], context.folder, 0
    def train_epoch(self):
        self.epoch += 1
        (self.directory / f"{self.epoch}.bin").write_bytes(bytes(200_000))
        (self.directory / "last.bin").write_bytes(bytes(300_000))
    def evaluate(self, split): return {"loss": self.x}
    def state_dict(self): return {"epoch": self.epoch, "weights": "w" * 500_000}
    def load_state_dict(self, state): self.epoch = state["epoch"]
"""
WRITING_SCRIPT = """
import pathlib, sys
import orchestrator

directory, name, epochs = pathlib.Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
for epoch in range(1, epochs + 1):
    orchestrator.log(epoch=epoch, loss=1 / epoch)
    (directory / name.replace("N", str(epoch))).write_bytes(bytes(1_000_000))
"""


@pytest.fixture(autouse=True)
def fake_two_cpus(monkeypatch):
    monkeypatch.setattr("orchestrator.execution.hardware.count_cpus", lambda: 2)
    monkeypatch.setattr("orchestrator.execution.hardware.detect_gpus", dict)


def parse_size(pattern, output):
    number, unit = re.search(pattern.replace("SIZE", r"([\d.]+) (\w?B)"), output).groups()
    return float(number) * 1000 ** SIZE_UNITS.index(unit)


def sum_file_sizes(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


@pytest.mark.parametrize("test", [True, False])
def test_remaining_work_equals_number_of_jobs_that_plan_still_runs(test):
    arms = {"a": {}, "b": {"reuse": "a"}, "c": {"space": None}}
    study = build_study(**GRID, arms=arms, select={"top": 2, "seeds": 2})
    _, records = run_plan(study, test=test)
    assert f"\n{len(records)} training runs: " in format_plan(study, {}, test=test)
    for done_count in range(len(records) + 1):
        plan = Plan(study, records[:done_count], test=test)
        run_count = sum(count_remaining_work(cell_plan, plan).run_count for cell_plan in plan.cells.values())
        assert run_count == len(records) - done_count


@pytest.mark.parametrize(
    ("search", "slot_count", "expected_seconds"),
    [
        ({"sampler": "random"}, 1, 8 * 10 + 2 * 100),
        ({"sampler": "random"}, 3, 3 * 10 + 100),
        ({"sampler": "random"}, 64, 10 + 100),
        ({"sampler": "tpe", "parallel": 2}, 64, 4 * 10 + 100),
    ],
)
def test_wall_time_is_limited_by_slots_and_by_parallel(search, slot_count, expected_seconds):
    space, search = {"x": {"low": 0.0, "high": 1.0}}, search | {"trials": 8, "pruner": "none"}
    plan = Plan(build_study(space=space, search=search, final={"seeds": 2}))
    durations = dict.fromkeys(plan.cells, RunDurations(10, 10, 100))
    assert estimate_wall_seconds(plan, durations, dict.fromkeys(plan.cells, slot_count)) == expected_seconds


def test_estimate_reports_missing_resources_and_exceeded_timeout():
    plan = Plan(build_study(resources={"gpu": 1}, epochs=10, timeout=60))
    measurement = SmokeMeasurement(
        epochs=10, startup_seconds=1, epoch_seconds=6, test_seconds=0, file_bytes=0
    )
    output = format_estimate(plan, dict.fromkeys(plan.cells, measurement), 0, 0)
    assert "wall time: unknown" in output and "would exceed `timeout`" in output


@pytest.mark.parametrize(
    ("epochs", "compute_time", "wall_time"), [(1, "2 min", "51 s"), (50, "51 min", "25 min")]
)
def test_smoke_counts_costs_of_each_process_but_not_of_cache(
    project, invoke_cli, monkeypatch, epochs, compute_time, wall_time
):
    sleeps = []
    monkeypatch.setattr(time, "sleep", sleeps.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(sleeps))
    Path("timed.py").write_text(TIMED_TASK)
    project.write_study(**GRID, task="timed.py:Task", epochs=epochs)
    output = invoke_cli("check", "study.yaml", "--smoke").stdout
    assert f"6 training runs, {6 * epochs} epochs" in output and "5 MB of cache" in output
    assert f"compute time: {compute_time}\n" in output  # 6 * (3 + 4 + 10 * epochs) seconds
    assert f"wall time: {wall_time} on this machine's 2 slots" in output


@pytest.mark.parametrize("retention", ["all", "selected"])
def test_disk_estimates_match_finished_run(project, invoke_cli, run_study, retention):
    Path("writing.py").write_text(WRITING_TASK)
    project.write_study(**GRID, task="writing.py:Task", epochs=4, retention=retention)
    output = invoke_cli("check", "study.yaml", "--smoke").stdout
    run_study()
    expected_bytes = pytest.approx(sum_file_sizes(project.out) + REPORT_BYTES, rel=0.02)
    assert parse_size(f"SIZE with `retention: {retention}`", output) == expected_bytes

    run_directory = RunDirectory(project.out)
    for record in run_directory.read_records():
        run_directory.write_record(record.model_copy(update={"seconds": 600.0}))
    assert "Compute time: 60 min\n" in invoke_cli("status", project.out).stdout
    final_records = [record for record in run_directory.read_records() if record.trial.phase == "final"]
    run_directory.remove_record(final_records[0].trial)
    output = invoke_cli("status", project.out).stdout
    assert "50 min so far, about 10 min left (10 min on this machine's 2 slots)" in output
    assert parse_size("SIZE at the end\n", output) == expected_bytes

    provenance = final_records[1].provenance.model_copy(update={"reused_from": "earlier"})
    run_directory.write_record(final_records[1].model_copy(update={"provenance": provenance}))
    assert "40 min so far" in invoke_cli("status", project.out).stdout

    run_directory.remove_record(final_records[1].trial)
    assert "at the end, plus the checkpoints" in invoke_cli("status", project.out).stdout


@pytest.mark.parametrize(
    ("arguments", "keys", "expected_bytes", "expected_text"),
    [
        ("N.bin {epochs}", {"epochs": 20}, 20e6, "120 epochs"),
        ("last.bin {epochs}", {"epochs": 20}, 1e6, "120 epochs"),
        ("last.bin 30", {"epochs": 20}, 1e6, "It is assumed to train for `epochs`"),
        ("N.bin 2", {"epochs": 20}, 2e6, "12 epochs"),
        ("last.bin 30", {}, 1e6, "Lower bound for the whole study"),
    ],
)
def test_smoke_extrapolates_files_and_length_of_script(
    project, invoke_cli, arguments, keys, expected_bytes, expected_text
):
    Path("train.py").write_text(WRITING_SCRIPT)
    task = {"command": f"python train.py {{folder}} {arguments}"}
    project.write_study(task=task, final={"seeds": 6}, **keys)
    output = invoke_cli("check", "study.yaml", "--smoke").stdout
    assert parse_size("files SIZE", output) == expected_bytes and expected_text in output


def test_revised_curve_keeps_times_of_original_evaluations():
    trace = RunTrace(requested_epochs=2)
    for index, epoch, seconds, loss in [(0, 1, 5, 9.0), (1, 2, 15, 2.0), (0, 1, 25, 2.0), (1, 2, 25, 1.0)]:
        trace.add_evaluation(Sample(epoch, seconds, 0), {"loss": loss}, index)
    assert [sample[:2] for sample in trace.evaluations] == [(0, 5), (1, 15), (2, 25)]
