"""End-to-end runs of a script task."""

import json
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.interruption import enable_interruption
from tests.support import filter_alive, wait_for_exit, wait_until

TRAIN_COMMAND = "python script.py train {config} {folder} {seed} {epochs}"
TEST_COMMAND = TRAIN_COMMAND.replace("train", "test")


@pytest.fixture
def write_script_study(project):
    shutil.copy(Path(__file__).with_name("fake_script.py"), project.path / "script.py")

    def write_study(task=None, **keys):
        task = {"command": TRAIN_COMMAND, "test": TEST_COMMAND} | (task or {})
        return project.write_study(**{"task": task, "epochs": 4, "final": {"seeds": 1}} | keys)

    return write_study


def find_live_processes(project):
    processes = []
    for pid in (call[key] for call in project.read_calls() for key in ("pid", "child") if key in call):
        with suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(pid))
    return filter_alive(processes)


def test_script_is_searched_pruned_and_tested_after_selection(project, write_script_study, run_study):
    write_script_study(
        space={"x": [1, 2, 0, 5]}, search={"parallel": 1}, final={"seeds": 2}, config={"child": True}
    )
    run_study()
    trials = [
        (row["status"], row["epochs"]) for row in project.read_rows("trials") if row["phase"] == "search"
    ]
    assert trials == [("complete", "4")] * 3 + [("pruned", "1")]
    assert not list(project.out.glob("trials/*/search-0003/script/after-*"))
    assert [(row["test_loss"], row["metric.seed"]) for row in project.read_rows("final")] == [
        ("100.25", "1.0"),
        ("100.25", "2.0"),
    ]
    assert [(call["trial"][:5], call["selected"]) for call in project.read_calls("test")] == [
        ("final", True)
    ] * 2
    assert project.read_output("best/default/seed-1/best") == "0.25"
    first_epoch = json.loads(project.read_output("trials/default/search-0000/epochs.jsonl").splitlines()[0])
    assert first_epoch == {"epoch": 1, "train": {"train_loss": 2.0}, "val": {"loss": 1.0}}
    environment = project.read_calls()[0]["environment"]
    assert (environment["OMP_NUM_THREADS"], environment["CUDA_VISIBLE_DEVICES"]) == ("1", "")
    assert not find_live_processes(project)


def test_early_stopping_kills_script_and_its_children(project, write_script_study, run_study):
    configs = [{"child": "new session"}, {"child": True, "ignores_sigterm": True}]
    arms = {f"arm{index}": {"config": config} for index, config in enumerate(configs)}
    write_script_study(config={"curve": [3, 1, 2, 0]}, arms=arms, patience=1)
    run_study()
    assert [(row["best_epoch"], row["test_loss"]) for row in project.read_rows("final")] == [
        ("2", "101.0")
    ] * 2
    assert [call["survivors"] for call in project.read_calls("test")] == [[], []]
    assert not find_live_processes(project)


def test_training_failure_is_recorded_with_its_message(project, write_script_study, run_study):
    arms_by_error = {
        "ValueError: injected failure": {"config": {"fail_at": 2}},
        "the script exited with status 3": {"config": {"status": 3}},
        "timeout: still running after 1 s": {"config": {"hang_at": 1, "child": True}, "timeout": 1},
        "more than once, but 'epochs' is 1": {"config": {"curve": [2, 1]}, "epochs": 1},
        "diverged": {"config": {"curve": [float("nan")]}},
    }
    write_script_study(
        config={"x": 1}, arms={f"arm{index}": arm for index, arm in enumerate(arms_by_error.values())}
    )
    run_study(exit_status=1)
    for row, error in zip(project.read_rows("trials"), arms_by_error, strict=True):
        assert error in row["error"]
    assert not find_live_processes(project)


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"objective": {"metric": "los", "mode": "min"}}, "never reported los. Did you mean 'loss'"),
        ({"task": {"test": "true"}}, "the test command reported no metrics"),
    ],
)
def test_missing_metric_is_recorded_as_failure(project, write_script_study, run_study, keys, error):
    write_script_study(config={"x": 1}, **keys)
    run_study(exit_status=1)
    assert error in project.read_rows("trials")[0]["error"]
    assert not find_live_processes(project)


def test_script_may_end_early_and_is_stopped_after_last_epoch(project, write_script_study, run_study):
    write_script_study(
        {"command": TRAIN_COMMAND.replace("{epochs}", "6")},
        arms={"short": {"config": {"curve": [2, 1]}}, "long": {"config": {"curve": [5, 4, 3, 2, 6, 0]}}},
    )
    assert "reported more than 4 epochs" in run_study().stderr
    assert [(row["best_epoch"], row["test_loss"]) for row in project.read_rows("final")] == [
        ("2", "101.0"),
        ("4", "102.0"),
    ]


