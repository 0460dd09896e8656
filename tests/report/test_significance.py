"""What the tables claim about arms, for each way of searching them."""

from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

import orchestrator
from benchmarks import false_stars
from orchestrator.report.rank_tables import build_ranks_csv
from orchestrator.study.loader import load_study

TASK = """
import random
class Task:
    def __init__(self, config, context):
        self.config, self.seed = config, context.seed
    def train_epoch(self): pass
    def evaluate(self, split):
        config = self.config
        noise = random.Random(f"{sorted(config.items())} {self.seed} {split}").gauss(0, 0.01)
        luck = config.get("search_luck", 0) * (self.seed == 0)
        loss = config.get("offset", 0) + config.get("x", 0) + noise - luck
        return {"loss": loss * config.get("unit", 1)}
    def state_dict(self): return {}
    def load_state_dict(self, state): pass
"""
SEARCH = {"space": {"x": {"low": 0.0, "high": 0.1}}, "search": {"trials": 2, "sampler": "random"}}
ARMS = {"full": {}, "worse": {"config": {"offset": 5}}, "same": {"config": {"offset": 0.001}}}


@pytest.fixture
def run_arms(project, run_study):
    Path("task.py").write_text(TASK)

    def run(*options, **keys):
        defaults = {
            "task": "task.py:Task",
            "arms": ARMS,
            "final": {"seeds": 4},
            "report": {"baseline": "full"},
        }
        project.write_study(**defaults | keys)
        return run_study(*options).stdout, pd.read_csv(project.out / "results.csv", index_col="arm")

    return run


def list_starred_arms(output):
    return [
        line.split("|")[1].strip(" †") for line in output.splitlines() if line[:1] == "|" and "\\*" in line
    ]


@pytest.mark.page
def test_one_search_gives_no_star_until_it_is_replicated(project, run_arms):
    output, results = run_arms(**SEARCH)
    assert not list_starred_arms(output) and set(results["variance_source"]) == {"seeds"}
    assert "The selected configurations differ from that of full in loss (worse)" in output
    assert "set search.replicates to 4" in output and "after the test split" not in output
    assert "The selected configuration of “worse” is worse than that of “full”" in project.read_output(
        "report.html"
    )

    output, results = run_arms("--set", "search.replicates=4", **SEARCH)
    assert list_starred_arms(output) == ["worse"] and set(results["variance_source"]) == {"search"}
    assert list(results["loss_conclusion"].fillna("")) == ["", "worse", "inconclusive"]
    assert "paired t-test over replicates" in output and "search.replicates" not in output
    assert "Searches were added after the test split had been seen (1, then 4)" in output
    assert "80% power at the observed difference would take" in output and "replicates for same." in output
    assert "4 replicates cannot distinguish “same” from “full”" in project.read_output("report.html")


def test_unit_is_the_mean_of_a_search_s_seeds(project, run_arms):
    _, results = run_arms(
        "--set",
        "search.replicates=3",
        **SEARCH,
        arms={"full": {}, "worse": ARMS["worse"]},
        final={"seeds": 6},
    )
    means = pd.read_csv(project.out / "final.csv").groupby(["arm", "replicate"])["loss"].mean()
    assert results["loss_p"]["worse"] == pytest.approx(stats.ttest_rel(means["worse"], means["full"]).pvalue)
    interval = stats.t.interval(0.95, 2, means["full"].mean(), stats.sem(means["full"]))
    assert tuple(results.loc["full", ["loss_ci_low", "loss_ci_high"]]) == pytest.approx(interval)


def test_reuse_arm_and_unsearched_arms_need_no_replicates(run_arms):
    arms = {"full": SEARCH, "ablated": {"reuse": "full"} | ARMS["worse"], "plain": ARMS["worse"]}
    assert list_starred_arms(run_arms(arms=arms)[0]) == ["ablated"]
    output, _ = run_arms(arms=arms | {"other": {}}, report={"baseline": "plain"})
    assert list_starred_arms(output) == ["other"]


@pytest.mark.page
def test_without_baseline_the_best_arm_on_final_validation_is_the_reference(project, run_arms):
    lucky = {"config": {"offset": 1, "search_luck": 9}}
    output, results = run_arms(
        "--set", "search.replicates=4", **SEARCH, arms={"lucky": lucky, "steady": {}}, report={}
    )
    validation = pd.read_csv(project.out / "validation.csv", index_col="arm")["loss"]
    assert validation["lucky"] < validation["steady"]
    assert "| steady †" in output and "lucky †" not in output and list_starred_arms(output) == ["lucky"]
    assert set(results["reference"]) == {"steady"} and results["loss_conclusion"]["lucky"] == "worse"
    assert "differs from steady (chosen on validation)" in output
    assert "“lucky” is worse than “steady”" in project.read_output("report.html")


