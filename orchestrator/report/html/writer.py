"""Build the sections of report.html and render its template."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from orchestrator.base.config_values import format_value
from orchestrator.base.formatting import format_count, format_duration
from orchestrator.planning.search.optuna_adapter import MIN_TRIALS_FOR_IMPORTANCE
from orchestrator.report import latex
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.best import get_best_directory
from orchestrator.report.completeness import find_incomplete_results
from orchestrator.report.csv_tables import CsvTable
from orchestrator.report.effects import EffectsByGroup
from orchestrator.report.html import charts, diagnostics
from orchestrator.report.html.baseline_comparisons import BaselineComparison, build_baseline_comparisons
from orchestrator.report.html.effect_sections import build_effect_sections
from orchestrator.report.html.images import Image, ImageEmbedder
from orchestrator.report.html.methods import describe_methods
from orchestrator.report.markdown import DIRECTION_ARROWS
from orchestrator.report.significance_notes import describe_reference
from orchestrator.report.table import Table
from orchestrator.store.generated_files import write_top_level_files
from orchestrator.store.run_directory import RunDirectory
from orchestrator.study.model import format_cell_id

# Plotting takes about a second per dataset. These limits do not apply to the tables or the text.
MAX_CHART_DATASETS = 8
MAX_SEARCH_CHART_ARMS = 12
MAX_DIFFERENCE_CHART_ARMS = 60
MAX_DIFFERENCE_CHART_METRICS = 6


@dataclass(frozen=True)
class Section:
    heading: str
    images: list[Image]
    comparisons: dict[str, list[BaselineComparison]]  # keyed by metric
    note: str = ""


def write_html_report(
    run_directory: RunDirectory,
    analysis: RunAnalysis,
    tables: list[Table],
    trials: CsvTable,
    effects: EffectsByGroup,
) -> None:
    study, embedder = analysis.study, ImageEmbedder(run_directory)
    usages = diagnostics.compute_cell_usages(analysis)
    metrics = list(dict.fromkeys(column.metric for column in tables[0].columns))
    test_metrics = [
        metric for metric in metrics if analysis.manifest.test and metric in analysis.test_metrics
    ]
    methods = describe_methods(analysis)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").render(
        study=study,
        manifest=analysis.manifest,
        training_run_count=format_count(len(analysis.records), "training run"),
        incomplete_results=find_incomplete_results(analysis, test=analysis.manifest.test),
        tables=[(table, latex.render_tables([table], study.report.latex_labels)) for table in tables],
        difference_sections=[
            _build_difference_section(
                analysis, group, test_metrics, embedder if index < MAX_CHART_DATASETS else None
            )
            for index, group in enumerate(study.groups)
        ],
        effect_sections=build_effect_sections(study, effects, test_metrics, embedder, MAX_CHART_DATASETS),
        reference=describe_reference(analysis) if any(analysis.reference_arms.values()) else None,
        diagnostics=diagnostics.run_diagnostics(analysis, usages),
        usages=usages,
        search_sections=[
            _build_search_section(analysis, dataset, embedder)
            for dataset in study.datasets[:MAX_CHART_DATASETS]
        ],
        omitted_dataset_count=max(0, len(study.datasets) - MAX_CHART_DATASETS),
        figure_sections=_build_figure_sections(run_directory, analysis, embedder),
        trials={"columns": trials.columns, "rows": [list(map(_to_json_value, row)) for row in trials.rows]},
        methods=methods,
        methods_latex=latex.escape_text(methods),
        direction_arrows=DIRECTION_ARROWS,
        format_duration=format_duration,
    )
    write_top_level_files(run_directory, {"report.html": page})
    embedder.write_charts()


def _build_difference_section(
    analysis: RunAnalysis, group: str, metrics: list[str], embedder: ImageEmbedder | None
) -> Section:
    baseline = analysis.reference_arms[group]
    all_comparisons = {
        metric: comparisons
        for metric in metrics
        if (comparisons := build_baseline_comparisons(analysis, group, metric))
    }
    plotted_comparisons = {
        metric: comparisons[:MAX_DIFFERENCE_CHART_ARMS]
        for metric, comparisons in list(all_comparisons.items())[:MAX_DIFFERENCE_CHART_METRICS]
    }
    caption = "Dots are seeds, diamonds their mean, and bars its 95% interval."
    if baseline is not None:
        caption = (
            f"Dots are the paired differences from {baseline}, one for each replicate or, without replicated "
            "searches, for each seed. Diamonds are their mean, and bars its 95% interval. A filled diamond "
            "has a star in the table."
        )
    plot_chart = partial(charts.plot_differences, plotted_comparisons, baseline)
    title = "Test scores" if baseline is None else "Differences"
    images = embedder.embed_chart(title, caption, group, plot_chart) if embedder else []
    note = (
        f"The chart shows up to {MAX_DIFFERENCE_CHART_METRICS} metrics and {MAX_DIFFERENCE_CHART_ARMS} arms."
    )
    return Section(group, images, all_comparisons, note if plotted_comparisons != all_comparisons else "")


def _build_search_section(analysis: RunAnalysis, dataset: str, embedder: ImageEmbedder) -> Section:
    plans = [analysis.plan.cells[format_cell_id(arm, dataset)] for arm in analysis.study.arms]
    search_charts = charts.SearchCharts(analysis, plans[:MAX_SEARCH_CHART_ARMS])
    chart_specs = {
        "Learning curves": (
            search_charts.plot_learning_curves,
            f"Grey: search trials (up to {charts.MAX_CURVES_PER_SUBPLOT}), with × where pruned. "
            "Colour: final seeds.",
        ),
        "Search progress": (
            search_charts.plot_search_progress,
            "A search that is still improving at its end may benefit from more trials.",
        ),
        "Score against each key": (
            search_charts.plot_scores_by_key,
            "Dots: complete trials. ×: pruned, so scored early. Star: the best of each search. "
            "Far worse scores are "
            ""
            "clipped to the axis limit.",
        ),
        "Importance": (
            search_charts.plot_importances,
            "Optuna's PED-ANOVA: how much each key distinguishes an arm's best trials from the others. "
            "Imprecise below about 30 trials.",
        ),
    }
    images = [
        image
        for title, (plot_chart, caption) in chart_specs.items()
        for image in embedder.embed_chart(title, caption, dataset, plot_chart)
    ]
    notes = []
    if len(plans) > MAX_SEARCH_CHART_ARMS:
        notes.append(f"The charts show the first {MAX_SEARCH_CHART_ARMS} arms.")
    if any(plan.cell.trials for plan in plans) and all(image.title != "Importance" for image in images):
        notes.append(
            f"Parameter importance needs an arm with two searched keys and {MIN_TRIALS_FOR_IMPORTANCE} "
            "trials that differ in score."
        )
    return Section(dataset, images, {}, " ".join(notes))


def _build_figure_sections(
    run_directory: RunDirectory, analysis: RunAnalysis, embedder: ImageEmbedder
) -> list[Section]:
    images_by_heading = {}
    for dataset in analysis.study.datasets:
        overview_directory = run_directory.get_overview_directory(dataset)
        heading = "All arms" + (f" on {dataset}" if dataset else "")
        images_by_heading[heading] = embedder.embed_task_figures(
            overview_directory.glob("*"), overview_directory
        )
    for cell in analysis.study.cells:
        files = [
            file
            for run in analysis.tested_runs[cell.id]
            for file in run_directory.get_figure_directory(run.trial).glob("*")
        ]
        figure_directory = get_best_directory(run_directory, cell) / "figures"
        images_by_heading[cell.label] = embedder.embed_task_figures(files, figure_directory)
    return [Section(heading, images, {}) for heading, images in images_by_heading.items() if images]


def _to_json_value(value: Any) -> Any:
    is_safe_number = type(value) in (int, float) and abs(value) < 2**53 and not math.isnan(value)
    return value if is_safe_number or value is None else format_value(value)
