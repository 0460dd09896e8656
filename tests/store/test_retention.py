import os
import time

import pytest

TASK = """
from pathlib import Path
from toy import Toy

class Task(Toy):
    def train_epoch(self):
        directory = self.context.folder / "weights"
        directory.mkdir()
        (directory / "model.bin").write_bytes(bytes(1000))
        (directory / "data").symlink_to(Path("data").absolute())
        return super().train_epoch()
"""


@pytest.fixture
def write_study(project):
    (project.path / "task.py").write_text(TASK)
    (project.path / "data").mkdir()
    (project.path / "data/rows.csv").touch()
    study = {"task": "task.py:Task", "space": {"offset": [2, 0, 1]}, "final": {"seeds": 1}}
    return lambda **keys: project.write_study(**study, **keys)


def list_trials_with_weights(project):
    return sorted(path.parts[-3] for path in project.out.glob("trials/*/*/weights/model.bin"))


def test_clean_removes_only_files_that_unselected_trials_wrote(project, write_study, run_study, invoke_cli):
    write_study()
    run_study()
    tables, trials = project.read_tables(), list_trials_with_weights(project)
    (note := project.out / "trials/default/search-0000/weights/notes.txt").write_text("mine")
    os.utime(note, (time.time() + 1,) * 2)
    assert "Would remove 2." in invoke_cli("clean", project.out, "--dry-run").stdout
    assert list_trials_with_weights(project) == trials and len(trials) == 4
    assert "notes.txt, which is newer" in invoke_cli("clean", project.out).stdout
    assert list_trials_with_weights(project) == [trials[0], "search-0001"]
    assert sorted(path.name for path in project.out.glob("trials/default/search-0002/*")) == [
        "epochs.jsonl",
        "output.log",
    ]
    assert note.exists() and (project.path / "data/rows.csv").exists()
    assert "nothing left to train" in run_study().stderr and project.read_tables() == tables
    assert "Disk usage: " in invoke_cli("status", project.out).stdout


def test_retention_keeps_only_selected_configuration(project, write_study, run_study):
    write_study(retention="selected", select={"top": 2, "seeds": 1})
    run_study()
    assert [name[:6] for name in list_trials_with_weights(project)] == ["final-", "search", "select"]
    assert "search-0001" in list_trials_with_weights(project) and len(project.read_rows("trials")) == 6
