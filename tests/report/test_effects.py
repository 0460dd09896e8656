"""The effects of the keys of `vary`, and the tables that show those keys as columns."""

import io
import random
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from scipy import stats

import orchestrator
from orchestrator.planning.jobs import Record
from orchestrator.report import latex, markdown, terminal
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.comparisons import Comparisons
from orchestrator.report.effects import build_effects_table, compute_effects
from orchestrator.report.html.effect_sections import MAX_EFFECTS, build_effect_sections, describe_effect
from orchestrator.report.layout import build_tables
from orchestrator.store.manifest import Manifest
from tests.planning.simulation import build_study, run_plan
from tests.support import BASE_STUDY

GRID = {"a": [0, 1], "b": [0, 1]}
SEARCH = {"space": {"x": {"low": 0.0, "high": 1.0}}, "search": {"trials": 2, "sampler": "random"}}
SPECIAL_VALUES = ["z_A & 5%", "<script>", "[a]|*b*", "$x^\nnext", "=1+1", -1, None, [1, 2], {"k": "v"}]


def compute_loss(config, seed):
    noise = random.Random(repr((config, seed))).gauss(0, 0.1)
    return noise + (config["a"] == 1) * (1 + 2 * (config.get("b") == 1)) + config.get("x", 0) / 10


def analyze_study(compute_loss=compute_loss, **settings):
    """Simulate a run. A final run fails if `compute_loss` raises KeyError."""

    def train(job):
        try:
            loss = compute_loss(job.config, job.trial.seed)
        except KeyError:
            return Record(trial=job.trial, status="failed", error="simulated failure")
        test = None if job.selection_index is None else {"loss": loss}
        fields = {"curve": [loss or 0.0], "best_epoch": 1, "validation": {"loss": loss or 0.0}, "test": test}
        return Record(trial=job.trial, status="complete", **fields)

    study = build_study(**{"vary": GRID, "epochs": 1, "final": {"seeds": 4}} | settings)
    manifest = Manifest.model_construct(study=study, test=True, metrics={}, code={}, cells={})
    return RunAnalysis(manifest, run_plan(study, train=train)[1], 1, Comparisons(), [])


def read_effects(analysis):
    return pd.read_csv(io.StringIO(build_effects_table(compute_effects(analysis)).to_csv()))


def get_scores(analysis, shape, dataset=""):
    """Return the test scores, with an axis for each varied key and a last one for the seeds."""
    arms = analysis.study.arms[: np.prod(shape)]
    scores = [list(analysis.get_scores_by_seed(arm, dataset, "loss").values()) for arm in arms]
    return np.reshape(scores, (*shape, -1))


def describe_effects(analysis):
    return [describe_effect(analysis.study, item, "loss") for item in compute_effects(analysis)[""]["loss"]]


def assert_effects_match(effects, samples):
    result = stats.ttest_1samp(samples, 0, axis=1)
    ranks = result.pvalue.argsort().argsort()
    holm_p_values = np.maximum.accumulate(np.sort(result.pvalue) * np.arange(len(ranks), 0, -1)).clip(max=1)
    expected = np.transpose([np.mean(samples, axis=1), *result.confidence_interval(), holm_p_values[ranks]])
    np.testing.assert_allclose(effects[["effect", "ci_low", "ci_high", "p_value"]], expected, rtol=1e-9)


def compute_two_by_two_samples(y):
    return [(y[1] - y[0]).mean(0), (y[:, 1] - y[:, 0]).mean(0), y[1, 1] - y[1, 0] - y[0, 1] + y[0, 0]]


def test_effects_match_contrasts_of_marginal_means():
    arms = {"other": {"config": {"a": 5}}, "published": {"published_results": {"loss": 1}}}
    analysis = analyze_study(vary={"a": [0, 1, 2], "constant": [7], "b": [0, 1], "c": [0, 1]}, arms=arms)
    y, effects = get_scores(analysis, (3, 2, 2)), read_effects(analysis)
    a, b, c = y.mean((1, 2)), y.mean((0, 2)), y.mean((0, 1))
    samples = [a[1] - a[0], a[2] - a[0], b[1] - b[0], c[1] - c[0]]
    for means in (y.mean(2), y.mean(1), y.mean(0)):
        samples += [row[1] - row[0] - means[0, 1] + means[0, 0] for row in means[1:]]
    assert_effects_match(effects, samples)
    assert list(effects)[:7] == ["dataset", "metric", "term", "effect", "ci_low", "ci_high", "p_value"]
    assert list(effects.term) == ["a", "a", "b", "c", "a:b", "a:b", "a:c", "a:c", "b:c"]
    assert list(effects.value) == [1, 2, 1, 1, 1, 2, 1, 2, 1] and set(effects.reference) == {0}
    assert list(effects.second_value.fillna(-1)) == [-1] * 4 + [1] * 5
    assert list(effects.term[effects.significant]) == ["a", "b", "a:b"]
    assert set(effects.variance_source) == {"seeds"}