def test_margin_family_and_delta(run_arms):
    report = {
        "baseline": "full",
        "equivalence_margin": {"loss": 0.1, "los": 1},
        "comparison_family": ["same"],
        "show_delta": True,
    }
    output, results = run_arms(report=report)
    assert list(results["loss_conclusion"].fillna("")) == ["", "", "equivalent"]
    assert pd.isna(results["loss_p"]["worse"]) and not list_starred_arms(output)
    assert "Equivalent to full, within ±0.1 in loss (two one-sided tests): same." in output
    assert "No run reported los, so its equivalence_margin is unused" in output
    header, _, full, worse = ([cell.strip() for cell in line.split("|")] for line in output.splitlines()[:4])
    assert header[3] == "Δ loss" and not any(map(str.isdigit, full[3])) and worse[3].startswith("+")
    assert float(worse[3]) == pytest.approx(
        results["loss_mean"]["worse"] - results["loss_mean"]["full"], abs=0.01
    )


def test_added_seeds_are_disclosed(run_arms):
    run_arms(arms={"full": {}}, final={"seeds": 2})
    assert "Seeds were added after the test split had been seen (2, then 4)" in run_arms()[0]


def test_ranks_do_not_depend_on_the_unit_of_a_dataset(project, run_arms):
    datasets = {f"d{index}": {"config": {"unit": 10**index}} for index in range(7)}
    arms = {"full": {}, "other": {"config": {"offset": 1}}, "mixed": {"config": {"offset": 2}}}
    arms["mixed"]["datasets"] = {"d6": {"config": {"offset": -50}}}  # which would win an average
    output, _ = run_arms(arms=arms, datasets=datasets, final={"seeds": 1})
    ranks = orchestrator.run("study.yaml", quiet=True).ranks
    assert list(ranks["mean_rank"]) == pytest.approx([8 / 7, 15 / 7, 19 / 7]) and list(ranks["wins"]) == [
        6,
        0,
        1,
    ]
    assert list(ranks["p_value"][1:]) == pytest.approx(
        [2 * stats.binomtest(0, 7).pvalue, stats.binomtest(1, 7).pvalue]
    )
    assert list_starred_arms(output) == ["other"] and "sign test over datasets" in output
    assert list(ranks) == list(project.read_rows("ranks")[0])


def test_replicated_searches_remove_false_stars():
    counts = false_stars.measure_rates(false_stars.SETTINGS["steep"], 30, [(1, 10), (4, 4)])
    assert counts[1, 10]["differences"] > 6 and counts[1, 10]["stars"] == 0
    assert counts[4, 4]["stars"] <= 4


def test_ignored_seed_is_detected_although_the_selections_differ(run_arms):
    Path("task.py").write_text(TASK.replace("config, context.seed", "config, 42"))
    output, results = run_arms(
        "--set", "search.replicates=4", **SEARCH, arms={"full": {}, "worse": ARMS["worse"]}
    )
    assert "In full, worse, the seed had no effect" in output.replace(" and ", ", ")
    assert results["loss_std"].min() > 0 and results["loss_p"].isna().all()


def test_similar_datasets_do_not_multiply_the_luck_of_a_search():
    setting = false_stars.SETTINGS["steep"]
    keys = {
        "task": "unused.py:Task",
        "objective": {"metric": "loss", "mode": "min"},
        "report": {"baseline": "a"},
    }
    keys |= {
        "arms": {"a": {}, "b": {}},
        "datasets": {f"d{index}": {} for index in range(6)},
        "space": setting.space,
    }
    study = load_study(
        keys | {"search": {"trials": 4, "sampler": "random", "replicates": 3}, "final": {"seeds": 3}}
    ).study
    rows = []
    for seed in range(20):
        false_stars.complete_study(study := study.replace_fields(seed=seed), setting, records := [])
        table = build_ranks_csv(false_stars.analyze_records(study, records))
        rows.append(dict(zip(table.columns, table.rows[1], strict=True)))
    assert sum(row["wins"] in (0, 6) for row in rows) > 10 and sum(row["significant"] for row in rows) <= 3


def test_reference_may_lack_a_seed_but_not_its_score(project, run_study):
    Path("task.py").write_text(TASK.replace('"unit", 1)', '"unit", 1) / (self.seed != config.get("fails"))'))
    arms = {"best": {"config": {"fails": 2}}, "worse": {"config": {"offset": 5, "fails": 3}}}
    project.write_study(task="task.py:Task", arms=arms)
    run_study(exit_status=1)
    assert [(row["reference"], row["loss_conclusion"]) for row in project.read_rows("results")] == [
        ("best", ""),
        ("best", "worse"),
    ]


def test_validation_table_marks_its_own_best_arm_after_seeds_were_added(run_arms, run_study):
    run_arms(arms={"full": SEARCH, "worse": {"reuse": "full"} | ARMS["worse"]}, final={"seeds": 2})
    assert "| full †" in run_study("--no-test", "--set", "final.seeds=3").stdout


def test_searches_added_to_one_arm_or_after_reuse_are_disclosed(run_arms, run_study):
    arms = {"full": {"search": {"replicates": 2}}, "worse": ARMS["worse"]}
    run_arms(**SEARCH, arms=arms, final={"seeds": 2})
    assert "Searches were added to an arm" in run_study("--set", "search.replicates=2").stdout
    output = run_study("--out", "second", "--cache-from", "runs/study", "--set", "final.seeds=3").stdout
    assert "Seeds were added after the test split had been seen (2, then 3)" in output
    assert "The searches have unequal numbers of seeds" in output
