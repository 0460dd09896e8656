"""A project directory with the toy task, and helpers that run the command in it as a subprocess."""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import yaml

from orchestrator.tasks.script_task.script_process import is_alive

TOY_FILE = Path(__file__).with_name("toy.py")
BASE_STUDY = {"task": "toy.py:Toy", "objective": {"metric": "loss", "mode": "min"}}
SEARCH_STUDY = {
    "epochs": 4,
    "space": {"x": {"low": -3.0, "high": 3.0}, "offset": [0.0, 0.1]},
    "search": {"trials": 8, "parallel": 2},
    "final": {"seeds": 3},
}
MINIMAL_TASK = """
class Plain:
    def __init__(self, config, context): self.config, self.context = config, context
    def train_epoch(self): pass
    def evaluate(self, split): return {"loss": 1}
    def state_dict(self): return {}
    def load_state_dict(self, state): pass
"""
DETERMINISTIC_TABLES = ("results.csv", "final.csv", "validation.csv")

# `python -m orchestrator`, except that it neither imports matplotlib nor writes report.html.
MAIN_WITHOUT_PAGE = """
import sys, types
from orchestrator.cli import main
from orchestrator.report import writer
writer.LAZY_MODULES = ()
sys.modules["orchestrator.report.html"] = page = types.ModuleType("orchestrator.report.html")
page.write_html_report = lambda *_: None
main()
"""


class Project:
    writes_page = True

    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        shutil.copy(TOY_FILE, self.path)
        self.out = self.path / "runs" / "study"
        self.log = self.path / "calls.jsonl"

    def write_study(self, **keys):
        (self.path / "study.yaml").write_text(yaml.safe_dump(BASE_STUDY | keys, sort_keys=False))
        return self

    def start_run(self, *options, dashboard=False, prefix=()):
        main = ["-m", "orchestrator"] if self.writes_page else ["-c", MAIN_WITHOUT_PAGE]
        command = [*prefix, sys.executable, *main, "run", "study.yaml", *map(str, options)]
        return subprocess.Popen(
            command + ([] if dashboard else ["--no-dashboard"]),
            cwd=self.path,
            env=os.environ | {"TOY_LOG": str(self.log)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def complete_run(self, *options, **keywords):
        return wait_for_exit(self.start_run(*options, **keywords))

    def read_calls(self, event=None):
        lines = self.log.read_text().split("\n")[:-1] if self.log.exists() else []
        return [call for call in map(json.loads, lines) if event in (None, call["event"])]

    def read_rows(self, table_name):
        with (self.out / f"{table_name}.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    def read_tables(self):
        return {name: (self.out / name).read_bytes() for name in DETERMINISTIC_TABLES}

    def read_output(self, name):
        return (self.out / name).read_text()


def wait_for_exit(process, timeout=240):
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while True:
        start_cpu_seconds = time.thread_time()
        if value := condition():
            return value
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        # An expensive condition, such as a scan of all processes, gets about a tenth of a core.
        time.sleep(min(max(0.02, 10 * (time.thread_time() - start_cpu_seconds)), 0.1))


def filter_alive(processes):
    return list(filter(is_alive, processes))