@pytest.mark.parametrize(("schedule", "expected"), [("each epoch", "101.0"), ("at the end", "777.0")])
def test_script_test_metrics_appear_only_in_final_table(
    project, write_script_study, run_study, schedule, expected
):
    config = {"curve": [3, 1, 2, 2.5], "test_schedule": schedule}
    write_script_study(
        {"test": None, "test_metrics": "test_loss"}, config=config, space={"fail_at": [2, 9]}, patience=1
    )
    result = run_study()
    assert project.read_rows("final")[0]["test_loss"] == expected
    assert ("the model that the script had loaded when it finished" in result.stdout) == (
        schedule == "at the end"
    )
    assert "The script evaluated the test split" in result.stdout
    output_files = [*project.out.glob("records/*/search-*"), *project.out.glob("trials/*/*/epochs.jsonl")]
    for content in [
        result.stderr,
        *map(project.read_output, ["trials.csv", "validation.csv", "selection.json", *output_files]),
    ]:
        assert "test_loss 101" not in content and 'test_loss"' not in content and "test_loss," not in content


@pytest.mark.parametrize(("resumes", "checkpoint_lag"), [(False, 0), (True, 0), (True, 1)])
def test_interrupted_trial_restarts_or_resumes(
    project, write_script_study, run_study, resumes, checkpoint_lag
):
    write_script_study({"resumes": resumes}, config={"curve": [4, 3, 1, 2], "checkpoint_lag": checkpoint_lag})
    with enable_interruption(seed=1, epoch=4):
        run_study(exit_status=130)
    [script_directory] = project.out.glob("trials/*/*/script")
    (script_directory / "marker").touch()
    run_study()
    [record] = project.out.glob("records/*/*.json")
    assert json.loads(record.read_text())["curve"] == [4, 3, 1, 2]
    assert (script_directory / "marker").exists() == resumes
    assert ("Resuming after epoch 3" in script_directory.with_name("output.log").read_text()) == resumes


def test_test_command_can_be_added_and_fixed_without_retraining(project, write_script_study, run_study):
    write_script_study({"test": None}, config={"x": 1})
    assert "stops after the selection" in run_study().stderr
    write_script_study({"test": "false"}, config={"x": 1})
    assert "the test command exited with status 1" in run_study(exit_status=1).stderr
    write_script_study(config={"x": 1})
    run_study()
    assert len(project.read_calls("train")) == 1 and project.read_rows("final")[0]["test_loss"] == "100.25"
    write_script_study({"test": TEST_COMMAND + " more"}, config={"x": 1})
    assert "task.test was" in run_study(exit_status=2).stderr


SELF_EDITING_SCRIPT = """
import pathlib, sys
import helper
print("loss:", helper.VALUE + 10, "of", pathlib.Path(__file__).name, sys.argv[1:], __name__)
for name in ("main.py", "helper.py"):
    path = pathlib.Path(name)
    path.write_text(path.read_text().replace("VALUE = 1", "VALUE = 2").replace("+ 1" + "0,", "+ 20,"))
"""


@pytest.mark.parametrize("command", ["python main.py", "python -u -m main"])
def test_script_runs_from_snapshot_and_is_fingerprinted(project, run_study, command):
    Path("main.py").write_text(SELF_EDITING_SCRIPT)
    Path("helper.py").write_text("VALUE = 1\n")
    project.write_study(
        task={"command": command + " {args}", "patterns": {"loss": r"loss: (\S+)"}}, space={"x": ["a b", 2]}
    )
    run_study()
    assert [row["objective"] for row in project.read_rows("trials")] == ["11.0", "11.0"]
    assert "of main.py ['--x', 'a b'] __main__" in project.read_output(
        "trials/default/search-0000/output.log"
    )
    error = run_study(exit_status=2).stderr
    assert "main.py has changed" in error and "helper.py has changed" in error


def test_dynamically_found_module_is_snapshotted_and_fingerprinted(project, run_study):
    Path("main.py").write_text(SELF_EDITING_SCRIPT.replace('"main.py", "helper.py"', '"library/helper.py",'))
    Path("library").mkdir()
    Path("library/helper.py").write_text("VALUE = 1\n")
    task = {"command": "env PYTHONPATH=library python main.py {args}", "patterns": {"loss": r"loss: (\S+)"}}
    project.write_study(task=task, space={"x": [1, 2]})
    run_study()
    assert "library/helper.py has changed" in run_study(exit_status=2).stderr
    run_study("--accept-change", "on purpose", "--set", "arms.default={}", "--set", "arms.later={}")
    assert [row["objective"] for row in project.read_rows("trials")] == ["11.0", "11.0", "12.0", "12.0"]


FAST_SCRIPT = """
import pathlib, sys
best_file = pathlib.Path(sys.argv[2], "best")
if sys.argv[1] == "test":
    print("tested", best_file.read_text())
for epoch, loss in enumerate([3, 2, 4, 1] * (sys.argv[1] == "train"), start=1):
    if loss < 3:
        best_file.write_text(str(epoch))
    print("loss", loss)
"""


