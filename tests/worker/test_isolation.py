"""A job behaves like a new Python process: nothing leaks into it from earlier jobs, or out of it."""

import random
import sys
from pathlib import Path
from statistics import fmean

import numpy as np
import psutil
import pytest

import orchestrator
from tests.support import MINIMAL_TASK, filter_alive, wait_for_exit, wait_until

ONE_SEED = {"final": {"seeds": 1}}


def write_study(project, source, **keys):
    Path("task.py").write_text(MINIMAL_TASK + source)
    project.write_study(task="task.py:Task", **keys)


def read_losses(project):
    return [float(row["loss"]) for row in project.read_rows("final")]


CACHED_DATA_TASK = """
import functools
import numpy as np

@functools.cache
def load_features():
    return np.array([1.0, 2.0, 4.0])

class Task(Plain):
    def train_epoch(self):
        if (column := self.config.get("ablated_column")) is not None:
            load_features()[column] = 0
    def evaluate(self, split): return {"loss": load_features().sum()}
"""


def test_mutation_of_cached_data_does_not_reach_other_jobs(project, run_study):
    arms = {"no first": {"config": {"ablated_column": 0}}, "no last": {"config": {"ablated_column": 2}}}
    write_study(project, CACHED_DATA_TASK, arms=arms | {"full": {}}, **ONE_SEED)
    run_study("--slots", 1)
    assert read_losses(project) == [2 + 4, 1 + 2, 1 + 2 + 4]


CACHED_LOADER_TASK = """
import functools
import numpy as np

@functools.cache
def load_data():
    np.random.seed(123)  # executed only on a cache miss, and changes every later draw
    return np.random.rand(4)

class Task(Plain):
    def train_epoch(self): self.loss = np.random.rand() + load_data().mean() + np.random.rand()
    def evaluate(self, split): return {"loss": self.loss}
"""


@pytest.mark.parametrize("slot_count", [1, 2])
def test_cached_loader_that_seeds_rng_gives_uncached_result(project, run_study, slot_count):
    write_study(project, CACHED_LOADER_TASK, final={"seeds": 3})
    run_study("--slots", slot_count)
    *data, last_draw = np.random.RandomState(123).rand(5)
    expected = [np.random.RandomState(seed).rand() + fmean(data) + last_draw for seed in (1, 2, 3)]
    assert read_losses(project) == pytest.approx(expected, rel=1e-12)


ARGPARSE_TASK = """
import argparse

parser = argparse.ArgumentParser()
parser.add_argument("--width", type=int, default=32)
MODULE_ARGUMENTS = parser.parse_args()

class Task(Plain):
    def __init__(self, config, context): self.arguments = parser.parse_args()
    def evaluate(self, split): return {"loss": MODULE_ARGUMENTS.width, "width": self.arguments.width}
"""


def test_parse_args_returns_defaults_in_every_command(project, invoke_cli, monkeypatch):
    write_study(project, ARGPARSE_TASK, **ONE_SEED)

    def invoke_with_argv(*arguments):
        monkeypatch.setattr(sys, "argv", ["orchestrator", *map(str, arguments)])
        return invoke_cli(*arguments).stdout

    assert "1 final" in invoke_with_argv("check", "study.yaml")
    assert "ok: saved" in invoke_with_argv("check", "study.yaml", "--smoke")
    for arguments in (["run", "study.yaml"], ["evaluate", project.out]):
        invoke_with_argv(*arguments)
        assert [(row["loss"], row["width"]) for row in project.read_rows("final")] == [("32.0", "32.0")]


MODULE_DRAWS_TASK = """
import random
import numpy as np

DRAWS = {"loss": random.random(), "numpy": np.random.rand()}

class Task(Plain):
    def evaluate(self, split): return DRAWS
"""


def test_module_level_draws_are_equal_in_every_job_and_in_load(project, run_study, monkeypatch):
    write_study(project, MODULE_DRAWS_TASK, arms={"a": {}, "b": {}}, final={"seeds": 2})
    run_study()
    expected = {"loss": random.Random(0).random(), "numpy": np.random.RandomState(0).rand()}
    assert [{name: float(row[name]) for name in expected} for row in project.read_rows("final")] == [
        expected
    ] * 4
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert orchestrator.load(project.out, "b", seed=2).evaluate("test") == expected
    del sys.modules["task"]  # `load` leaves it imported


LEAKING_TASK = """
import multiprocessing, os, pathlib, subprocess, threading, time
import psutil

def start_child(kind):
    if kind == "thread":
        threading.Thread(target=time.sleep, args=[600]).start()
        return os.getpid()
    if kind == "multiprocessing":
        (process := multiprocessing.Process(target=time.sleep, args=[600])).start()
        return process.pid
    return subprocess.Popen(["sleep", "600"], start_new_session=kind == "session").pid

def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

class Task(Plain):
    def train_epoch(self):
        if self.config["kind"]:
            pathlib.Path("child.pid").write_text(str(start_child(self.config["kind"])))
        else:
            deadline = time.monotonic() + 2
            while is_running(int(pathlib.Path("child.pid").read_text())):
                assert time.monotonic() < deadline, "the process outlived its job"
                time.sleep(0.01)
"""


