"""End-to-end runs of scripts that evaluate off the epoch boundaries, resume, or are terminated."""

import json
from pathlib import Path

import pytest

from tests.tasks.script_task.conftest import TRAIN_COMMAND


def get_final_values(project, *columns):
    [row] = project.read_rows("final")
    return tuple(row[column] for column in columns)


@pytest.mark.parametrize(
    ("epochs", "command", "length", "caption"),
    [
        (1, TRAIN_COMMAND, 1, "up to 1 epoch."),
        (4, TRAIN_COMMAND, 1, "up to 1 epoch."),
        (None, "python train.py {folder} {x}", 2.5, "up to 2.5 epochs."),
    ],
)
def test_step_evaluations_are_pruned(project, write_script, run_study, epochs, command, length, caption):
    body = f"""
        for step in range(1, 5):
            loss = float(value) + 1 / step
            orchestrator.log(epoch={length} * step / 4, loss=loss, test_loss=loss + 100)
    """
    task = {"command": command, "test_metrics": "test_loss"}
    write_script(body, task, epochs=epochs, space={"x": [2, 1, 3, 9]}, search={"parallel": 1})
    output = run_study().stdout
    trials = [(row["status"], float(row["epochs"])) for row in project.read_rows("trials")]
    assert trials == [("complete", length)] * 3 + [("pruned", length / 4), ("complete", length)]
    assert get_final_values(project, "best_epoch", "test_loss") == (str(length), "101.25")
    assert f"median pruning). Training: {caption} A training run was evaluated up to 4 times." in output


def test_evaluation_before_training_does_not_shift_pruning(project, write_script, run_study):
    body = """
        for epoch, loss in enumerate([0, 30, 20, 10, 5]):
            orchestrator.log(epoch=epoch, loss=loss + float(value))
    """
    write_script(body, space={"x": [2, 3, 4, 1, 9]}, search={"parallel": 1})
    run_study()
    assert [(row["status"], row["objective"]) for row in project.read_rows("trials")][2:] == [
        ("complete", "9.0"),
        ("complete", "6.0"),
        ("pruned", "39.0"),
    ]


def test_early_stopping_never_records_untrained_score(project, write_script, run_study):
    body = "for epoch, loss in enumerate([0, int(value), 7, 8, 9]): orchestrator.log(epoch=epoch, loss=loss)"
    write_script(body, space={"x": [6, 5]}, patience=1)
    run_study()
    assert [row["objective"] for row in project.read_rows("trials")] == ["6.0", "5.0"]


def test_patience_is_ignored_if_only_test_score_is_of_later_model(project, write_script, run_study):
    body = """
        for loss in [2, 3, 1, 4]:
            orchestrator.log(loss=loss)
        orchestrator.log(test_loss=101)
    """
    write_script(body, {"test_metrics": "test_loss"}, patience=1)
    assert "patience was not applied" in run_study().stdout
    assert get_final_values(project, "best_epoch", "test_loss") == ("3", "101.0")


def test_test_score_survives_kill_before_next_evaluation(project, write_script, run_study):
    body = """
        state_file = directory / "epoch"
        for epoch in range(int(state_file.read_text()) + 1 if state_file.exists() else 1, 5):
            orchestrator.log(epoch=epoch, loss=abs(epoch - 2))
            orchestrator.log(test_loss=epoch + 100)
            state_file.write_text(str(epoch))
            if epoch == 2:
                os.kill(os.getpid(), signal.SIGKILL)
    """
    write_script(body, {"resumes": True, "test_metrics": "test_loss"})
    run_study()
    assert get_final_values(project, "test_loss") == ("102.0",)


@pytest.mark.parametrize(
    ("labels", "patience", "expected"),
    [
        ("range(2, 9, 2)", None, "4"),
        ("range(2, 9, 2)", 2, "4"),
        ("range(1, 8, 2)", 2, "4"),
        ("range(8)", 1, "2"),
        ("range(9)", 1, "1"),
        ("[n / 2 for n in range(1, 17)]", 0.5, "1"),
    ],
)
def test_best_epoch_is_number_of_epochs_trained(project, write_script, run_study, labels, patience, expected):
    body = f"""
        if value == "test":
            sys.exit(orchestrator.log(tested_epoch=float(sys.argv[3])))
        for index, label in enumerate({labels}):
            orchestrator.log(epoch=label, loss=abs(index - 1))
    """
    write_script(body, {"test": "python train.py {folder} test {best_epoch}"}, epochs=8, patience=patience)
    assert "**Note.**" not in run_study().stdout
    assert get_final_values(project, "best_epoch", "tested_epoch") == (expected, f"{expected}.0")


