"""End-to-end runs: test split isolation, extending a run, and rejecting changes that would mix results."""

import json
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

import orchestrator
from tests.support import BASE_STUDY, SEARCH_STUDY

GRID_STUDY = {
    "epochs": 2,
    "space": {"x": [-3, -2, -1, 0]},
    "search": {"trials": 2, "sampler": "grid"},
    "final": {"seeds": 2},
}


def list_trained_trials(project, action):
    project.log.unlink(missing_ok=True)
    action()
    return sorted({call["trial"] for call in project.read_calls()})


def test_test_split_is_evaluated_once_per_final_seed_after_selection(project, run_study):
    project.write_study(
        **SEARCH_STUDY, select={}, arms={"plain": {"space": None}, "a": {}, "b": {"reuse": "a"}}
    )
    run_study()
    test_calls = project.read_calls("test")
    assert len(test_calls) == len({call["trial"] for call in test_calls}) == 9
    assert all(call["selected"] and "/final-" in call["trial"] for call in test_calls)


def test_no_test_writes_validation_table_and_next_run_resumes(project, run_study, run_uninterrupted):
    study = SEARCH_STUDY | {"arms": {"a": {}, "plain": {"space": None}}}
    project.write_study(**study)
    assert "Validation results" in run_study("--no-test").stdout
    assert not project.read_calls("test") and not (project.out / "results.csv").exists()
    assert (
        all(row["loss"] for row in project.read_rows("validation"))
        and (project.out / "selection.json").exists()
    )
    run_study()
    expected = run_uninterrupted(study)
    assert project.read_tables() == expected.read_tables() and len(project.read_calls("train")) == len(
        expected.read_calls("train")
    )


def test_extended_study_trains_only_new_runs(project, run_study):
    project.write_study(**GRID_STUDY, arms={"a": {}})
    run_study()
    tables = project.read_tables()
    assert (
        list_trained_trials(
            project, lambda: run_study("--set", "report.metrics.weight=max", "--set", "timeout=1h")
        )
        == []
    )
    assert project.read_tables() == tables and "| weight ↑" in project.read_output("results.md")
    assert [
        name[-5:] for name in list_trained_trials(project, lambda: run_study("--set", "final.seeds=3"))
    ] == ["seed3"]
    assert {
        name[0] for name in list_trained_trials(project, lambda: run_study("--set", "arms.b.config.offset=1"))
    } == {"b"}
    assert "selections" not in project.read_output("results.md")


def test_changed_selection_is_counted_in_every_table_also_after_fresh(project, run_study):
    project.write_study(**GRID_STUDY)
    run_study()
    new_trials = list_trained_trials(project, lambda: run_study("--set", "search.trials=3"))
    assert Counter(name.split("/")[1][:5] for name in new_trials) == {"searc": 1, "final": 2}
    assert len(project.read_rows("final")) == 2
    assert all(
        "2 selections have been tested" in project.read_output(name) for name in ("results.md", "results.tex")
    )
    before = project.read_tables()
    assert "3 selections have been tested" in run_study("--fresh", "--set", "config.noise=0.2").stdout
    assert (project.path / "runs/study.old-1/results.csv").read_bytes() == before["results.csv"]


def test_aborted_arm_prints_traceback_and_other_arms_complete(project, run_study):
    arms = {
        "good": {},
        "bad": {"config": {"fault": "raise"}},
        "partial": {"config": {"fault": "raise", "fault_seed": 2}},
    }
    project.write_study(**SEARCH_STUDY, arms=arms)
    result = run_study(exit_status=1)
    assert 'raise ValueError("injected failure")' in result.stderr
    assert [row["seeds"] for row in project.read_rows("results")] == ["3", "0", "2"]
    [partial_row] = [line for line in result.stdout.splitlines() if line.startswith("| partial")]
    assert "‡" in partial_row and "**" not in partial_row
    assert (
        "bad: no result (aborted" in result.stdout
        and "partial: only 2 of 3 final seeds (1 failed)" in result.stdout
    )


