"""The commands that work on a custom task: `new`, `check --smoke`, `evaluate`, `export` and `load`."""

import json
import shlex
import sys
from pathlib import Path

import jsonschema
import optuna
import pytest
import torch
from tensorboardX.proto.event_pb2 import Event

import orchestrator
from orchestrator.study.yaml_reader import read_file
from tests.support import SEARCH_STUDY

ROOT = Path(__file__).parents[2]
SMALL_OPTIONS = ["--set", "search.trials=2", "--set", "final.seeds=2", "--set", "epochs=3"]
STUDY_FILE = "demo/study.yaml"


def replace_in_file(file, old, new):
    source = Path(file).read_text()
    assert old in source
    Path(file).write_text(source.replace(old, new))


@pytest.fixture
def starter_project(invoke_cli):
    invoke_cli("new", "demo")


@pytest.fixture
def finished_run(project, starter_project, invoke_cli):
    invoke_cli("run", STUDY_FILE, "--out", project.out, *SMALL_OPTIONS)
    return project.out


def test_new_rejects_existing_directory(starter_project, invoke_cli):
    assert "already exists" in invoke_cli("new", "demo", exit_status=2).stderr


def test_smoke_passes_valid_task_without_evaluating_test_split(project, invoke_cli):
    project.write_study(**SEARCH_STUDY, arms={"a": {}, "b": {}})
    assert invoke_cli("check", "study.yaml", "--smoke").stdout.count("ok: saved, restored") == 2
    assert project.read_calls("val") and not project.read_calls("test") and not Path("runs").exists()


TRAIN_MODE_LINE = "        self.model.train()\n"
SPARSE_BUFFER_LINE = "        self.model.register_buffer('links', torch.eye(3).to_sparse())\n"
UNSAVED_COUNTER_LINES = (
    "        self.step = getattr(self, 'step', 0) + 1\n        self.model[0].weight.data /= self.step\n"
)


@pytest.mark.parametrize(
    ("old", "new", "exit_status", "message"),
    [
        ('self.optimizer.load_state_dict(state["optimizer"])', "", 1, "self.optimizer was not restored"),
        ('self.model.load_state_dict(state["model"])', "", 1, "self.model was not restored"),
        ("        self.optimizer =", SPARSE_BUFFER_LINE + "        self.optimizer =", 0, "ok: saved"),
        (TRAIN_MODE_LINE, TRAIN_MODE_LINE + UNSAVED_COUNTER_LINES, 1, "after restoring, epoch 2 gives"),
        (TRAIN_MODE_LINE, TRAIN_MODE_LINE + "        torch.seed()\n", 0, "two runs on one seed differ"),
    ],
)
def test_smoke_detects_incomplete_state_dict(starter_project, invoke_cli, old, new, exit_status, message):
    replace_in_file("demo/task.py", old, new)
    assert message in invoke_cli("check", STUDY_FILE, "--smoke", exit_status=exit_status).stdout


def test_smoke_propagates_task_exception(project, invoke_cli):
    project.write_study(config={"fault": "raise"})
    with pytest.raises(ValueError, match="injected failure"):
        invoke_cli("check", "study.yaml", "--smoke")


