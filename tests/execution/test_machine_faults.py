"""A fault of the machine never changes which configuration wins. In every study, that is x = 0."""

import signal
import time
from pathlib import Path

import psutil
import pytest

from orchestrator.execution import hardware
from orchestrator.execution.local import LocalExecutor
from tests.support import wait_for_exit, wait_until

STUDY = {"epochs": 1, "space": {"x": [0, 1]}, "search": {"pruner": "none"}, "final": {"seeds": 1}}
TRAINING = """
import ctypes, errno, os, pathlib, signal, sys, time

def train(x):
    has_fault = x == 0 and os.path.exists("flag")
{}
"""
CLASS_TASK = """
class Task:
    def __init__(self, config, context): self.x = config["x"]
    def train_epoch(self): train(self.x)
    def evaluate(self, split): return {"loss": self.x}
    def state_dict(self): return {}
    def load_state_dict(self, state): pass
"""
SCRIPT = "train(int(sys.argv[1]))\nprint('loss', sys.argv[1])"
KILL = "os.kill(os.getpid(), signal.SIGKILL)"
COMMANDS = {"script": "python train.py {x}", "shell": "sh -c 'python train.py {x}; echo done'"}


@pytest.fixture
def write_task(project, monkeypatch):
    monkeypatch.setattr(hardware, "count_cpus", lambda: 2)

    def write(task_type, *lines, **keys):
        source = TRAINING.format("\n".join(f"    {line}" for line in lines))
        Path("train.py").write_text(source + (CLASS_TASK if task_type == "class" else SCRIPT))
        script = {"command": COMMANDS.get(task_type), "test": "echo loss 0", "patterns": {"loss": "loss (.)"}}
        project.write_study(**STUDY | keys, task="train.py:Task" if task_type == "class" else script)
        Path("flag").touch()

    return write


def read_selection(project):
    return project.read_output("best/default/config.yaml").strip()


@pytest.mark.parametrize(
    ("task_type", "fault"), [("class", "raise MemoryError"), ("class", KILL), ("shell", KILL)]
)
def test_job_that_fails_beside_another_is_retried_alone(project, write_task, run_study, task_type, fault):
    # The fault lasts while trial 1 runs, which is longer than immediate retries would take.
    write_task(
        task_type,
        "if x: time.sleep(2); os.remove('flag')",
        f"if has_fault: {fault}",
    )
    assert "retrying with no other job running" in run_study().stderr
    assert read_selection(project) == "x: 0"
    assert {row["status"] for row in project.read_rows("trials")} == {"complete"}


@pytest.mark.parametrize(
    ("task_type", "fault", "message"),
    [
        ("script", "raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))", "is full"),
        ("class", "raise OSError(errno.EIO, 'cannot read')", "the storage failed in 4 attempts"),
    ],
)
def test_persistent_storage_fault_stops_every_command(
    project, write_task, run_study, task_type, fault, message
):
    write_task(task_type, f"if has_fault: {fault}")
    for _ in range(2):
        assert message in run_study(exit_status=1).stderr
    assert not list(project.out.glob("records/*/search-0000.json"))
    Path("flag").unlink()
    run_study()
    assert read_selection(project) == "x: 0"


@pytest.mark.parametrize("is_cause_removed", [True, False])
def test_persistent_kill_stops_one_command(project, write_task, run_study, is_cause_removed):
    write_task("class", f"if has_fault: {KILL}")
    assert "default, trial 0 on " in run_study(exit_status=1).stderr
    assert [row["x"] for row in project.read_rows("trials")] == ["1"] and not project.read_rows("final")
    if is_cause_removed:
        Path("flag").unlink()
    run_study()
    assert read_selection(project) == ("x: 0" if is_cause_removed else "x: 1")
    assert ("Failed search trials: 1" in project.read_output("results.md")) != is_cause_removed


def test_job_that_the_kernel_kills_even_alone_fails(project, write_task, run_study, monkeypatch):
    poll_results = LocalExecutor.poll_results
    monkeypatch.setattr(
        LocalExecutor,
        "poll_results",
        lambda *args: [item._replace(has_exhausted_memory=True) for item in poll_results(*args)],
    )
    write_task("class", f"if has_fault: {KILL}")
    run_study()
    error = project.read_rows("trials")[0]["error"]
    assert error.startswith("it ran out of memory in 2 attempts, also with no other job running")


def test_unwritable_log_is_no_result(project, write_task, run_study):
    write_task("class", "pass")
    run_study("--set", "search.trials=1", "--set", "search.sampler=grid", "--no-test")
    (project.out / "trials/default/search-0001/output.log").mkdir(parents=True)
    assert "the storage failed" in run_study("--set", "search.sampler=grid", exit_status=1).stderr
    assert not list(project.out.glob("records/*/search-0001.json"))


def test_node_without_cuda_is_no_result(project, write_task, run_study, monkeypatch):
    monkeypatch.setattr(hardware, "detect_gpus", lambda: {"99": "absent"})
    write_task("class", "pass", resources={"gpu": 1})
    run_study("--no-test")
    (project.out / "state/decisions/device.json").write_text('{"name": "device", "value": "cuda"}')
    assert "its GPU is unavailable or faulty" in run_study(exit_status=1).stderr
    assert not list(project.out.glob("records/*/final-*"))


@pytest.mark.parametrize("task_type", ["class", "script"])
def test_suspension_does_not_count_toward_timeout(project, write_task, task_type):
    write_task(
        task_type,
        "if has_fault: os.remove('flag'); time.sleep(0.2); time.sleep(0.2)",
        space={"x": [0]},
        timeout=3,
    )
    command = project.start_run()
    wait_until(lambda: not Path("flag").exists())
    processes = [psutil.Process(command.pid), *psutil.Process(command.pid).children(recursive=True)]
    for signal_number, seconds in ((signal.SIGSTOP, 3.5), (signal.SIGCONT, 0)):
        for process in processes:
            process.send_signal(signal_number)
        time.sleep(seconds)
    assert wait_for_exit(command).returncode == 0
    assert all(float(row["seconds"]) < 3 for row in project.read_rows("trials"))


@pytest.mark.parametrize("setup", ["pass", "signal.signal(signal.SIGVTALRM, signal.SIG_IGN)"])
def test_timeout_fires_while_native_code_holds_the_gil(project, write_task, run_study, setup):
    write_task("class", setup, "while has_fault: ctypes.PyDLL(None).sleep(600)", timeout=0.5)
    run_study()
    assert project.read_rows("trials")[0]["error"] == "timeout: still running after 0.5 s"
