import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import orchestrator
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.sampling import estimate_sampling
from orchestrator.store.run_directory import RunDirectory
from tests.support import MINIMAL_TASK

TASK = (
    MINIMAL_TASK
    + """
import os
import numpy as np
import orchestrator

class Examples(Plain):
    def evaluate(self, split):
        data = np.random.default_rng(0)
        difficulties = data.normal(size=200) + data.normal(size=20).repeat(10)
        losses = difficulties * self.config["x"] + np.random.normal(np.random.normal(3, 0.2), 0.1, 200)
        extra_scores = {"gap": losses} if self.config.get("has_gap") else {}
        orchestrator.log_examples({"loss": losses} | extra_scores, groups=np.arange(200) // 10)
        if split == "test" and self.context.seed == 1 and self.config["x"] == 1 and os.path.exists("kill"):
            orchestrator.log_examples({"loss": [0.0]})
            os.remove("kill")
            os.kill(os.getpid(), 9)
        return {"loss": losses.mean(), "size": 200} | dict.fromkeys(extra_scores, losses.mean())
"""
)
STUDY = {
    "task": "task.py:Examples",
    "epochs": 1,
    "arms": {"a": {"config": {"x": 1}}, "b": {"config": {"x": 2}}},
    "final": {"seeds": 2},
    "report": {"baseline": "a"},
}
SCRIPT = """
import sys
import orchestrator
losses = [1.0, 2.0, 4.0] if sys.argv[1] == "val" else [1.0, 2.0, 8.0]
orchestrator.log_examples({sys.argv[2]: losses})
print(f"loss {7 / 3:.2f}" if sys.argv[2] == "test_loss" else "")
print(f"{sys.argv[2]} {sum(losses) / 3:.2f}")
"""


def list_example_files(directory, arm="*"):
    return sorted(directory.glob(f"trials/{arm}/**/example_scores.csv"))


def read_group_means(directory, arm):
    files = list_example_files(directory, arm)
    return np.array([pd.read_csv(file).groupby("example_group")["loss"].mean() for file in files])


@pytest.mark.page
def test_intervals_use_searches_as_units_and_appear_in_every_output(project, invoke_cli):
    Path("task.py").write_text(TASK)
    search = {"space": {"y": [0, 1]}, "search": {"trials": 1, "replicates": 2}, "final": {"seeds": 4}}
    project.write_study(**STUDY | search, retention="selected")
    results = orchestrator.run("study.yaml", quiet=True, dashboard=False)
    assert [file.parent.name[:5] for file in list_example_files(project.out)] == ["final"] * 8
    first, second = results.sampling.itertuples()
    assert (second.examples, second.groups, second.variance_source) == (200, 20, "search")
    assert [first.mean, second.mean] == results.results["loss_mean"].tolist() and np.isnan(first.delta)

    files = {arm: list_example_files(project.out, arm) for arm in "ab"}
    order = {arm: np.argsort([int(file.parent.name.split("seed")[1]) for file in files[arm]]) for arm in "ab"}
    a, b = (read_group_means(project.out, arm)[order[arm]].reshape(2, 2, 20).mean(axis=0) for arm in "ab")
    residuals = b - b.mean(axis=0) - b.mean(axis=1, keepdims=True) + b.mean()
    variance = (
        stats.sem(b.mean(axis=0)) ** 2 + stats.sem(b.mean(axis=1)) ** 2 - (residuals**2).sum() / 19 / 40
    )
    assert second.se == pytest.approx(variance**0.5)
    expected = stats.ttest_rel(b.mean(axis=0), a.mean(axis=0)).confidence_interval()
    assert (second.delta_ci_low, second.delta_ci_high) == pytest.approx(expected, rel=1e-5)
    for name in ("results.md", "results.tex", "report.html"):
        assert "(200 examples in 20 groups) and the variation between replicates" in project.read_output(name)