def test_loaded_model_reproduces_test_score_from_any_directory(project, finished_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    rng_state = torch.get_rng_state()
    task = orchestrator.load(finished_run, "one layer", seed=2)
    assert torch.equal(rng_state, torch.get_rng_state()) and Path.cwd() == tmp_path
    [row] = [row for row in project.read_rows("final") if (row["arm"], row["seed"]) == ("one layer", "2")]
    assert task.evaluate("test")["loss"].item() == float(row["loss"])
    assert task.predict(torch.zeros(5, 2)).shape == (5, 3)
    with pytest.raises(orchestrator.InputError, match=r"name the arm\. Choose from: full, one layer"):
        orchestrator.load(finished_run)
    replace_in_file(project.path / "demo/task.py", "nn.ReLU()", "nn.Tanh()")
    with pytest.raises(orchestrator.InputError, match=r"validation loss was .* and is now"):
        orchestrator.load(finished_run, "full")


def test_evaluate_adds_metric_and_reports_it(project, finished_run, invoke_cli):
    old_rows, records = (
        project.read_rows("final"),
        [path.read_bytes() for path in sorted(finished_run.glob("records/*/*"))],
    )
    replace_in_file(
        "demo/task.py",
        '"accuracy": (',
        '"error": (logits.argmax(dim=1) != labels).float().mean(), "accuracy": (',
    )
    invoke_cli("evaluate", finished_run)
    assert "scored again on" in invoke_cli(
        "report", finished_run
    ).stdout and "| error" in project.read_output("results.md")
    for old, new in zip(old_rows, project.read_rows("final"), strict=True):
        assert float(new.pop("error")) == pytest.approx(1 - float(old["accuracy"])) and new == old
    assert records == [path.read_bytes() for path in sorted(finished_run.glob("records/*/*"))]

    replace_in_file("demo/task.py", "== labels).float()", "== labels).float().mul(100)")
    assert "which changed accuracy" in invoke_cli("evaluate", finished_run).stdout
    tables = project.read_tables()
    replace_in_file("demo/task.py", "nn.ReLU()", "nn.Tanh()")
    assert "has changed since the run" in invoke_cli("evaluate", finished_run, exit_status=2).stderr
    invoke_cli("report", finished_run)
    assert project.read_tables() == tables


def test_seeds_added_after_evaluate_are_not_averaged_across_metric_definitions(
    project, finished_run, invoke_cli
):
    replace_in_file("demo/task.py", "== labels).float()", "== labels).float().mul(100)")
    invoke_cli("evaluate", finished_run)
    replace_in_file("demo/task.py", ".mul(100)", "")
    output = invoke_cli(
        "run", STUDY_FILE, "--out", finished_run, *SMALL_OPTIONS, "--set", "final.seeds=3"
    ).stdout
    assert "Run \\`evaluate\\` again" in output
    assert {(row["accuracy_mean"], bool(row["loss_mean"])) for row in project.read_rows("results")} == {
        ("", True)
    }
    invoke_cli("evaluate", finished_run)
    assert all(0 < float(row["accuracy_mean"]) <= 1 for row in project.read_rows("results"))


def test_evaluate_redraws_figures_and_rejects_untested_run(project, invoke_cli, run_study):
    project.write_study(final={"seeds": 1})
    run_study("--no-test")
    assert "no tested final run" in invoke_cli("evaluate", project.out, exit_status=2).stderr
    run_study()
    with Path("toy.py").open("a") as file:
        file.write(
            "\n    def figures(self, directory):\n"
            "        (directory / 'epoch.txt').write_text(str(self.epoch))\n"
        )
    invoke_cli("evaluate", project.out, "--figures")
    assert (
        project.read_output("best/default/figures/epoch.txt") == "1" and len(project.read_calls("test")) == 1
    )


def test_export_contains_trials_and_curves(project, invoke_cli, run_study):
    project.write_study(**SEARCH_STUDY, arms={"a b": {}})
    run_study()
    dashboard_command, tensorboard_command = map(
        shlex.split, invoke_cli("export", project.out).stdout.splitlines()
    )
    study = optuna.load_study(study_name="a b", storage=dashboard_command[1])
    rows = [row for row in project.read_rows("trials") if row["phase"] == "search"]
    assert [(trial.state.name.lower(), trial.value, trial.params["x"]) for trial in study.trials] == [
        (row["status"], float(row["objective"]), float(row["x"])) for row in rows
    ]
    content, losses = next(Path(tensorboard_command[2]).glob("*/search-0000/events.*")).read_bytes(), []
    while content:  # a record is its length, a checksum, the event and a checksum
        length = int.from_bytes(content[:8], "little")
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        losses += [value.simple_value for value in event.summary.value if value.tag == "val/loss"]
    assert losses == pytest.approx(list(study.trials[0].intermediate_values.values()))


def test_schema_accepts_repository_studies_and_rejects_misspelled_key(invoke_cli):
    validator = jsonschema.Draft202012Validator(json.loads(invoke_cli("schema").stdout))
    validator.check_schema(validator.schema)
    patterns = ["studies/*.yaml", "examples/*/study.yaml", "orchestrator/commands/starters/*.yaml"]
    studies = [read_file(path).to_python() for pattern in patterns for path in ROOT.glob(pattern)]
    for study in studies:
        validator.validate(study)
    for invalid_keys in [{"epoch": 3}, {"search": {"sampler": "best"}}, {"space": {"lr": {"lo": 1}}}]:
        assert not validator.is_valid(studies[0] | invalid_keys)
