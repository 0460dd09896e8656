"""A changed range keeps the valid trials, archives the others, and selects within the new range."""

import json
import shutil
from pathlib import Path

import pytest

GRID_STUDY = {"epochs": 1, "space": {"x": [0, 1, 2]}, "final": {"seeds": 1}}


def read_search_values(project, key="x"):
    return {int(row["number"]): row[key] for row in project.read_rows("trials") if row["phase"] == "search"}


def read_selected_params(project):
    return [entry["params"] for entry in json.loads(project.read_output("selection.json"))["selections"]]


def list_files(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.glob("**/*") if path.is_file())


@pytest.mark.page
def test_narrowing_archives_excluded_runs_and_spends_their_budget_again(project, run_study):
    arms = {"a": {}, "b": {"reuse": "a"}, "plain": {"space": None}}
    study = GRID_STUDY | {"search": {"trials": 5}, "arms": arms, "select": {"top": 1, "seeds": 1}}
    project.write_study(**study | {"space": {"x": {"low": -3.0, "high": 3.0}}})
    run_study()
    old_values, old_selection = read_search_values(project), read_selected_params(project)[0]
    low = old_selection["x"] + 0.01
    kept_values = {number: x for number, x in old_values.items() if float(x) >= low}
    assert 0 < len(kept_values) < 5
    project.log.unlink()

    output = run_study("--set", f"space.x.low={low}").stdout
    values = read_search_values(project)
    assert len(set(values.values())) == 5 and kept_values.items() <= values.items()
    assert all(float(row["x"]) >= low for row in project.read_rows("trials") if row["x"])
    assert all(params["x"] >= low for params in read_selected_params(project)[:2])
    trained_keys = {call["trial"] for call in project.read_calls()}
    assert {key for key in trained_keys if "search" in key or "plain" in key} == {
        f"a/search-{number:04d}" for number in range(5, 10 - len(kept_values))
    }
    archive = project.out / "archive/1"
    archived_keys = [name.removesuffix(".json") for name in list_files(archive / "records")]
    assert len(archived_keys) == 5 - len(kept_values) + 3  # one select run and two final runs
    assert all((archive / "trials" / key / "output.log").exists() for key in archived_keys)
    assert len(list_files(archive / "state/checkpoints")) == 2
    assert f"(x was float from -3.0 to 3.0, now float from {low} to 3.0)" in output
    assert f"In a, {len(kept_values)} of 5 trials came from an earlier range" in output
    assert f"excluded {5 - len(kept_values)} further trial" in output
    assert "2 selections have been tested" in output and "mixed" not in output and "new part" not in output


def test_widening_without_budget_notes_that_new_part_is_unsearched(project, run_study):
    project.write_study(**GRID_STUDY, search={"trials": 3})
    run_study()
    project.log.unlink()
    project.write_study(**GRID_STUDY | {"space": {"x": [0, 1, 2, 3]}}, search={"trials": 3})
    assert "new part of the range of x: raise search.trials" in run_study().stdout
    assert not project.read_calls() and not (project.out / "archive").exists()
    output = run_study("--set", "search.trials=4").stdout
    assert read_search_values(project) == {0: "0", 1: "1", 2: "2", 3: "3"}
    assert "3 of 4 trials came from an earlier range" in output and "new part" not in output


def test_grid_is_narrowed_to_one_point_and_widened_again(project, run_study):
    project.write_study(**GRID_STUDY)
    run_study()
    tables = project.read_tables()
    run_study("--set", "space.x=[2]")
    assert read_selected_params(project) == [{"x": 2}]
    output = run_study().stdout
    assert read_search_values(project) == {2: "2", 3: "0", 4: "1"}
    assert project.read_tables() == tables and "2 selections have been tested" in output
    assert "x was choice of [0, 1, 2], then choice of [2], now choice of [0, 1, 2]" in output.replace(
        "\\", ""
    )


def test_other_change_is_still_rejected_and_accepting_it_applies_range(project, run_study):
    project.write_study(**GRID_STUDY)
    run_study()
    files = list_files(project.out / "records")
    options = ["--set", "space.x=[2, 3]", "--set", "space.offset=[0, 1]"]
    assert "space.offset was not set" in run_study(*options, exit_status=2).stderr
    error = run_study("--set", "space.x=[2, 3]", "--set", "search.sampler=random", exit_status=2).stderr
    assert "search.sampler was grid" in error and "space.x" not in error
    assert list_files(project.out / "records") == files and not (project.out / "archive").exists()
    run_study(*options, "--accept-change", "a reason")
    assert read_selected_params(project)[0]["x"] == 2