def test_replicated_searches_are_the_units():
    search = SEARCH["search"] | {"replicates": 3}
    analysis = analyze_study(space=SEARCH["space"], search=search, final={"seeds": 6})
    y, effects = get_scores(analysis, (2, 2)), read_effects(analysis)
    assert_effects_match(effects, compute_two_by_two_samples((y[..., :3] + y[..., 3:]) / 2))
    assert effects[["variance_source", "seeds", "sample_size", "significant"]].values.tolist() == (
        [["search", 6, 3, True]] * 3
    )


def test_one_search_gives_no_significant_effect():
    analysis = analyze_study(**SEARCH)
    effects = read_effects(analysis)
    assert_effects_match(effects, compute_two_by_two_samples(get_scores(analysis, (2, 2))))
    assert effects.p_value.max() < 0.01 and not effects.significant.any()
    assert set(effects.variance_source) == {"seeds"}
    assert all("For the selected configurations only" in text for text in describe_effects(analysis))


def test_each_dataset_and_the_average_are_corrected_separately():
    datasets = {"d1": {"config": {"x": 1}}, "d2": {"config": {"x": 2}}}
    analysis = analyze_study(datasets=datasets, report={"average": True})
    scores = {dataset: get_scores(analysis, (2, 2), dataset) for dataset in datasets}
    scores["average"] = (scores["d1"] + scores["d2"]) / 2
    effects = read_effects(analysis)
    for dataset, y in scores.items():
        assert_effects_match(effects[effects.dataset == dataset], compute_two_by_two_samples(y))


def test_baseline_supplies_the_reference_values():
    analysis = analyze_study(report={"baseline": "a=1,b=0"})
    effects = read_effects(analysis)
    assert_effects_match(effects, compute_two_by_two_samples(get_scores(analysis, (2, 2))[::-1]))
    assert list(effects.reference) == [1, 0, 1]
    first, second, interaction = describe_effects(analysis)
    assert "lower when a is “0” than when it is “1”. “0” is better on average (95% interval -" in first
    assert "higher when b is “1” than when it is “0”. “1” is worse" in second
    assert interaction.startswith("The effect on loss of changing a from “1” to “0” is ")
    assert "lower when b is “1” than when it is “0”. The two keys interact" in interaction


def test_effect_uses_the_seeds_that_its_arms_share():
    def fail_on_one_seed(config, seed):
        return {}["loss"] if (config["a"], seed) == (2, 2) else compute_loss(config, seed)

    vary = {"a": [0, 1, 2]}
    analysis, y = analyze_study(fail_on_one_seed, vary=vary), get_scores(analyze_study(vary=vary), (3,))
    effects = read_effects(analysis)
    assert list(effects.seeds) == [4, 3]
    assert list(effects.effect) == pytest.approx([(y[1] - y[0]).mean(), np.delete(y[2] - y[0], 1).mean()])
    assert describe_effects(analysis)[1].endswith("Its arms share only 3 of the 4 final seeds.")


@pytest.mark.parametrize("fault", ["no result", "not finite"])
def test_arm_without_mean_leaves_only_its_effects_empty(fault):
    def inject_fault(config, seed):
        if (config["a"], config["b"]) == (2, 1) and (fault == "no result" or seed == 2):
            return {"not finite": None}[fault]
        return compute_loss(config, seed)

    analysis = analyze_study(inject_fault, vary={"a": [0, 1, 2], "b": [0, 1]})
    effects = read_effects(analysis)
    assert list(effects.effect.notna()) == list(effects.p_value.notna()) == [True, False, False, True, False]
    assert describe_effects(analysis)[2] == (
        "There is no mean loss for “a=2,b=1”, so the effect of changing b from “0” to “1” is unknown."
    )


@pytest.mark.parametrize(
    ("compute_loss", "seed_count", "reason"),
    [
        (compute_loss, 1, "One seed gives no interval"),
        (lambda config, seed: compute_loss(config, seed * config["a"]), 4, "the seed had no effect"),
        (lambda config, seed: 0.1 * config["a"] + 0.7 * config["b"] + seed / 3, 4, "Every seed gives this"),
    ],
)
def test_effect_without_sample_has_no_interval(compute_loss, seed_count, reason):
    analysis = analyze_study(compute_loss, final={"seeds": seed_count})
    effects = read_effects(analysis)
    assert effects.effect.notna().all() and not effects.significant.any()
    assert effects[["ci_low", "ci_high", "p_value"]].isna().all(axis=None)
    assert all(reason in text for text in describe_effects(analysis))


