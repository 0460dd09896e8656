import shutil
import subprocess

import pandas as pd
import pytest
import torch
import yaml
from markdown_it import MarkdownIt
from scipy.stats import ttest_rel

from orchestrator.study.yaml_reader import read_file
from tests.support import MINIMAL_TASK, SEARCH_STUDY

SPECIAL_NAMES = ["z_A only & 5%", "<script>", "=1+1", "[a]|*b*", "../up", "Full", "full", "σ\\x{~^#$}\nnext"]


def test_tables_have_documented_columns(project, run_study):
    project.write_study(**SEARCH_STUDY, arms={"b": {}, "a": {"space": None}}, report={"baseline": "a"})
    output = run_study().stdout
    suffixes = ["mean", "std", "ci_low", "ci_high", "delta", "p"]
    results, final = project.read_rows("results"), project.read_rows("final")
    assert list(results[0]) == [
        "arm",
        "dataset",
        "seeds",
        *(f"{metric}_{suffix}" for metric in ("loss", "weight") for suffix in suffixes),
        *("loss_conclusion", "weight_conclusion", "reference", "variance_source"),
    ]
    assert list(final[0]) == ["arm", "dataset", "seed", "replicate", "best_epoch", "loss", "weight"]
    assert list(project.read_rows("trials")[0]) == (
        [
            "arm",
            "dataset",
            "phase",
            "number",
            "seed",
            "replicate",
            "status",
            "epochs",
            "best_epoch",
            "objective",
            "seconds",
            "error",
            "x",
            "offset",
        ]
    )
    assert [(row["arm"], row["dataset"], row["seeds"]) for row in results] == [("b", "", "3"), ("a", "", "3")]
    assert float(results[0]["loss_mean"]) == pytest.approx(
        sum(float(row["loss"]) for row in final[:3]) / 3, rel=1e-14
    )
    assert output == project.read_output("results.md")
    assert (
        "8 trials per arm (TPE, median pruning), of which 3 guided by earlier results; a: nothing to search"
        in output
        and "3 training seeds" in output
    )
    # No value is bold in a column that has no direction.
    assert float(results[1]["loss_mean"]) < float(results[0]["loss_mean"])
    assert [(line[:5], line.count("**")) for line in output.splitlines()[2:4]] == [
        ("| b  ", 0),
        ("| a †", 2),
    ]


def test_best_directory_contains_selected_config_and_tested_checkpoints(project, run_study):
    project.write_study(**SEARCH_STUDY, config={"weights": {0: 1.5}})
    run_study("--set", "config.note='1e3'")
    [selection] = yaml.safe_load(project.read_output("selection.json"))["selections"]
    complete_trials = [
        row for row in project.read_rows("trials") if (row["phase"], row["status"]) == ("search", "complete")
    ]
    best_trial = min(complete_trials, key=lambda row: float(row["objective"]))
    assert (selection["trial"], selection["params"]["x"]) == (
        int(best_trial["number"]),
        float(best_trial["x"]),
    )
    assert project.read_rows("validation")[0]["loss"] == best_trial["objective"]
    config = read_file(project.out / "best/default/config.yaml").to_python()
    assert config == {"note": "1e3", "weights": {0: 1.5}, **selection["params"]}
    for row in project.read_rows("final"):
        state = torch.load(project.out / f"best/default/seed-{row['seed']}.pt", weights_only=False)
        assert (state["weight"].item(), state["epoch"]) == (float(row["weight"]), int(row["best_epoch"]))


@pytest.fixture
def special_name_project(project, run_study):
    arms = {name: {"config": {"x": index}} for index, name in enumerate(SPECIAL_NAMES)}
    report = {"baseline": "full", "latex_labels": {"loss": r"L$_{2}$"}}
    project.write_study(final={"seeds": 2}, arms=arms, datasets={"d_1": {}, "50%": {}}, report=report)
    run_study()
    return project


