"""The commands and the output files of a run with several searches per cell."""

import json
import tarfile

import optuna
import pytest
import yaml

import orchestrator
from orchestrator.report.analysis import RunAnalysis
from orchestrator.store.run_directory import RunDirectory
from tests.test_released_runs import ARCHIVE

STUDY = {
    "space": {"x": {"low": -3.0, "high": 3.0}},
    "search": {"trials": 2, "replicates": 2},
    "final": {"seeds": 3},
}
SECOND_SEARCH_SEED = 214_748


def read_analysis(path):
    return RunAnalysis.from_directory(RunDirectory(path))


def list_best_files(project):
    root = project.out / "best/default"
    return sorted(str(path.relative_to(root)) for path in root.glob("**/*") if path.is_file())


@pytest.mark.page
def test_outputs_have_selection_of_each_search(project, run_study, invoke_cli):
    project.write_study(**STUDY)
    assert "2 independent searches of 2 trials per arm" in " ".join(run_study().stdout.split())
    trials = project.read_rows("trials")
    best_values = [
        float(min(trials[start : start + 2], key=lambda row: float(row["objective"]))["x"])
        for start in (0, 2)
    ]
    assert [row["replicate"] for row in trials] == list("0011001")
    assert [row["replicate"] for row in project.read_rows("final")] == list("010")
    assert [
        (entry["replicate"], entry["final_seeds"], entry["params"]["x"])
        for entry in json.loads(project.read_output("selection.json"))["selections"]
    ] == [(0, [1, 3], best_values[0]), (1, [2], best_values[1])]
    assert list_best_files(project) == [
        *(f"replicate-0/{name}" for name in ("config.yaml", "seed-1.pt", "seed-3.pt")),
        *(f"replicate-1/{name}" for name in ("config.yaml", "seed-2.pt")),
    ]
    assert yaml.safe_load(project.read_output("best/default/replicate-1/config.yaml")) == {
        "x": best_values[1]
    }
    assert [orchestrator.load(project.out, seed=seed).config["x"] for seed in (1, 2)] == best_values
    assert f"replicate 1: x = {best_values[1]:.3g}" in project.read_output("report.html")
    invoke_cli("export", project.out)
    summaries = optuna.get_all_study_summaries(f"sqlite:///{project.out}/export/optuna.db")
    assert [item.best_trial.params["x"] for item in summaries] == best_values
    tables = project.read_tables()
    invoke_cli("evaluate", project.out)
    assert project.read_tables()["validation.csv"] == tables["validation.csv"]


def test_added_replicate_is_no_new_selection_but_is_new_sample_size(project, run_study):
    project.write_study(**STUDY)
    run_study("--set", "search.replicates=1")
    selection, best_files = project.read_output("selection.json"), list_best_files(project)
    assert "replicate" not in selection and "config.yaml" in best_files
    tables = project.read_tables()
    run_study("--no-test", "--set", "final.seeds=4")
    assert read_analysis(project.out).tested_sample_sizes == [(3, 1)]
    run_study()
    assert "config.yaml" not in list_best_files(project)
    final_rows = [row for row in project.read_rows("trials") if row["phase"] == "final"]
    assert sorted(row["replicate"] for row in final_rows if row["seed"] == "2") == ["", "1"]
    project.log.unlink()
    run_study("--set", "search.replicates=1")
    assert not project.read_calls() and project.read_tables() == tables
    assert (project.read_output("selection.json"), list_best_files(project)) == (selection, best_files)
    analysis = read_analysis(project.out)
    assert (analysis.tested_selection_count, analysis.tested_sample_sizes) == (1, [(3, 1), (3, 2)])


def test_final_run_takes_its_replicate_from_plan(project, run_study):
    project.write_study(**STUDY | {"space": {"x": [1, 30]}, "final": {"seeds": 2}})
    run_study("--set", "search.replicates=1")
    project.log.unlink()
    run_study()
    assert not project.read_calls("test")
    assert [row["replicate"] for row in project.read_rows("final")] == ["0", "1"]
    assert [row["replicate"] for row in project.read_rows("trials")] == list("001101")
    assert read_analysis(project.out).tested_sample_sizes == [(2, 1), (2, 2)]


def test_failed_search_makes_cell_incomplete_until_it_is_retried(project, run_study):
    config = {"fault": "flag", "fault_seed": SECOND_SEARCH_SEED}
    project.write_study(**STUDY, config=config, watch_exclude="flag")
    (project.path / "flag").touch()
    output = run_study("--no-test", exit_status=1).output
    assert "only 1 of 2 searches (aborted: its first 2 trials failed)" in output
    assert "trial 0 of replicate 1: " in output
    assert read_analysis(project.out).is_partial("default", test=False)
    assert "only 2 of 3 final seeds (1 from a search without a result" in run_study(exit_status=1).output
    (project.path / "flag").unlink()
    run_study("--retry-failed")
    assert [row["seed"] for row in project.read_rows("final")] == ["1", "2", "3"]
    assert read_analysis(project.out).tested_selection_count == 1


def test_no_test_averages_searches_and_clean_keeps_each_selection(project, run_study, invoke_cli):
    project.write_study(**STUDY)
    run_study("--no-test")
    scores = [float(row["objective"]) for row in project.read_rows("trials")]
    [row] = project.read_rows("validation")
    assert row["seeds"] == "2"
    assert float(row["loss"]) == pytest.approx((min(scores[:2]) + min(scores[2:])) / 2)
    names = [f"search-{number:04d}{suffix}" for suffix in ("", "-replicate1") for number in range(2)]
    files = [project.out / "trials/default" / name / "weights" for name in names]
    for file in files:
        file.write_text("weights")
        file.with_name("output.log").touch()  # or the file would be newer than its trial
    invoke_cli("clean", project.out)
    assert [file.exists() for file in files] == [
        score in (min(scores[:2]), min(scores[2:])) for score in scores
    ]


def test_check_and_run_report_replicates_without_final_seed(project, run_study, invoke_cli):
    project.write_study(**STUDY | {"search": {"trials": 1, "replicates": 4}, "final": {"seeds": 2}})
    output = invoke_cli("check", "study.yaml").stdout
    assert (
        "2 search, 0 select, 2 final" in output and f"0 and {SECOND_SEARCH_SEED} for the searches" in output
    )
    assert "Set final.seeds to 4" in output
    assert "Set final.seeds to 4" in run_study("--no-test").output and len(project.read_rows("trials")) == 2


def test_released_run_is_extended_with_replicates_and_seeds(project, invoke_cli, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(project.path)
    monkeypatch.chdir(project.path / "project")
    path = project.path / "project/runs/class-killed"
    [(seed_count, search_count)] = read_analysis(path).tested_sample_sizes
    assert (seed_count, search_count) == (read_analysis(path).study.final.seeds, 1)
    overrides = ["--set", "search.replicates=2", "--set", f"final.seeds={seed_count + 1}"]
    invoke_cli("run", "class.yaml", "--out", path, *overrides)
    analysis = read_analysis(path)
    assert analysis.tested_sample_sizes == [(seed_count, 1), (seed_count + 1, 2)]
    assert analysis.tested_selection_count == 1
    assert [file.parent.name for file in path.glob("best/*/config.yaml")] == ["fixed"]  # it has no search