def test_intervals_survive_kill_and_cache_from_and_are_added_by_evaluate(project, invoke_cli, run_study):
    Path("task.py").write_text(TASK)
    project.write_study(**STUDY | {"report": {"show_delta": True}})
    run_study("--no-test")
    assert not list_example_files(project.out)
    Path("kill").touch()
    run_study()
    assert (
        not Path("kill").exists() and [row["groups"] for row in project.read_rows("sampling")] == ["20"] * 2
    )
    expected = project.read_output("sampling.csv")
    assert sum(bool(row["delta_ci_low"]) for row in project.read_rows("sampling")) == 1
    assert "The intervals in the table 'study with test set sampling'" in project.read_output("results.md")
    run_study("--out", "copy", "--cache-from", project.out)
    assert Path("copy/sampling.csv").read_text() == expected
    for file in list_example_files(project.out):
        file.unlink()
    invoke_cli("report", project.out)
    assert not project.read_rows("sampling")
    invoke_cli("evaluate", project.out)
    assert project.read_output("sampling.csv") == expected


def test_inconsistent_examples_give_cause_instead_of_interval(project, invoke_cli, run_study, tmp_path):
    Path("task.py").write_text(TASK)
    project.write_study(**STUDY)
    run_study()

    def edit_files(arm, file_count, edit):
        directory = RunDirectory(shutil.copytree(project.out, tmp_path / "edited", dirs_exist_ok=True))
        for index, file in enumerate(list_example_files(directory.path, arm)[:file_count]):
            edit(pd.read_csv(file), index).to_csv(file, index=False)
        estimate = estimate_sampling(directory, RunAnalysis.from_directory(directory))[1]
        assert estimate.delta.interval.ci_low is None
        return estimate.mean.interval.ci_low is not None, estimate.cause

    def shift_groups(frame, _):
        return frame.assign(example_group=frame.example_group + 1)

    def shuffle_without_groups(frame, index):
        return frame[["loss"]].sample(frac=1, random_state=index)

    for arm, file_count, edit, has_interval, cause in [
        ("b", 1, lambda frame, _: frame.assign(loss=1), False, "have the mean 1, but it reported"),
        ("b", 1, lambda frame, _: frame.assign(loss="x"), False, "example_scores.csv:2: column 'loss'"),
        ("b", 1, shift_groups, False, "differ in their test examples or groups"),
        ("b", 2, shift_groups, True, "the test examples or groups differ from those of a"),
        (
            "b",
            2,
            lambda frame, _: frame[["loss"]],
            True,
            "the test examples or groups differ from those of a",
        ),
        ("b", 2, shuffle_without_groups, False, "as if the examples or their order differed"),
        ("b", 2, lambda frame, _: frame.assign(example_group=0), False, "in one group"),
        ("a", 1, shift_groups, True, "the reference arm, a, has no interval"),
    ]:
        actual = edit_files(arm, file_count, edit)
        assert actual[0] == has_interval and cause in actual[1]

    for arm in "ab":
        list_example_files(project.out, arm)[0].unlink()
    invoke_cli("report", project.out)
    assert (
        "No interval covers the sampling of the test set for loss and size of a and b (seed"
        in project.read_output("results.md")
    )


def test_metric_that_reference_lacks_has_interval_and_no_cause(project, run_study):
    Path("task.py").write_text(TASK)
    arms = STUDY["arms"] | {"b": {"config": {"x": 2, "has_gap": True}}}
    project.write_study(**STUDY | {"arms": arms, "final": {"seeds": 1}})
    run_study()
    [row] = [row for row in project.read_rows("sampling") if row["metric"] == "gap"]
    assert row["ci_low"] and (row["arm"], row["delta"], row["cause"]) == ("b", "", "")


@pytest.mark.parametrize(
    "task",
    [
        {"command": "python train.py val loss", "test": "python train.py {split} loss"},
        {"command": "python train.py test test_loss", "test_metrics": ["test_loss"]},
    ],
)
def test_script_saves_examples_only_when_final_run_is_tested(project, run_study, task):
    Path("train.py").write_text(SCRIPT)
    patterns = {name: rf"^{name} (\S+)" for name in ["loss", *task.get("test_metrics", [])]}
    task = task | {"command": task["command"] + " {y}", "patterns": patterns}
    project.write_study(task=task, epochs=1, space={"y": [0, 1]}, search={"trials": 1}, final={"seeds": 1})
    run_study()
    [file], [row] = list_example_files(project.out), project.read_rows("sampling")
    assert file.parent.parent.name.startswith("final")
    expected = stats.t.interval(0.95, 2, 3.67, stats.sem([1, 2, 8]))
    assert (float(row["ci_low"]), float(row["ci_high"])) == pytest.approx(expected)
    assert "with one seed, not the variation between seeds" in project.read_output("results.md")