def test_best_epoch_of_unlabeled_sparse_evaluations_is_rejected(write_script, run_study):
    write_script("for loss in [2, 1]: orchestrator.log(loss=loss)", {"test": "echo {best_epoch}"})
    assert "evaluated 2 times with 'epochs' 4" in run_study(exit_status=1).stderr


def test_test_score_after_training_is_never_selected(project, write_script, run_study):
    body = """
        validation, test = {"a": (1, 9), "b": (5, 0)}[value]
        for epoch, loss in [(1, validation + 1), (2, validation), (2, test)]:
            print({"eval_loss": loss, "epoch": epoch})
    """
    patterns = {"loss": "'eval_loss': ([0-9.]+)", "epoch": "'epoch': ([0-9.]+)"}
    write_script(body, {"patterns": patterns}, space={"x": ["a", "b"]})
    run_study()
    assert [row["objective"] for row in project.read_rows("trials")] == ["1.0", "5.0"]


@pytest.mark.parametrize("schedule", ["before each", "on improvement"])
def test_call_stack_identifies_score_of_untrained_model(project, write_script, run_study, schedule):
    body = """
        def print_test_score(loss):
            print("test", loss + 100)
        if value == "on improvement":
            print_test_score(9)
        for loss in [3, 2, 1, 4]:
            if value == "before each":
                print_test_score(loss)
            print("val", loss)
            if value == "on improvement" and loss < 4:
                print_test_score(loss)
    """
    task = {"patterns": {"loss": "val (.*)", "test_loss": "test (.*)"}, "test_metrics": "test_loss"}
    write_script(body, task, config={"x": schedule})
    run_study()
    assert get_final_values(project, "test_loss") == ("101.0",)


def test_unassignable_reports_stop_search(project, write_script, run_study):
    write_script("for loss in range(8, 0, -1): orchestrator.log(loss=loss)", space={"x": [1, 2]})
    assert "Report 'epoch' together with it" in run_study(exit_status=1).stderr
    assert not list(project.out.glob("records/*/*"))


def test_key_that_no_parser_consumes_stops_run(write_script, run_study):
    body = """
        import argparse
        argparse.ArgumentParser().parse_known_args()
        orchestrator.log(loss=1)
    """
    write_script(body, {"command": "python train.py {folder} {args}"}, config={"typo": 1})
    assert "the config has typo: 1, but the script's parser" in run_study(exit_status=1).stderr


def test_only_rank_0_reports(project, write_script, run_study):
    body = """
        for loss in [3, 1, 2, 4]:
            if not os.fork():
                os.environ["RANK"] = "1"
                print("val", 0)
                os._exit(orchestrator.log(test_loss=0) or 0)
            os.wait()
            print("val", loss)
            orchestrator.log(test_loss=loss + 100)
    """
    write_script(body, {"patterns": {"loss": r"val (.*)"}, "test_metrics": "test_loss"})
    run_study()
    assert get_final_values(project, "best_epoch", "test_loss") == ("2", "101.0")


VERIFIED_BODY = """
    model_file = directory / "model"
    if sys.argv[3] in ("val", "test"):
        with open("splits", "a") as file:
            print(sys.argv[3], file=file)
        sys.exit(orchestrator.log(test_loss=float(model_file.read_text()) + 100 * (sys.argv[3] == "test")))
    losses = [1, 3, 2, 4][: int(sys.argv[3])]
    for loss in losses:
        if value == "last" or loss == 1:
            model_file.write_text(str(loss))
        orchestrator.log(loss=loss)
"""
VERIFIED_TASK = {"test": "python train.py {folder} {x} {split}"}


def test_model_is_verified_before_it_is_tested(project, write_script, run_study, invoke_cli):
    write_script(VERIFIED_BODY, VERIFIED_TASK, config={"x": "best"})
    assert "reproduces the best validation score" in invoke_cli("check", "study.yaml", "--smoke").stdout
    assert "first reproduced its best validation score" in run_study().stdout
    assert get_final_values(project, "test_loss") == ("101.0",)
    assert Path("splits").read_text().split() == ["val", "val", "val", "test"]