def test_tables_escape_special_characters_in_names(special_name_project):
    assert [row["arm"] for row in special_name_project.read_rows("results")[::2]] == [
        name.replace("=1", "'=1") for name in SPECIAL_NAMES
    ]
    assert len(list(special_name_project.out.glob("best/*/*/config.yaml"))) == 2 * len(SPECIAL_NAMES)
    tokens = MarkdownIt("commonmark").enable("table").parse(special_name_project.read_output("results.md"))
    first_cells = [tokens[index + 2] for index, token in enumerate(tokens) if token.type == "tr_open"]
    assert [[(child.type, child.content) for child in cell.children] for cell in first_cells] == [
        [("text", name.replace("\n", " "))]
        for name in ["arm", *SPECIAL_NAMES] * 2  # the scores and the ranks
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_table_compiles(special_name_project):
    tex = special_name_project.read_output("results.tex")
    assert (
        r"L$_{2}$ $\downarrow$" in tex and r"\multicolumn{2}{c}{50\%}" in tex and tex.count(r"\textbf") == 3
    )
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{results}\end{document}"
    (special_name_project.out / "paper.tex").write_text(paper)
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=special_name_project.out, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout


def test_slices_have_separate_table_and_mean_is_empty_if_seed_is_non_finite(project, run_study):
    (project.path / "sliced.py").write_text(
        "from toy import Toy\n"
        "class Sliced(Toy):\n"
        "    def evaluate(self, split):\n"
        "        partly_nan = float('nan') if self.context.seed == 2 else 1\n"
        "        counts = {'left/count': 1200, 'right/count': self.context.seed}\n"
        "        return {'loss': 1, 'left/loss': 2, 'right/loss': 3, 'partly_nan': partly_nan,\n"
        "                'seed': 7, **counts}\n"
    )
    project.write_study(task="sliced.py:Sliced", report={"metrics": {"loss": "min", "partly_nan": "min"}})
    output = run_study().stdout
    assert "| left: loss ↓ | right: loss ↓ |" in output and "partly_nan is left empty for default" in output
    assert "Counts: left 1,200." in output
    assert project.read_rows("results")[0]["partly_nan_mean"] == ""
    assert {"seed": "1", "metric.seed": "7.0"}.items() <= project.read_rows("final")[0].items()


COMPARE_HOOK_SOURCE = """
class Comparing(Plain):
    def evaluate(self, split):
        (self.context.folder / split).write_text(str(self.config["x"] * self.context.seed))
        return super().evaluate(split)
    @staticmethod
    def compare(arm, baseline):
        read_score = lambda directory: float((directory / "test").read_text())
        gap = sum(read_score(arm[seed]) - read_score(baseline[seed]) for seed in arm)
        return {"gap": gap, "verdict": "=far" if gap > 5 else None, "pairs": len(arm)}
    @staticmethod
    def describe_comparison():
        return "The summed gap."
"""


def test_compare_hook_receives_arm_and_baseline_trial_directories(project, run_study, invoke_cli):
    (project.path / "comparing.py").write_text(MINIMAL_TASK + COMPARE_HOOK_SOURCE)
    arms = {name: {"config": {"x": x}} for name, x in (("one", 1), ("two", 2), ("four", 4))}
    project.write_study(
        task="comparing.py:Comparing", arms=arms, final={"seeds": 2}, report={"baseline": "one"}
    )
    output = run_study().stdout
    assert project.read_output("comparisons.csv").splitlines() == [
        "arm,dataset,baseline,gap,verdict,pairs",
        "two,,one,3.0,,2",
        "four,,one,9.0,'=far,2",
    ]
    assert "The summed gap." in output and invoke_cli("report", project.out).stdout == output
    run_study("--set", "report.baseline=four")
    assert [(row["arm"], row["gap"]) for row in project.read_rows("comparisons")] == [
        ("one", "-9.0"),
        ("two", "-6.0"),
    ]
    run_study("--set", "report.baseline=null")
    assert not project.read_rows("comparisons")


def test_average_over_datasets_is_computed_per_seed(project, run_study):
    datasets = {"near": {"config": {"x": 1.5}}, "far": {"config": {"x": 3}}}
    arms = {"plain": {}, "noisy": {"config": {"noise": 0.5}}}
    report = {"average": True, "baseline": "plain"}
    project.write_study(epochs=3, datasets=datasets, arms=arms, final={"seeds": 3}, report=report)
    run_study()
    means = pd.read_csv(project.out / "final.csv").groupby(["arm", "seed"]).loss.mean()
    row = pd.read_csv(project.out / "results.csv").set_index(["arm", "dataset"]).loc["noisy", "average"]
    expected = means["noisy"].mean(), means["noisy"].std(), ttest_rel(means["noisy"], means["plain"]).pvalue
    assert (row.loss_mean, row.loss_std, row.loss_p) == pytest.approx(expected)
    assert "average: loss" in project.read_output("results.md")


def test_average_is_empty_if_arm_has_no_result_on_one_dataset(project, run_study):
    arms = {"plain": {}, "broken": {"datasets": {"far": {"config": {"fault": "raise"}}}}}
    project.write_study(
        datasets={"near": {}, "far": {}}, arms=arms, final={"seeds": 2}, report={"average": True}
    )
    run_study(exit_status=1)
    averages = {row["arm"]: row for row in project.read_rows("results") if row["dataset"] == "average"}
    assert averages["plain"]["loss_mean"] and averages["broken"]["loss_mean"] == ""
