"""What every executor guarantees. Each test runs the real command on each of them."""

import random
import re
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

import orchestrator
from benchmarks.faults import STUDY, run_round
from tests.support import BASE_STUDY, SEARCH_STUDY, filter_alive, wait_for_exit, wait_until

SLOW_STUDY = SEARCH_STUDY | {"config": {"sleep": 0.1}, "arms": {"a": {}, "b": {"config": {"offset": 0.5}}}}


@pytest.fixture(params=["local", pytest.param("ray", marks=pytest.mark.ray)], autouse=True)
def executor(request, monkeypatch, select_local_executor):
    monkeypatch.setenv("ORCHESTRATOR_EXECUTOR", request.param)
    return request.param


def wait_for_epochs(project, epoch_count):
    target = len(project.read_calls("train")) + epoch_count
    wait_until(lambda: len(project.read_calls("train")) >= target)


def test_interrupted_run_resumes_to_identical_tables_and_leaves_no_process(project, run_uninterrupted):
    expected = run_uninterrupted(SLOW_STUDY)
    project.write_study(**SLOW_STUDY)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        process = project.start_run()
        wait_for_epochs(project, 10)
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal_number)
        result = wait_for_exit(process)
        assert result.returncode == 130 and "Traceback" not in result.stderr
        wait_until(lambda descendants=descendants: not filter_alive(descendants), timeout=5)
    assert project.complete_run("--executor", "local").returncode == 0  # whichever executor started it
    assert project.read_tables() == expected.read_tables()
    # Each interruption costs each of the two slots at most its current epoch.
    assert len(project.read_calls("train")) <= len(expected.read_calls("train")) + 2 * 2


def test_random_kills_change_no_table_and_repeat_no_trial(tmp_path, run_uninterrupted, executor):
    expected = run_uninterrupted(STUDY)
    result = run_round(tmp_path / "round", expected, 3, random.Random(0), mode=executor)
    assert set(result.kill_counts) == {"command", "job", "fork_server"}
    assert result.max_survival_seconds < 5
    for name in ("results.md", "results.tex"):
        assert result.project.read_output(name) == expected.read_output(name)


def test_killed_command_ends_its_jobs_although_its_forked_child_holds_the_pipes(project):
    project.write_study(**SLOW_STUDY | {"task": "forking.py:Toy"})
    (project.path / "forking.py").write_text(
        "import os, sys, threading, time\n"
        "from toy import Toy\n"
        "def fork_once_training():\n"
        "    while not os.path.exists(os.environ['TOY_LOG']):\n"
        "        time.sleep(0.01)\n"
        "    if not (pid := os.fork()):\n"
        "        time.sleep(200)\n"
        "        os._exit(0)\n"
        "    with open('child.pid', 'w') as file:\n"
        "        print(pid, file=file)\n"
        "def prepare(config, cache):\n"
        "    if not (cache / 'started').exists():\n"
        "        (cache / 'started').touch()\n"
        "        threading.Thread(target=fork_once_training, daemon=True).start()\n"
        "Toy.prepare = staticmethod(prepare)\n"
    )
    process, pid_file = project.start_run(), project.path / "child.pid"
    child = psutil.Process(int(wait_until(lambda: pid_file.exists() and pid_file.read_text())))
    descendants = set(psutil.Process(process.pid).children(recursive=True)) - {child}
    process.kill()
    try:
        wait_until(lambda: not filter_alive(descendants), timeout=10)
    finally:
        child.kill()
    assert descendants and wait_for_exit(process).returncode == -signal.SIGKILL