def test_retry_failed_trains_same_configs_again(project, run_study):
    project.write_study(
        **SEARCH_STUDY, arms={"good": {}, "bad": {"config": {"fault": "flag"}}}, watch="toy.py"
    )
    Path("flag").touch()
    run_study(exit_status=1)
    failed_values = [row["x"] for row in project.read_rows("trials") if row["arm"] == "bad"]
    Path("flag").unlink()
    assert list_trained_trials(project, lambda: run_study(exit_status=1)) == []
    assert {name[:3] for name in list_trained_trials(project, lambda: run_study("--retry-failed"))} == {"bad"}
    assert [row["x"] for row in project.read_rows("trials") if row["arm"] == "bad"][:5] == failed_values[:5]


def test_fixed_task_needs_no_option_if_no_trial_succeeded(project, run_study):
    source = (project.write_study(**GRID_STUDY).path / "toy.py").read_text()
    Path("toy.py").write_text(source.replace("self.epoch += 1", "self.epoch += undefined"))
    run_study(exit_status=1)
    Path("toy.py").write_text(source)
    run_study()
    assert {row["status"] for row in project.read_rows("trials")} == {"complete"}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("config.noise=0.2", "config.noise was not set, now 0.2 (in default)"),
        ("epochs=3", "epochs was 2, now 3"),
        ("space.y=[1, 2]", "space.y was not set, now choice of [1, 2]"),
        ("seed=1", "seed was 0, now 1"),
        ("search.sampler=tpe", "search.sampler was grid, now tpe"),
        ("config.flip={}", "config.flip was not set, now {}"),
    ],
)
def test_changed_setting_is_rejected_until_accepted(project, run_study, invoke_cli, setting, message):
    project.write_study(**GRID_STUDY)
    run_study()
    manifest = project.read_output("manifest.json")
    error = run_study("--set", setting, exit_status=2).stderr
    assert message in error and "--fresh" in error and "--accept-change" in error
    assert project.read_output("manifest.json") == manifest
    run_study("--set", setting, "--set", "search.trials=3", "--accept-change", "it is harmless")
    assert (
        json.loads(project.read_output("manifest.json"))["accepted_changes"][0]["reason"] == "it is harmless"
    )
    assert (
        "it is harmless" in run_study("--set", setting).stdout
        and "it is harmless" in invoke_cli("report", project.out).stdout
    )


def test_auto_sampler_keeps_first_resolution(project, run_study):
    project.write_study(space={"x": [0, 1, 2, 3]}, search={"trials": 2})
    run_study()
    assert "4 trials per arm (random search)" in run_study("--set", "search.trials=9").stdout


