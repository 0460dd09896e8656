"""After any file of a run is truncated, a command gives the intact run's output or names that file."""

import re
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import orchestrator
from orchestrator.cli import app
from tests.interruption import enable_interruption

INTERRUPT = """
import os, signal, sys, time
def interrupt(seed, epoch):
    if os.environ.get("INTERRUPT_AT") == f"{seed}:{epoch}":
        os.kill(int(os.environ["INTERRUPT_PID"]), signal.SIGINT)
        time.sleep(600)
"""
CLASS_TASK = """
from toy import Toy
class Task(Toy):
    def train_epoch(self):
        interrupt(self.context.seed, self.epoch + 1)
        self.context.decide("size", lambda: 8)
        return super().train_epoch()
"""
SCRIPT = """
__import__("cur" + "ve")
for epoch in (1, 2):
    interrupt(sys.argv[1], epoch)
    print("loss", 5 - epoch + int(sys.argv[1]))
    open(sys.argv[2] + "/model", "w").write("loss 1.25")
"""
SCRIPT_TASK = {
    "command": "python task.py {seed} {folder}",
    "test": "cat {folder}/model",
    "patterns": {"loss": r"loss (\S+)"},
}
OUTPUT_PATTERNS = {
    "run": ["results.*", "final.csv", "validation.csv", "selection.json", "best/**/*"],
    "status": [],
    "report": ["results.*", "*.csv", "best/**/*"],
    "export": ["export/tensorboard/**/*"],
    "evaluate": ["results.*", "final.csv", "best/**/*"],
    "load": [],
}


def run_command(name, run_path):
    """Return the exit status and the outputs, or 2 and the error message."""
    if name == "load":
        try:
            return 0, float(orchestrator.load(run_path).weight)
        except orchestrator.InputError as error:
            return 2, str(error)
    arguments = [name, "study.yaml" if name == "run" else str(run_path)]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    paths = [path for pattern in OUTPUT_PATTERNS[name] for path in run_path.glob(pattern) if path.is_file()]
    # A checkpoint contains the time at which it was written.
    outputs = {path: path.stat().st_size if path.suffix == ".pt" else path.read_bytes() for path in paths}
    outputs["stdout"] = re.sub(r"Disk usage: .*", "", result.stdout)  # truncation changes it
    return result.exit_code, result.stderr if result.exit_code == 2 else outputs


def list_representative_files(run_path):
    paths = sorted(path for path in run_path.glob("**/*") if path.is_file() and path.stat().st_size)
    kinds = {re.sub(r"[0-9a-f]{12,}|\d+", "", str(path.relative_to(run_path))): path for path in paths[::-1]}
    return list(kinds.values())


@pytest.mark.parametrize("is_finished", [True, False], ids=["finished", "interrupted"])
@pytest.mark.parametrize("task_type", ["class", "script"])
def test_truncated_file_is_rebuilt_or_named(project, run_study, invoke_cli, tmp_path, task_type, is_finished):
    is_class = task_type == "class"
    Path("task.py").write_text(INTERRUPT + (CLASS_TASK if is_class else SCRIPT))
    Path("curve.py").write_text("RATE = 1")
    task = "task.py:Task" if is_class else SCRIPT_TASK
    project.write_study(task=task, epochs=2, final={"seeds": 1 if is_finished else 2}, watch="toy.py")
    if is_finished:
        run_study()
        invoke_cli("evaluate", project.out)
    else:
        with enable_interruption(seed=2, epoch=2):
            run_study("--slots", 1, exit_status=130)
        invoke_cli("report", project.out, exit_status=1)
    invoke_cli("export", project.out)
    intact_run, paths = project.out.copy(tmp_path / "intact"), list_representative_files(project.out)
    is_derived = re.compile(r"/(best|export|generated)/|/study/(?!manifest)[^/]+$").search
    # For speed, only `report` gets one file at a time. A file and its copy are never in the same group.
    large_groups = [[path for path in paths if bool(is_derived(str(path))) == flag] for flag in (True, False)]

    def run_with_truncated_files(command, group, fraction):
        """Restore each file that the command names, until it succeeds."""
        shutil.rmtree(project.out)
        intact_run.copy(project.out)
        contents = {path: path.read_bytes() for path in group}
        for path, content in contents.items():
            path.write_bytes(content[: int(fraction * len(content))])
        while (result := run_command(command, project.out))[0] == 2:
            path = Path(result[1].rpartition("error: ")[2].partition(": ")[0]).absolute()
            assert path in contents and "Restore the file, or" in result[1], result[1]
            path.write_bytes(contents.pop(path))
        return result

    for command in list(OUTPUT_PATTERNS)[: None if is_class else -1]:
        expected = run_with_truncated_files(command, [], 1)
        for group in ([path] for path in paths) if command == "report" else large_groups:
            for fraction in (0, 0.5):
                assert run_with_truncated_files(command, group, fraction) == expected, (
                    command,
                    group,
                    fraction,
                )


def test_changed_data_is_detected_without_its_fingerprints(project, run_study):
    Path("data.txt").write_text("1")
    project.write_study(final={"seeds": 1}, watch="data.txt")
    run_study()
    (project.out / "state/data.json").write_text("")
    Path("data.txt").write_text("2")
    assert "data.txt has changed" in run_study(exit_status=2).stderr


def test_deleted_selection_still_counts_as_tested(project, run_study):
    project.write_study(space={"x": [1, 0]}, search={"trials": 1, "sampler": "grid"}, final={"seeds": 1})
    run_study()
    (project.out / "state/selections/0.json").unlink()
    assert "2 selections have been tested" in run_study("--set", "search.trials=2").stdout
