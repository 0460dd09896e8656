"""A script whose reports are ambiguous gets an error where a score depends on them, or else a caveat."""

import json

import pytest

COUNT_CAVEAT = "each evaluation was counted as one epoch"
BEST_EPOCH_TASK = {"test": "python train.py {folder} test {best_epoch}"}
SEARCH = {"space": {"x": [1, 2]}, "search": {"parallel": 1}}


def build_counted_script(evaluation_count):
    """The second evaluation is the best, and the script reports no epoch."""
    return f"""
        if value == "test":
            sys.exit(orchestrator.log(tested_epoch=float(sys.argv[3])))
        for index in range({evaluation_count}):
            orchestrator.log(loss=abs(index - 1))
            (directory / f"after-{{index + 1}}").touch()
    """


@pytest.mark.parametrize(("task", "keys"), [({}, SEARCH), (BEST_EPOCH_TASK, {})])
def test_patience_does_not_hide_extra_evaluations(write_script, run_study, task, keys):
    write_script(build_counted_script(8), task, patience=1, **keys)
    assert "reports loss more than 4 times" in run_study(exit_status=1).stderr


def test_only_first_trial_continues_to_count_evaluations(project, write_script, run_study):
    write_script(build_counted_script(4), BEST_EPOCH_TASK, patience=1, **SEARCH)
    assert COUNT_CAVEAT not in run_study().stdout
    assert [row["epochs"] for row in project.read_rows("trials")] == ["3"] * 3
    assert [path.parts[-3] for path in project.out.glob("trials/*/*/script/after-4")] == ["search-0000"]


def test_failure_after_patience_keeps_result_with_caveat(project, write_script, run_study):
    write_script(build_counted_script(3) + "    sys.exit(1)", patience=1, **SEARCH)
    assert COUNT_CAVEAT in run_study().stdout
    assert {(row["status"], row["objective"]) for row in project.read_rows("trials")} == {("complete", "0.0")}


def test_timeout_after_patience_leaves_time_for_test_command(project, write_script, run_study):
    write_script(build_counted_script(3) + "    signal.pause()", BEST_EPOCH_TASK, patience=1, timeout=3)
    assert COUNT_CAVEAT in run_study().stdout
    assert project.read_rows("final")[0]["tested_epoch"] == "2.0"


def test_untrained_score_that_may_be_selected_has_caveat(write_script, run_study):
    body = """
        if value == "test":
            sys.exit(orchestrator.log(loss=0 if sys.argv[3] == "val" else 9))
        for epoch in range(3):
            orchestrator.log(epoch=epoch, loss=epoch)
    """
    write_script(body, {"test": "python train.py {folder} test {split}"}, epochs=9)
    assert "assumed to count its epochs from 0" in run_study().stdout


@pytest.mark.parametrize("first_file_number", [0, 1])
def test_best_epoch_never_names_file_of_next_epoch(project, write_script, run_study, first_file_number):
    body = f"""
        if value == "test":
            sys.exit(orchestrator.log(tested_loss=float(directory.read_text())))
        for epoch, loss in enumerate([3, 1, 2, 4]):
            (directory / f"{{epoch + {first_file_number}}}.pt").write_text(str(loss))
            orchestrator.log(epoch=epoch, loss=loss)
    """
    write_script(body, {"test": "python train.py {folder}/{best_epoch}.pt test"})
    if first_file_number:
        run_study()
        assert project.read_rows("final")[0]["tested_loss"] == "1.0"
    else:
        assert "numbers its files from 0" in run_study(exit_status=1).stderr


def test_model_from_after_last_epoch_is_never_tested(project, write_script, run_study):
    body = """
        if value == "test":
            sys.exit(orchestrator.log(loss=float((directory / "best").read_text())))
        for epoch in range(1, 9):
            (directory / "best").write_text(str(-epoch))
            orchestrator.log(epoch=epoch, loss=-epoch)
    """
    write_script(body, {"test": "python train.py {folder} test"})
    assert "improved after the last recorded epoch" in run_study(exit_status=1).stderr
    assert not project.read_rows("final")


def test_script_that_was_stopped_at_epochs_has_caveat(write_script, run_study):
    write_script("for epoch in range(1, 9): orchestrator.log(epoch=epoch, loss=-epoch)")
    assert "reported more than 4 epochs" in run_study().stdout


def test_undeclared_test_metric_is_never_recorded(project, write_script, run_study):
    body = """
        orchestrator.log({"test/loss": 777})
        orchestrator.log(loss=1, latest=2, test_accuracy=777)
    """
    write_script(body, epochs=1)
    assert "reported test/loss, test_accuracy during training" in run_study().stdout
    [epoch_log] = project.out.glob("trials/*/*/epochs.jsonl")
    assert json.loads(epoch_log.read_text()) == {"epoch": 1, "train": {}, "val": {"loss": 1, "latest": 2}}


def test_objective_named_like_test_metric(project, write_script, run_study):
    body = "orchestrator.log(test_loss=1, test_accuracy=2)"
    keys = {"objective": {"metric": "test_loss", "mode": "min"}, "epochs": 1}
    write_script(body, {"test_metrics": "test_accuracy"}, **keys)
    assert "the search would select on the test split" in run_study(exit_status=2).stderr
    write_script(body, **keys)
    output = run_study().stdout
    assert "The objective, test_loss, is named like a test metric" in output and "test_accuracy" in output


def test_checkpoint_from_start_of_another_training_run_has_caveat(write_script, run_study):
    body = """
        path = pathlib.Path("model.pt")
        path.exists() or path.write_text(value)
        orchestrator.log(loss=float(path.read_text()))
    """
    write_script(body, epochs=1, final={"seeds": 2})
    assert "loaded model.pt, which another training run wrote" in run_study("--slots", 1).stdout


def test_script_that_skips_training_stops_run(write_script, run_study):
    body = """
        path = pathlib.Path("model.pt")
        orchestrator.log(loss=float(path.read_text() if path.exists() else value))
        path.exists() or path.write_text(value)
    """
    write_script(body, epochs=1, **SEARCH)
    assert "loaded model.pt after it was written by" in run_study("--slots", 1, exit_status=1).output


def test_option_that_no_command_reads_is_recorded(project, write_script, run_study):
    body = """
        import argparse
        parser = argparse.ArgumentParser()
        for name in ("--rate", "--weight-decay", "--beam"):
            parser.add_argument(name, type=int)
        arguments = parser.parse_known_args()[0]
        print(arguments)
        orchestrator.log(loss=arguments.beam if value == "test" else arguments.rate)
    """
    task = {"command": "python train.py {folder} train {args}", "test": "python train.py . test {args}"}
    write_script(body, task, epochs=1, config={"rate": 1, "weight-decay": 2, "beam": 3})
    run_study()
    [record] = project.out.glob("records/*/*.json")
    assert json.loads(record.read_text())["unread_keys"] == ["weight-decay"]
