import re

import pytest

from orchestrator import InputError
from orchestrator.study.loader import load_study
from tests.support import BASE_STUDY

SMITH = {"published_results": {"loss": {"mean": 0.001, "std": 0.0005}}, "citation_key": "smith_2024"}


@pytest.mark.page
def test_published_rows_are_listed_in_order_and_change_no_statistic(project, run_study):
    trained = {"a": {}, "b": {"config": {"x": 0.5}}}
    project.write_study(arms=trained, report={"baseline": "a"})
    run_study()
    expected, call_count = project.read_rows("results"), len(project.read_calls())
    arms = {"Smith & Li": SMITH, "a": {}, "Doe": {"published_results": {"los": 1}}, "b": trained["b"]}
    project.write_study(arms=arms, report={"baseline": "a"})
    output = run_study().stdout
    smith, first, doe, second = project.read_rows("results")
    assert [first, second] == expected and len(project.read_calls()) == call_count
    assert {key: value for key, value in smith.items() if value} == {
        "arm": "Smith & Li",
        "loss_mean": "0.001",
        "loss_std": "0.0005",
    }
    assert [value for value in doe.values() if value] == ["Doe"]
    assert re.match(r"\| Smith & Li \\\[smith_2024\\\] § \| 0.001 ± 0.0005 +\| – ", output.splitlines()[2])
    assert "No training run reported los, so that score of Doe is not shown. Did you mean 'loss'?" in output
    assert r"Smith \& Li~\cite{smith_2024}$^\S$ & 0.001 $\pm$ 0.0005 & --" in project.read_output(
        "results.tex"
    )
    assert "Smith &amp; Li [smith_2024] §" in project.read_output("report.html")


def test_published_scores_are_averaged_only_over_all_datasets(project, run_study):
    scores = {"d1": {"published_results": {"loss": 1, "weight": 5}}, "d2": {"published_results": {"loss": 2}}}
    arms = {"Smith": {"datasets": scores}}
    project.write_study(
        arms=arms, datasets={"d1": {}, "d2": {}}, report={"average": True}, final={"seeds": 1}
    )
    run_study()
    rows = project.read_rows("results")
    assert [(row["arm"], row["loss_mean"], row["weight_mean"]) for row in rows[3:]] == [
        ("Smith", "1.0", "5.0"),
        ("Smith", "2.0", ""),
        ("Smith", "1.5", ""),
    ]


@pytest.mark.parametrize(
    ("arm", "settings", "message"),
    [
        (SMITH | {"config": {"x": 1}}, {}, "arms.s.config: not allowed in an arm with 'published_results'"),
        (SMITH, {"report": {"baseline": "s"}}, "cannot be the baseline"),
        (SMITH, {"datasets": {"d1": {}, "d2": {}}}, "name the dataset of each score"),
        (
            {"datasets": {"d": {"published_results": {"loss": 1}}}},
            {"datasets": {"d1": {}}},
            "unknown dataset",
        ),
        (SMITH | {"citation_key": r"a}\input{b"}, {}, "arms.s.citation_key"),
        ({"citation_key": "smith"}, {}, "expected at least one score"),
        ({"published_results": {"loss": "91.2 ± 0.3"}}, {}, "arms.s.published_results.loss"),
        ({"published_results": {"loss": {"mean": 1, "sd": 2}}}, {}, "loss.sd: unknown key"),
    ],
)
def test_invalid_published_arm_is_rejected(arm, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_study(BASE_STUDY | {"arms": {"a": {}, "s": arm}} | settings)
