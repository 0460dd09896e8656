"""No command deletes or overwrites a file that it did not write."""

import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

from orchestrator.store.generated_files import GeneratedFiles
from orchestrator.store.run_directory import RunDirectory


def read_files(directory):
    return {
        str(path.relative_to(directory)): path.read_text()
        for path in directory.glob("**/*")
        if path.is_file()
    }


@pytest.fixture
def publish(tmp_path):
    files = GeneratedFiles(RunDirectory(tmp_path), tmp_path / "out")
    return lambda **contents: files.publish(
        {tmp_path / "out" / name: item for name, item in contents.items()}
    )


def test_only_unedited_generated_files_are_replaced_or_deleted(tmp_path, publish):
    publish(stale=b"1", updated=b"1", edited=b"1", edited_stale=b"1", edited_updated=b"1")
    for name in ("edited", "edited_stale", "edited_updated", "added", "colliding"):
        (tmp_path / "out" / name).write_text("user")
    publish(updated=b"2", edited=b"1", edited_updated=b"2", colliding=b"2")
    user_files = dict.fromkeys(["edited", "edited_stale", "added"], "user")
    assert read_files(tmp_path / "out") == user_files | dict.fromkeys(
        ["updated", "edited_updated", "colliding"], "2"
    )
    (tmp_path / "out" / "colliding").write_text("user again")
    publish(colliding=b"3")
    assert read_files(tmp_path / "replaced/out") == {
        "edited_updated": "user",
        "colliding": "user",
        "colliding-2": "user again",
    }


def test_files_are_recognized_after_new_timestamps_or_a_truncated_index(tmp_path, publish):
    publish(stale=b"1", kept=b"1")
    os.utime(tmp_path / "out" / "stale", (0, 0))
    publish(kept=b"1")
    (tmp_path / "state/generated/out/index.json").write_text("{")
    publish(kept=b"1")
    publish(kept=b"2")
    assert read_files(tmp_path / "out") == {"kept": "2"} and not (tmp_path / "replaced").exists()


def test_hard_link_becomes_independent_copy(tmp_path, publish):
    (source := tmp_path / "checkpoint").write_text("weights")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "model").hardlink_to(source)
    publish(model=source)
    assert read_files(tmp_path / "out") == {"model": "weights"}
    (tmp_path / "out" / "model").write_text("overwritten")
    assert source.read_text() == "weights"


@pytest.mark.page
def test_report_and_export_keep_added_files(project, run_study, invoke_cli):
    project.write_study(space={"x": [1, 2]}, final={"seeds": 1})
    run_study()
    invoke_cli("export", project.out)
    names = [
        "best/default/seed-1-tuned.pt",
        "best/default/figures/a.svg",
        "figures/report/a.pdf",
        "export/notes",
    ]
    for path in (project.out / name for name in [*names, "export/optuna.db"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("user")
    invoke_cli("report", project.out)
    invoke_cli("export", project.out)
    assert {project.read_output(name) for name in [*names, "replaced/export/optuna.db"]} == {"user"}
    assert (project.out / "export/optuna.db").read_bytes().startswith(b"SQLite")


def test_best_outlasts_trials_but_not_its_selection(project, run_study, invoke_cli):
    Path("train.sh").write_text('echo "$1" > "$2/model-$1"; echo "loss $1"')
    task = {"command": "sh train.sh {x} {folder}", "test": "echo loss 0", "patterns": {"loss": "loss (.)"}}
    project.write_study(
        task=task,
        epochs=1,
        space={"x": [2, 3, 1]},
        search={"trials": 2, "sampler": "grid"},
        final={"seeds": 1},
    )
    run_study()
    shutil.rmtree(project.out / "trials")
    invoke_cli("report", project.out)
    assert read_files(project.out / "best/default/seed-1") == {"model-2": "2\n"}
    run_study("--set", "search.trials=3")
    assert read_files(project.out / "best/default/seed-1") == {"model-1": "1\n"}


def test_unindexed_hard_link_of_earlier_selection_is_removed(project, run_study, invoke_cli):
    project.write_study(final={"seeds": 1})
    run_study()
    shutil.rmtree(project.out / "state/generated")
    [checkpoint] = project.out.glob("state/checkpoints/*/*.pt")
    (project.out / "best/default/seed-9.pt").hardlink_to(checkpoint)
    (project.out / "best/default/toy.py").hardlink_to("toy.py")
    invoke_cli("report", project.out)
    assert {path.name for path in project.out.glob("best/default/*")} == {
        "config.yaml",
        "seed-1.pt",
        "toy.py",
    }


def test_run_keeps_edited_table_cached_file_and_partial_file(project, run_study):
    project.write_study(final={"seeds": 1})
    run_study()
    table = project.read_output("results.tex")
    for name in ("results.tex", "cache/notes", ".download.partial"):
        (project.out / name).write_text("user")
    run_study()
    assert project.read_output("results.tex") == table
    run_study("--set", "epochs=2", "--accept-change", "a reason")
    assert read_files(project.out / "replaced") == {"results.tex": "user", "cache/notes": "user"}
    assert project.read_output(".download.partial") == "user"


def test_figures_hook_keeps_what_the_task_wrote(project, run_study, invoke_cli):
    Path("task.py").write_text(
        "import os, toy\n"
        "class Task(toy.Toy):\n"
        "    def train_epoch(self):\n"
        "        (self.context.folder / 'figures').mkdir(exist_ok=True)\n"
        "        (self.context.folder / 'figures/curve').write_text('training')\n"
        "    def figures(self, folder):\n"
        "        (folder / os.environ.get('FIGURE', 'first')).write_text('hook')\n"
    )
    project.write_study(task="task.py:Task", final={"seeds": 1})
    run_study()
    assert read_files(project.out / "best/default/figures") == {"curve": "training", "first": "hook"}
    with mock.patch.dict(os.environ, FIGURE="second"):
        invoke_cli("evaluate", project.out, "--figures")
    assert read_files(project.out / "best/default/figures") == {"curve": "training", "second": "hook"}


@pytest.mark.parametrize("other_names", [[], ["manifest.json"]])
def test_out_rejects_directory_whose_state_is_not_a_run(project, run_study, other_names):
    project.write_study()
    Path("mine/state/attempts/first").mkdir(parents=True)
    for name in ("state/attempts/first/notes", *other_names):
        Path("mine", name).write_text("{}")
    files = read_files(Path("mine"))
    run_study("--out", "mine", "--fresh", exit_status=2)
    assert read_files(Path("mine")) == files