def test_second_command_is_rejected_and_edit_during_run_has_no_effect(project, invoke_cli):
    process = project.write_study(**SEARCH_STUDY, config={"sleep": 0.1}).start_run("--slots", 1)

    def suspend_job_during_epoch():
        time.sleep(0.03)
        with suppress(psutil.NoSuchProcess, IndexError):
            job = psutil.Process(project.read_calls()[-1]["pid"])
            job.suspend()
            time.sleep(0.03)
            last_call = project.read_calls()[-1]
            if job.status() == psutil.STATUS_STOPPED and (last_call["event"], last_call["pid"]) == (
                "train",
                job.pid,
            ):
                return job
            job.resume()
        return None

    job = wait_until(suspend_job_during_epoch)
    for options in ([], ["--fresh"]):
        second = project.complete_run(*options)
        assert second.returncode == 2 and f"in use by process {process.pid}" in second.stderr
    assert f"running (process {process.pid}" in invoke_cli("status", project.out).stdout
    (project.path / "toy.py").write_text("raise SystemExit('edited')")
    job.terminate()  # as on preemption
    with suppress(psutil.NoSuchProcess):
        job.resume()
    result = wait_for_exit(process)
    assert result.returncode == 0 and "terminated from outside; retrying" in result.stderr
    assert {row["status"] for row in project.read_rows("trials")} <= {"complete", "pruned"}


def test_crash_hang_and_exception_fail_only_their_own_trial(project):
    arms = {name: {"config": {"fault": name}} for name in ("crash", "hang", "memory", "raise")}
    arms["hang"]["timeout"] = 1
    (project.path / "plotting.py").write_text(
        "import os, toy\nclass Toy(toy.Toy):\n    def figures(self, folder):\n        os._exit(1)"
    )
    project.write_study(task="plotting.py:Toy", epochs=2, final={"seeds": 1}, arms=arms | {"healthy": {}})
    result = project.complete_run()
    assert result.returncode == 1
    alone = "also with no other job running"
    assert {row["arm"]: row["error"] for row in project.read_rows("trials")} == {
        "crash": f"its worker died in 4 attempts, {alone}: The job's process exited with status 3",
        "hang": "timeout: still running after 1 s",
        "memory": f"it ran out of memory in 2 attempts, {alone}: MemoryError: ",
        "raise": "ValueError: injected failure",
        "healthy": "",
    }
    assert "figures() did not finish" in result.stderr and len(project.read_rows("final")) == 1
    assert result.stderr.count("in inject_fault") == 3  # the stacks of the hang and of the two exceptions
    assert Counter(call["trial"].split("/")[0] for call in project.read_calls("train"))["crash"] == 4


def test_unsatisfiable_request_exits_2_with_both_amounts(project):
    result = project.write_study(resources={"cpu": 4096}).complete_run()
    assert result.returncode == 2
    assert re.search(r"needs 4096 CPU and .* has at most \d+ CPU", result.stderr)


@pytest.mark.skipif(psutil.cpu_count() < 2, reason="needs two cores")
def test_python_api_runs_each_job_in_a_new_process_with_its_thread_count(project, executor, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_EXECUTOR", "overridden by the argument")
    study = BASE_STUDY | {"final": {"seeds": 3}, "arms": {"narrow": {}, "wide": {"resources": {"cpu": 2}}}}
    results = orchestrator.run(study, out="here", executor=executor, dashboard=False, quiet=True)
    assert results.complete and results.folder == project.path / "here"
    assert results.results[["arm", "seeds"]].to_numpy().tolist() == [["narrow", 3], ["wide", 3]]
    calls = project.read_calls("train")
    assert {(call["trial"].split("/")[0], call["threads"]) for call in calls} == {("narrow", 1), ("wide", 2)}
    assert len({call["pid"] for call in calls}) == 6


def test_full_disk_stops_the_run_and_corrupts_nothing(project, run_uninterrupted):
    (mount_point := project.path / "runs").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=200k", "tmpfs", mount_point]
    if subprocess.call(mount, stderr=subprocess.DEVNULL):
        pytest.skip("needs permission to mount a small file system")
    try:
        result = project.write_study(**SLOW_STUDY | {"config": {}}).complete_run()
        assert result.returncode == 1 and "is full" in result.stderr and "Traceback" not in result.stderr
        assert list(project.out.glob("records/*/*.json"))
        subprocess.check_call(["mount", "-o", "remount,size=50m", mount_point])
        assert project.complete_run("--executor", "local").returncode == 0
        assert project.read_tables() == run_uninterrupted(SLOW_STUDY).read_tables()
    finally:
        subprocess.check_call(["umount", "--lazy", mount_point])