def test_values_that_python_considers_equal_stay_distinct():
    analysis = analyze_study(
        lambda config, seed: len(repr(config["a"])) * seed, vary={"a": [1, True, [1], [True], None, -1]}
    )
    rows = build_effects_table(compute_effects(analysis)).rows
    assert [(row[7], row[3] / 2.5) for row in rows] == [
        ("true", 3),
        ("[1]", 2),
        ("[true]", 5),
        ("null", 3),
        (-1, 1),
    ]


def test_page_shows_every_term_and_the_largest_effects_of_a_long_list():
    analysis = analyze_study(
        lambda config, seed: config["a"] + seed, vary={"a": list(range(40)), "b": [0, 1]}, final={"seeds": 1}
    )
    [section] = build_effect_sections(analysis.study, compute_effects(analysis), ["loss"], None, 0)
    sentences = section.sentences["loss"]
    assert len(sentences) == MAX_EFFECTS and {item.term for item in sentences} == {"a", "b", "a × b"}
    assert "is 39 higher when a is “39”" in [item.text for item in sentences if item.term == "a"][-1]
    assert "30 of the 79 effects" in section.note


@pytest.fixture(scope="module")
def special_tables():
    analysis = analyze_study(
        vary={"a": SPECIAL_VALUES, "b_%": [0]},
        arms={"other": {"config": {"a": 1}}},
        datasets={"d1": {}, "d2": {}},
        final={"seeds": 2},
    )
    return build_tables(analysis, test=True)[:1]


def test_markdown_and_terminal_show_varied_values_as_text(special_tables, monkeypatch, capsys):
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown.render_tables(special_tables))
    rows = [
        ["".join(child.content for child in tokens[index + offset].children) for offset in (2, 5)]
        for index, token in enumerate(tokens)
        if token.type == "tr_open"
    ]
    values = [*SPECIAL_VALUES[:3], "$x^ next", "=1+1", "-1", "null", "[1, 2]", '{"k": "v"}']
    assert rows == [["a", "b_%"], *([value, "0"] for value in values), ["other", ""]]
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    terminal.print_tables(special_tables)
    output = capsys.readouterr().out.partition("Test results")[0]
    assert all(text in output for text in [*values, "b_%", "other"]) and "b_%=0" not in output


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_labels_replace_keys_values_and_arms(special_tables, tmp_path):
    labels = {"a": r"$\alpha$", "null": "none", "a=-1,b_%=0": r"\emph{ours}"}
    tex = latex.render_tables(special_tables, labels)
    for expected in (
        r"$\alpha$ & b\_\% & loss",
        "none & 0 & ",
        r"\multicolumn{2}{l}{\emph{ours}} & ",
        "{3-3}",
    ):
        assert expected in tex
    paper = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{tex}\end{{document}}"
    (tmp_path / "paper.tex").write_text(paper)
    process = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True)
    assert process.returncode == 0, process.stdout


def test_latex_has_no_key_columns_if_every_arm_has_a_label():
    tables = build_tables(analyze_study(vary={"a": [0, 1], "b": [0]}), test=True)
    tex = latex.render_tables(tables, {"a=0,b=0": "Off", "a=1,b=0": "On"})
    assert r"\begin{tabular}{lc" in tex and "\n & loss" in tex and "\nOn & " in tex


@pytest.mark.page
def test_run_writes_effects_and_replaces_them_when_vary_is_removed(project, run_study):
    study = {"space": {"noise": [0.1, 0.2]}, "final": {"seeds": 2}, "epochs": 1}
    results = orchestrator.run(
        BASE_STUDY | study | {"vary": {"offset": [0, 1], "<b>": ["<i>"]}}, out=project.out, quiet=True
    )
    means = results.results.loss_mean
    assert list(results.results.arm) == ["offset=0,<b>=<i>", "offset=1,<b>=<i>"]
    assert list(results.effects.effect) == pytest.approx([means[1] - means[0], 0])  # loss and weight
    assert [float(row["effect"]) for row in project.read_rows("effects")] == list(results.effects.effect)
    page = project.read_output("report.html")
    section = page.partition('<section id="effects">')[2].partition("</section>")[0]
    assert "search.replicates" in section and "<img" in section and 'class="significant"' not in section
    assert '<th class="text">&lt;b&gt;</th>' in page and "<i>" not in page
    assert (project.out / "figures/report/effects.pdf").read_bytes().startswith(b"%PDF")
    project.write_study(**study | {"space": None})
    run_study()
    assert project.read_rows("effects") == [] and 'id="effects"' not in project.read_output("report.html")


def test_sentence_does_not_round_small_effect_to_zero():
    analysis = analyze_study(lambda config, seed: seed + config["a"] * (seed - 2.5001), vary={"a": [0, 1]})
    assert describe_effects(analysis) == [
        "The mean loss is 0.0001 lower when a is “1” than when it is “0”. "
        "4 seeds cannot distinguish this from zero (95% interval -2.05 to 2.05, p = 1.000)."
    ]
