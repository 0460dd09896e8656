"""A file that changes while a run trains stops it, and no affected result stays in the run."""

from pathlib import Path

import pytest

from tests.provenance.support import KINDS, read_scores, write_files, write_task

# The shell stands for the user's editor.
EDIT = """\
if seed == 2 and os.path.exists("edit"):
    os.system("rm edit; echo 5 > data/value.txt")
"""
READ = 'loss = open("data/value.txt").read()\ntime.sleep(0.6 * (seed == 1))'
NATIVE_READ = 'loss = subprocess.check_output(["cat", "data/value.txt"])'
OPTIONS = ("--slots", "1", "--set", "final.seeds=3")


@pytest.mark.parametrize(
    ("kind", "read", "study"),
    [
        *((kind, READ, {}) for kind in KINDS),
        ("class", NATIVE_READ, {"watch": "data"}),
        ("class", NATIVE_READ, {"config": {"path": "data/value.txt"}}),
    ],
)
def test_restoring_the_file_gives_the_results_of_the_original_data(project, run_study, kind, read, study):
    write_files({"data/value.txt": "1", "edit": ""})
    write_task(project, kind, EDIT + read, **study)
    error = run_study(*OPTIONS, exit_status=2).stderr
    assert "The run has stopped" in error and "data: data/value.txt has changed" in error
    assert not list(project.out.glob("records/*/*seed[23].json"))
    write_files({"data/value.txt": "1"})
    assert "mixed" not in run_study(*OPTIONS).stdout
    assert read_scores(project) == [1, 1, 1]


LONG_TASK = """
import os, time
class Task:
    def __init__(self, config, context): self.total, self.epoch = 0, 0
    def train_epoch(self):
        self.epoch += 1
        if self.epoch == 2 and os.path.exists("edit"):
            os.system("echo 5 > value.txt")
        if self.epoch == 3 and os.path.exists("edit"):
            time.sleep(60)
        self.total += int(open("value.txt").read())
        time.sleep(1 if self.epoch == 1 and os.path.exists("edit") else 0)
    def evaluate(self, split): return {"loss": -self.total}
    def state_dict(self): return {"total": self.total, "epoch": self.epoch}
    def load_state_dict(self, state): vars(self).update(state)
"""


@pytest.mark.parametrize(
    ("value", "options"),
    [("1", []), ("1", ["--accept-change", "only the code"]), ("5", ["--accept-change", "fix"])],
)
def test_running_job_is_stopped_and_resumed_only_if_the_change_is_accepted(
    project, run_study, value, options
):
    write_files({"value.txt": "1", "edit": "", "task.py": LONG_TASK})
    project.write_study(task="task.py:Task", epochs=3, final={"seeds": 1})
    assert "value.txt has changed" in run_study(exit_status=2).stderr
    assert not list(project.out.glob("records/*/*"))
    Path("edit").unlink()
    write_files({"value.txt": value})
    write_files({"task.py": LONG_TASK + "UNUSED = 1" * bool(options)})
    run_study(*options)
    assert read_scores(project) == [-11 if value == "5" else -3]


def test_task_that_overwrites_its_declared_data_is_stopped(project, run_study):
    write_files({"data/value.txt": "1"})
    body = 'loss = open("data/value.txt").read()\nPath("data/value.txt").write_text(loss + "0")'
    write_task(project, "class", body, watch="data")
    assert "data/value.txt has changed" in run_study(*OPTIONS, exit_status=2).stderr