def test_other_model_than_selected_is_never_tested(project, write_script, run_study, invoke_cli):
    write_script(VERIFIED_BODY, VERIFIED_TASK, config={"x": "last"})
    assert "is 3.0, expected 1.0" in invoke_cli("check", "study.yaml", "--smoke", exit_status=1).stdout
    assert "is 4.0, expected 1.0, as at epoch 1" in run_study(exit_status=1).stderr
    assert "test" not in Path("splits").read_text() and not project.read_rows("final")


def test_smoke_test_runs_until_infrequent_evaluations(write_script, invoke_cli):
    write_script("for n in range(5, int(sys.argv[3]) + 1, 5): orchestrator.log(epoch=n, loss=n)", epochs=20)
    assert "ok: 3 evaluations in 15 epochs" in invoke_cli("check", "study.yaml", "--smoke").stdout


@pytest.mark.parametrize("handler", ["signal.SIG_DFL", "lambda *_: sys.exit(0)"])
def test_terminated_script_is_retried_and_never_complete(project, write_script, run_study, handler):
    body = f"""
        signal.signal(signal.SIGTERM, {handler})
        for loss in [4, 3, 2, 1]:
            if loss == 2 and (value == "always" or not os.path.exists("terminated")):
                pathlib.Path(value.replace("once", "terminated")).touch()
                os.kill(os.getpid(), signal.SIGTERM)
            orchestrator.log(loss=loss)
    """
    write_script(body, vary={"x": ["once", "always"]})
    assert "a fault persisted" in run_study(exit_status=1).stderr
    run_study(exit_status=1)
    once, always = project.read_rows("trials")
    assert (once["status"], once["objective"], always["status"]) == ("complete", "1.0", "failed")
    assert (
        "in 4 attempts, also with no other job running: the script was terminated by SIGTERM"
        in always["error"]
    )


@pytest.mark.parametrize("is_killed_twice", [False, True])
def test_evaluation_skipped_at_resume_is_repeated(project, write_script, run_study, is_killed_twice):
    body = f"""
        state_file = directory / "epoch"
        marker = (directory if {is_killed_twice} else pathlib.Path()) / "kill"
        for epoch in range(int(state_file.read_text()) + 1 if state_file.exists() else 1, 5):
            state_file.write_text(str(epoch))
            if epoch == 2 and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            orchestrator.log(epoch=epoch, loss=[4, 1, 2, 3][epoch - 1], test_loss=epoch)
    """
    write_script(body, {"resumes": True, "test_metrics": "test_loss"})
    if is_killed_twice:
        assert "twice resumed past an evaluation" in run_study(exit_status=1).stderr
        assert not list(project.out.glob("records/*/*"))
        return
    assert "**Note.**" not in run_study().stdout
    [record] = project.out.glob("records/*/*.json")
    assert json.loads(record.read_text())["curve"] == [4, 1, 2, 3]
    assert get_final_values(project, "best_epoch", "test_loss") == ("2", "2.0")


@pytest.mark.parametrize(
    ("action", "exit_status"), [("'store_true'", 0), ("argparse.BooleanOptionalAction", 1)]
)
def test_released_run_is_extended_unless_its_script_missed_a_value(
    project, write_script, run_study, action, exit_status
):
    body = f"""
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--x", action={action}, default={bool(exit_status)})
        orchestrator.log(loss=parser.parse_known_args()[0].x)
    """
    write_script(body, {"command": "python train.py {folder} {seed} {args}"}, config={"x": False})
    run_study()
    manifest = json.loads(project.read_output("manifest.json"))
    settings = manifest["cells"]["default"]["settings"]["task"]
    del settings["first_epoch"], settings["patterns"]["epoch"]
    (project.out / "manifest.json").write_text(json.dumps(manifest))
    assert "nothing left to train" in run_study().stderr
    output = run_study("--set", "final.seeds=2", exit_status=exit_status).stderr
    assert ("did not receive x: false. Use --fresh" in output) == bool(exit_status)


def test_new_epoch_pattern_is_a_change(write_script, run_study):
    write_script("orchestrator.log(loss=2)")
    run_study()
    assert "task.patterns.epoch" in run_study("--set", "task.patterns.epoch=epoch (.)", exit_status=2).stderr