def test_removed_arm_keeps_its_range_history(project, run_study):
    project.write_study(**GRID_STUDY, arms={"a": {}})
    run_study("--no-test")
    run_study("--no-test", "--set", "space.x=[1, 2]")
    project.write_study(**GRID_STUDY | {"space": {}}, arms={"b": {}})
    run_study("--no-test")
    project.write_study(**GRID_STUDY | {"space": {"x": [2, 3]}}, arms={"a": {}})
    assert "excluded 2 further trials" in run_study("--no-test").stdout
    assert read_search_values(project) == {2: "2", 3: "3"}


def test_interrupted_trials_are_resumed_or_archived(project, run_study):
    project.write_study(**GRID_STUDY)
    run_study("--no-test")
    (project.out / "state/resume/default").mkdir(parents=True, exist_ok=True)
    for name in ("search-0001", "search-0002"):  # an unreadable checkpoint restarts its trial
        (project.out / f"records/default/{name}.json").unlink()
        (project.out / f"state/resume/default/{name}.pickle").touch()
    run_study("--no-test", "--set", "space.x=[0, 2, 3]")
    assert read_search_values(project) == {0: "0", 2: "2", 3: "3"}
    assert list_files(project.out / "archive/1/state/resume") == ["default/search-0001.pickle"]


def test_each_search_keeps_its_own_trials_even_if_it_is_inactive_or_added_later(project, run_study):
    def read_trials():
        rows = [row for row in project.read_rows("trials") if row["phase"] == "search"]
        return {(int(row["replicate"]), int(row["number"])): float(row["x"]) for row in rows}

    search = {"trials": 3, "replicates": 3}
    project.write_study(space={"x": {"low": -3.0, "high": 3.0}}, search=search, final={"seeds": 4})
    run_study("--no-test")
    kept_trials = {key: x for key, x in read_trials().items() if x >= 0}
    assert 0 < sum(replicate == 2 for replicate, _ in kept_trials) < 3
    interrupted_number = next(number for replicate, number in kept_trials if replicate == 1)
    name = f"default/search-{interrupted_number:04d}-replicate1"
    (project.out / f"records/{name}.json").unlink()
    (project.out / "state/resume/default").mkdir(parents=True, exist_ok=True)
    (project.out / f"state/resume/{name}.pickle").touch()
    options = ["--no-test", "--set", "space.x.low=0.0"]
    run_study(*options, "--set", "search.replicates=2")
    output = run_study(*options, "--set", "search.replicates=4").stdout
    trials = read_trials()
    assert kept_trials.items() <= trials.items() and min(trials.values()) >= 0
    assert [replicate for replicate, _ in trials] == sorted([0, 1, 2, 3] * 3)
    assert [number for replicate, number in trials if replicate == 3] == [0, 1, 2]
    assert len(list_files(project.out / "archive/1/records")) == 9 - len(kept_trials)
    assert f"{len(kept_trials)} of 12 trials came from an earlier range" in output
    assert "(x was float from -3.0 to 3.0, now float from 0.0 to 3.0)" in output


class SimulatedKill(BaseException):
    pass


@pytest.mark.parametrize("rename_count", [0, 1, 3, 5])
def test_kill_during_archiving_gives_same_run(project, run_study, monkeypatch, rename_count):
    project.write_study(**GRID_STUDY | {"space": {"x": [0, 1]}})
    run_study()
    expected_directory = shutil.copytree(project.out, project.out.with_name("expected"))
    options = ["--no-test", "--set", "space.x=[2, 3]"]
    run_study(*options, "--out", expected_directory)
    remaining_renames, rename_path = iter(range(rename_count)), Path.rename

    def raise_kill(*_):
        raise SimulatedKill

    def rename_until_kill(path, target):
        if "archive" in target.parts and next(remaining_renames, None) is None:
            raise SimulatedKill
        return rename_path(path, target)

    with monkeypatch.context() as patch, pytest.raises(SimulatedKill):
        patch.setattr(Path, "rename", rename_until_kill)
        if rename_count == 0:  # the archive exists, but the change is not committed
            patch.setattr("orchestrator.commands.range_changes.write_manifest", raise_kill)
        run_study(*options)
    run_study(*options)
    for name in ("archive", "records", "trials"):
        assert list_files(project.out / name) == list_files(expected_directory / name)
    assert project.read_output("validation.csv") == (expected_directory / "validation.csv").read_text()