@pytest.mark.parametrize("is_declared", [True, False])
def test_changed_data_is_rejected_with_file_name(project, run_study, is_declared):
    Path("data").mkdir()
    Path("data/a.txt").write_text("1")
    project.write_study(
        config={"path": "data", "output": "later.txt"}, **({"watch": ["data"]} if is_declared else {})
    )
    run_study()
    Path("later.txt").write_text("written by the task")
    original_stat = Path("data/a.txt").stat()
    Path("data/a.txt").write_text("1")
    run_study()
    Path("data/b.txt").write_text("new")
    assert ("data/b.txt is new" in run_study(exit_status=2 if is_declared else 0).stderr) == is_declared
    Path("data/a.txt").write_text("2")
    os.utime("data/a.txt", ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert "data/a.txt has changed" in run_study(exit_status=2).stderr


def test_moved_project_trains_nothing(project, run_study, monkeypatch):
    Path("data.txt").write_text("1")
    project.write_study(**GRID_STUDY, config={"path": "data.txt"})
    run_study()
    monkeypatch.chdir(shutil.copytree(project.path, project.path.with_name("moved")))
    assert list_trained_trials(project, run_study) == []


def test_out_directory_is_untouched_if_it_is_not_run_directory(project, run_study):
    project.write_study()
    assert "contains files but no run" in run_study("--out", ".", "--fresh", exit_status=2).stderr
    assert not Path("state").exists()


def test_default_run_directory_includes_profile_names(project, run_study):
    project.write_study(name="demo", profiles={"a": {}, "b": {"epochs": 2}})
    run_study("--profile", "a", "--profile", "b")
    assert Path("runs/demo-a-b/results.csv").exists()


def test_python_api_runs_task_class(project, monkeypatch):
    monkeypatch.syspath_prepend(project.path)
    Path("api_task.py").write_text("from toy import Toy\nclass Task(Toy): pass\n")
    study = BASE_STUDY | GRID_STUDY | {"task": __import__("api_task").Task, "arms": {"=x": {}}}
    results = orchestrator.run(study, set={"final.seeds": 3}, quiet=True)
    assert results.complete and results.results["arm"].tolist() == ["=x"] and len(results.trials) == 5
    assert results.results["loss_mean"][0] == pytest.approx(results.final["loss"].mean())
    with pytest.raises(orchestrator.InputError, match="Did you mean 'epochs'"):
        orchestrator.run(BASE_STUDY | {"epocs": 2})
    del sys.modules["api_task"], sys.modules["toy"]


def test_changed_objective_cannot_be_accepted(project, run_study):
    project.write_study(**GRID_STUDY)
    run_study()
    assert (
        "another objective"
        in run_study("--set", "objective.mode=max", "--accept-change", "a reason", exit_status=2).stderr
    )
    run_study("--set", "objective.mode=max", "--set", "arms.other.space=null")  # without the stored arm
    assert (
        "another objective"
        in run_study("--set", "objective.mode=max", "--accept-change", "a reason", exit_status=2).stderr
    )


def test_best_directory_has_config_per_seed_after_accepted_change(project, run_study):
    project.write_study(config={"x": 1}, final={"seeds": 1})
    run_study()
    run_study("--set", "config.x=9", "--set", "final.seeds=2", "--accept-change", "a typo")
    assert (
        project.read_output("best/default/config.yaml"),
        project.read_output("best/default/seed-2.yaml"),
    ) == (
        "x: 1\n",
        "x: 9\n",
    )


@pytest.mark.parametrize("name", ["late.txt", "nets/big.py"])
def test_file_added_between_runs_is_fingerprinted_from_then_on(project, run_study, name):
    project.write_study(config={"path": name})
    run_study()
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("1")
    run_study()
    Path(name).write_text("9")
    assert f"{name} has changed" in run_study(exit_status=2).stderr


def test_file_written_by_task_is_not_fingerprinted(project, run_study, monkeypatch):
    monkeypatch.delenv("TOY_LOG")
    project.write_study(config={"log": "task.log"})
    for seed_count in (1, 2, 3):
        assert "mixed" not in run_study("--set", f"final.seeds={seed_count}").stdout
    assert len(Path("task.log").read_text().splitlines()) == 3 * 4  # train, val, val again and test


def test_reusing_arm_is_compared_with_source_on_same_seeds(project, run_study):
    arms = {"tuned": {}, "better": {"reuse": "tuned", "config": {"offset": -0.001}}}
    project.write_study(config={"noise": 3}, space={"x": {"low": -20.0, "high": 20.0}}, arms=arms)
    assert "| better †" in run_study().stdout
    search_loss, final_seed_loss = (float(row["loss"]) for row in project.read_rows("validation"))
    assert search_loss < final_seed_loss


@pytest.mark.parametrize(
    ("space", "arm"), [({"x": [1, 2]}, {"reuse": "a"}), ({"opt": [{"x": 1, "y": 1}, {"x": 2, "y": 2}]}, {})]
)
def test_overriding_searched_key_with_base_value_is_change(project, run_study, space, arm):
    key = "opt.x" if "opt" in space else "x"
    project.write_study(config={key: 0}, space=space, arms={"a": {}, "b": arm}, final={"seeds": 1})
    run_study()
    error = run_study("--set", f"arms.b.config.{key}=0", exit_status=2).stderr
    assert f'overridden keys was [], now ["{key}"] (in b)' in error


def test_run_resumes_if_manifest_lacks_overridden_keys(project, run_study):
    arms = {"a": {}, "b": {"reuse": "a", "config": {"x": 0}}}
    project.write_study(space={"x": [1, 2]}, arms=arms, final={"seeds": 1})
    run_study()
    manifest = json.loads(project.read_output("manifest.json"))
    for cell in manifest["cells"].values():
        del cell["settings"]["overridden keys"]
    (project.out / "manifest.json").write_text(json.dumps(manifest))
    assert "nothing left to train" in run_study().stderr


def test_selection_is_written_although_no_job_follows_it(project, run_study):
    project.write_study(space={"x": [0, 1]})
    run_study("--no-test")
    assert json.loads(project.read_output("selection.json"))["selections"][0]["params"] == {"x": 0}