@pytest.mark.parametrize("kind", ["thread", "multiprocessing", "subprocess", "session"])
def test_leaked_child_or_thread_ends_with_its_job(project, run_study, kind):
    arms = {"leaking": {"config": {"kind": kind}}, "next": {"config": {"kind": None}}}
    write_study(project, LEAKING_TASK, arms=arms, **ONE_SEED)
    run_study("--slots", 1)
    assert read_losses(project) == [1, 1]
    assert not psutil.pid_exists(int(Path("child.pid").read_text()))


UNCLOSED_FILE_TASK = """
import atexit

FILES = []

class Task(Plain):
    def train_epoch(self):
        file = open(self.context.folder / "unclosed.txt", "w")
        file.write("buffered")
        match self.config["owner"]:
            case "task": self.file = file
            case "cycle": self.file, self.cycle = file, self
            case "failed": self.file = file; raise ValueError
            case "module": FILES.append(file)
            case "atexit": atexit.register(file.close)
"""


def test_unclosed_file_is_flushed(project, run_study):
    owners = ["task", "cycle", "failed", "module", "atexit"]
    arms = {owner: {"config": {"owner": owner}} for owner in owners}
    write_study(project, UNCLOSED_FILE_TASK, arms=arms, **ONE_SEED)
    run_study(exit_status=1)
    contents = {path.parts[-3]: path.read_text() for path in project.out.glob("trials/*/*/unclosed.txt")}
    assert contents == dict.fromkeys(owners, "buffered")


PRINTING_TASK = """
import ctypes, os, subprocess, sys

class Task(Plain):
    def train_epoch(self):
        print("python stdout")
        print("python stderr", file=sys.stderr)
        os.write(1, b"descriptor 1\\n"), os.write(2, b"descriptor 2\\n")
        subprocess.run("echo child stdout; echo child stderr >&2", shell=True)
        ctypes.CDLL(None).puts(b"C stdio")
"""


def test_native_and_subprocess_output_is_written_to_output_log(project, run_study):
    write_study(project, PRINTING_TASK, final={"seeds": 2})
    run_study("--slots", 1)
    expected = ["python stdout", "python stderr", "descriptor 1", "descriptor 2"]
    expected += ["child stdout", "child stderr", "C stdio"]
    logs = [path.read_text().splitlines() for path in project.out.glob("trials/*/*/output.log")]
    assert [[line for line in log if line in expected] for log in logs] == [expected] * 2


START_METHOD_TASK = """
import multiprocessing

class Task(Plain):
    def train_epoch(self):
        multiprocessing.set_start_method(self.config["method"])
        assert multiprocessing.get_start_method() == self.config["method"]
        with multiprocessing.Pool(1) as pool:
            self.loss = pool.apply(abs, [-7])
    def evaluate(self, split): return {"loss": self.loss}
"""


def test_each_job_may_set_start_method(project, run_study):
    arms = {method: {"config": {"method": method}} for method in ("spawn", "fork", "forkserver")}
    write_study(project, START_METHOD_TASK, arms=arms, **ONE_SEED)
    run_study("--slots", 1)
    assert read_losses(project) == [7, 7, 7]


def test_module_may_set_start_method_on_import(project, invoke_cli):
    source = """
import multiprocessing
multiprocessing.set_start_method("spawn")

class Task(Plain):
    def train_epoch(self): assert multiprocessing.get_start_method() == "spawn"
"""
    write_study(project, source, arms={"a": {}, "b": {}}, **ONE_SEED)
    assert invoke_cli("check", "study.yaml", "--smoke").stdout.count("ok: saved") == 2
    invoke_cli("run", "study.yaml")
    assert read_losses(project) == [1, 1]


def test_module_level_temporary_directory_is_removed_when_job_exits(project, run_study):
    source = """
import tempfile
DIRECTORY = tempfile.TemporaryDirectory(dir=".", prefix="extracted-")

class Task(Plain):
    def train_epoch(self): (self.context.folder / "name.txt").write_text(DIRECTORY.name)
"""
    write_study(project, source, final={"seeds": 2})
    run_study()
    directories = [Path(file.read_text()) for file in project.out.glob("trials/*/*/name.txt")]
    assert len(directories) == 2 and not any(map(Path.exists, directories))


def test_subprocess_is_killed_if_command_and_fork_server_die_together(project):
    source = """
import os, subprocess

class Task(Plain):
    def train_epoch(self):
        child = subprocess.Popen(["sleep", "200"])
        with open("pids.txt", "w") as file: print(os.getppid(), child.pid, file=file)
        child.wait()
"""
    write_study(project, source, **ONE_SEED)
    command, pid_file = project.start_run(), Path("pids.txt")
    pids = wait_until(lambda: pid_file.exists() and pid_file.read_text()).split()
    server, child = (psutil.Process(int(pid)) for pid in pids)
    server.suspend()  # so that it cannot react to the command's death
    command.kill()
    server.kill()
    wait_for_exit(command)
    wait_until(lambda: not filter_alive([child]), timeout=5)