def test_script_with_patterns_cannot_run_past_early_stopping(project, run_study):
    Path("fast.py").write_text(FAST_SCRIPT)
    Path("scorer.py").write_text("raise SystemExit(1)")
    task = {"command": "python fast.py train {folder}", "test": "python scorer.py test {folder}"}
    project.write_study(
        task=task | {"patterns": {"loss": r"loss (.*)", "tested": r"tested (.*)"}}, epochs=4, patience=1
    )
    run_study(exit_status=1)
    Path("scorer.py").write_text(FAST_SCRIPT)  # code that only the test uses may be fixed
    run_study()
    assert {(row["best_epoch"], row["tested"]) for row in project.read_rows("final")} == {("2", "2.0")}
    Path("scorer.py").write_text("print('tested 0')")
    assert "scorer.py has changed" in run_study(exit_status=2).stderr


def test_early_stopping_does_not_hide_ambiguous_test_epoch(project, run_study):
    Path("train.sh").write_text("echo test 0; for n in 3 1 2 4; do echo loss $n; echo test $n; done")
    task = {"command": "sh train.sh", "patterns": {"loss": "loss (.)", "t": "test (.)"}, "test_metrics": "t"}
    project.write_study(task=task, epochs=4, patience=1, final={"seeds": 1})
    assert "the epoch of each value is ambiguous" in run_study(exit_status=1).stderr


def test_patterns_parse_output_of_any_program(project, run_study):
    Path("train.sh").write_text(r"""printf 'loss 9\r\033[1mloss 0.5,\033[0m\r\n\377\nloss %s' "$1" """)
    project.write_study(
        task={"command": "sh train.sh {x}", "patterns": {"loss": r"loss (\S+)"}},
        epochs=2,
        space={"x": [0.25, "?"]},
    )
    run_study()
    valid_row, invalid_row = project.read_rows("trials")
    assert (valid_row["epochs"], valid_row["objective"]) == (
        "2",
        "0.25",
    ) and "task.patterns.loss: expected a number, got '?'" in invalid_row["error"]
    Path("train.sh").write_text("true")
    assert "train.sh has changed" in run_study(exit_status=2).stderr


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (
            {"command": "python scrpt.py {args}"},
            "no file scrpt.py in the working directory or the study's directory. Did you mean",
        ),
        ({"command": "script.py {args}"}, "Begin with: python script.py"),
        ({"command": "python script.py {args} | tee log"}, "runs without a shell"),
        ({"command": "A=1 python script.py {args}"}, "env A=1"),
        ({"command": "python script.py {args} {epoch}"}, "{epoch} has no value. Did you mean 'epochs'?"),
        ({"command": "python script.py --o={args}"}, "must be a separate argument"),
        ({"command": "python script.py 'open"}, "no closing quotation"),
        ({"command": "python script.py"}, "never passes x to the script"),
        ({"test": "python script.py --x test {args}"}, "'--x test' has no effect"),
        ({"comand": "python script.py"}, "task.comand: unknown key. Did you mean 'command'?"),
        ({"patterns": {"loss": "loss"}}, "task.patterns.loss: needs one group"),
        ({"patterns": {"loss": "("}}, "not a regular expression"),
        ({"test_metrics": "other"}, "not both"),
        ({"test": None, "test_metrics": "loss"}, "'loss' is the objective"),
    ],
)
def test_invalid_command_is_rejected_with_line_number(write_script_study, run_study, task, message):
    write_script_study(task, config={"x": 1})
    error = run_study(exit_status=2).stderr
    assert message in error and "study.yaml:" in error


def test_smoke_and_evaluate_support_scripts(project, write_script_study, run_study, invoke_cli):
    write_script_study(config={"x": 1})
    assert "ok: 2 epochs reported" in invoke_cli("check", "study.yaml", "--smoke").stdout
    assert (
        "injected failure"
        in invoke_cli("check", "study.yaml", "--smoke", "--set", "config.fail_at=1", exit_status=1).stdout
    )
    assert not project.read_calls("test")
    run_study()
    Path("script.py").write_text(Path("script.py").read_text().replace("seed=int(seed)", "extra=7"))
    assert "which added extra" in invoke_cli("evaluate", project.out).stdout


def test_log_imports_no_library_and_does_nothing_outside_study():
    code = "import orchestrator, sys; orchestrator.log(a='text'); print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "orchestrator" in module_names and not {"numpy", "pydantic", "torch", "yaml"} & set(module_names)


def test_script_dies_with_killed_job_and_run_completes(project, write_script_study):
    write_script_study(config={"x": 1, "hang_at": 3, "child": True})
    process = project.start_run()
    wait_until(lambda: list(project.out.glob("trials/*/*/script/after-2")))
    script_processes = find_live_processes(project)
    Path("unblock").touch()
    script_processes[0].parent().kill()
    wait_until(lambda: not filter_alive(script_processes))
    assert wait_for_exit(process).returncode == 0
    assert len(project.read_calls("train")) == 2 and project.read_rows("final")[0]["test_loss"] == "100.25"
