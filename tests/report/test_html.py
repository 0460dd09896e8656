"""Tests of report.html, some of which load it in Chromium."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from scipy.stats import ttest_rel

from orchestrator.planning.jobs import Record, Trial
from orchestrator.planning.search.optuna_adapter import compute_importances
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.html.baseline_comparisons import build_baseline_comparisons
from orchestrator.report.html.diagnostics import compute_cell_usages, run_diagnostics
from orchestrator.store.run_directory import RunDirectory
from orchestrator.study.loader import load_study
from tests.support import BASE_STUDY, SEARCH_STUDY

SPECIAL_NAMES = ["z_A only & 5%", "</script><script>window.broken=1</script>", "=1+1", "$x^ {{ 7*7 }}"]
TWO_KEY_SPACE = {"x": {"low": -3.0, "high": 3.0}, "y": {"low": 0.01, "high": 1.0, "log": True}}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser, project):
    context, page_errors = browser.new_context(offline=True, permissions=["clipboard-read"]), []

    def load_page():
        page = context.new_page()
        page.on("pageerror", lambda error: page_errors.append(error))
        page.on("console", lambda message: page_errors.append(message.text))
        page.on(
            "request",
            lambda request: request.url.startswith(("file:", "data:")) or page_errors.append(request.url),
        )
        standalone_copy = shutil.copy(project.out / "report.html", project.path)
        page.goto(Path(standalone_copy).as_uri())
        return page

    yield load_page
    context.close()
    assert not page_errors


def get_column_values(page, name):
    position = page.locator("#trial-table th").all_inner_texts().index(name) + 1
    return page.locator(f"#trial-table td:nth-child({position})").all_inner_texts()


def make_record(number, x, y):
    trial = Trial(arm="default", dataset="", phase="search", number=number, seed=0, params={"x": x, "y": y})
    score = (x - 1) ** 2
    return Record(
        trial=trial, status="complete", curve=[score + 1, score], best_epoch=2, validation={"loss": score}
    )


def make_random_records(count):
    generator = np.random.default_rng(0)
    return [
        make_record(number, generator.uniform(-3, 3), 10 ** generator.uniform(-2, 0))
        for number in range(count)
    ]


@pytest.mark.page
def test_page_renders_partially_failed_run_with_special_characters(project, run_study, open_report):
    with Path("toy.py").open("a") as file:
        svg = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'
        file.write(f"\n    def figures(self, folder):\n        (folder / 'custom.svg').write_text({svg!r})\n")
    arms = {name: {"config": {"noise": index / 10 + 0.1}} for index, name in enumerate(SPECIAL_NAMES)}
    arms["broken"] = {"config": {"fault": "raise"}}
    project.write_study(
        **SEARCH_STUDY, name=SPECIAL_NAMES[1], arms=arms, report={"baseline": SPECIAL_NAMES[0]}
    )
    run_study("--out", project.out, exit_status=1)
    page = open_report()

    assert page.title() == SPECIAL_NAMES[1] and page.evaluate("window.broken") is None
    assert [name.removesuffix(" †") for name in page.locator(".results tbody th").all_inner_texts()] == list(
        arms
    )
    assert "incomplete" in page.get_by_role("alert").inner_text()
    assert f"“{SPECIAL_NAMES[2]}”" in page.locator(".comparisons").first.inner_text()
    assert "x in [-3.0, 3.0]; offset in {0.0, 0.1}" in page.locator("#methods").inner_text()
    image_widths = page.evaluate(
        "Promise.all([...document.images].map(image => "
        "{ image.loading = 'eager'; return image.decode().then(() => image.naturalWidth) }))"
    )
    assert len(image_widths) == 5 + len(SPECIAL_NAMES) and all(image_widths)
    pdfs = list(project.out.glob("figures/report/*.pdf"))
    assert len(pdfs) == 5 and all(path.read_bytes().startswith(b"%PDF") for path in pdfs)

    page.get_by_role("button", name="Copy LaTeX").click()
    assert page.evaluate("navigator.clipboard.readText()") == project.read_output("results.tex")

    page.get_by_role("button", name="objective").click()
    scores = pd.read_csv(project.out / "trials.csv").objective.sort_values()[:25]
    assert list(map(float, get_column_values(page, "objective"))) == pytest.approx(list(scores), rel=1e-4)
    page.fill("#filter", "failed")
    assert set(get_column_values(page, "error")) == {"ValueError: injected failure"}

    if shutil.which("pdflatex"):
        page.get_by_role("button", name="Copy as LaTeX").click()
        body = page.evaluate("navigator.clipboard.readText()") + project.read_output("results.tex")
        Path("paper.tex").write_text(
            rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
        )
        subprocess.run(
            ["pdflatex", "-halt-on-error", "paper.tex"], check=True, capture_output=True, input=b""
        )


@pytest.mark.page
def test_page_size_is_bounded_if_interrupted_run_has_10000_trials(
    project, run_study, invoke_cli, open_report, monkeypatch
):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("orchestrator.commands.run.Training.train_plan", raise_interrupt)
    project.write_study(epochs=2, space=TWO_KEY_SPACE, search={"trials": 10_001})
    run_study(exit_status=130)
    records = make_random_records(10_000)
    monkeypatch.setattr(RunDirectory, "read_records", lambda _: records)
    invoke_cli("report", project.out, exit_status=1)
    page = open_report()
    assert page.locator("#row-range").inner_text() == "1 to 25 of 10000" and page.locator("img").count() == 4
    assert (project.out / "report.html").stat().st_size < 3e6 and page.locator("*").count() < 1_000


def test_importance_is_highest_for_key_that_determines_score():
    study = load_study(BASE_STUDY | {"space": TWO_KEY_SPACE}).study
    importances = compute_importances(study.cells[0], make_random_records(100), study.objective)
    assert importances["x"] > 0.8 and sum(importances.values()) == pytest.approx(1)
    assert compute_importances(study.cells[0], make_random_records(7), study.objective) == {}


def test_baseline_comparisons_match_scipy(project, run_study):
    arms = {"base": {}, "worse": {"config": {"x": 5}}, "noisy": {"config": {"noise": 0.11}}, "identical": {}}
    project.write_study(epochs=3, arms=arms, report={"baseline": "base"})
    run_study()
    final_losses = pd.read_csv(project.out / "final.csv").set_index(["arm", "seed"]).loss
    worse, noisy, identical = build_baseline_comparisons(
        RunAnalysis.from_directory(RunDirectory(project.out)), "", "loss"
    )
    for comparison in (worse, noisy):
        interval = ttest_rel(final_losses[comparison.arm], final_losses["base"]).confidence_interval()
        assert (comparison.estimate.ci_low, comparison.estimate.ci_high) == pytest.approx(tuple(interval))
    assert worse.summary.startswith("“worse” is worse than “base”: its loss is 1")
    assert noisy.summary.startswith("5 seeds cannot distinguish “noisy” from “base”")
    assert identical.summary == "“identical” and “base” have the same loss on all 5 seeds."


def test_baseline_comparisons_omit_arm_if_mean_is_undefined(project, run_study):
    Path("partly_nan.py").write_text(
        "from toy import Toy\n"
        "class PartlyNan(Toy):\n"
        "    def evaluate(self, split):\n"
        "        seed = self.context.seed\n"
        "        return {'loss': 1, 'partly_nan': seed * self.config['x'] if seed < 3 else float('nan')}\n"
    )
    arms = {"base": {"config": {"x": 1, "fault": "raise", "fault_seed": 3}}, "other": {"config": {"x": 2}}}
    project.write_study(
        task="partly_nan.py:PartlyNan", arms=arms, final={"seeds": 3}, report={"baseline": "base"}
    )
    run_study(exit_status=1)
    assert project.read_rows("results")[1]["partly_nan_mean"] == ""
    assert (
        build_baseline_comparisons(RunAnalysis.from_directory(RunDirectory(project.out)), "", "partly_nan")
        == []
    )


def test_diagnostics_report_unequal_budgets_boundary_values_and_unconverged_runs(project, run_study):
    arms = {"inside": {"space": {"x": [-90, -1, 9, 12]}}, "edge": {"space": {"x": [3, 4, 5]}}}
    project.write_study(
        epochs=2, config={"noise": 0}, arms=arms, search={"pruner": "none"}, final={"seeds": 2}
    )
    run_study()
    analysis = RunAnalysis.from_directory(RunDirectory(project.out))
    diagnostics = run_diagnostics(analysis, compute_cell_usages(analysis))
    budget_warnings, boundary_warnings, epoch_warnings, selection_warnings = (
        diagnostic.warnings for diagnostic in diagnostics
    )
    assert budget_warnings == ["edge has 3 trials with a score, and inside has 4."]
    assert boundary_warnings == ["edge: x = 3 is at the low end of its range."]
    assert "edge: in 2 of 2 final runs, so more epochs may help." in epoch_warnings
    assert not selection_warnings
