"""The report's charts. Each `plot_*` function returns None if there is no data to plot."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from orchestrator.base.config_values import to_canonical_json
from orchestrator.planning.jobs import Record
from orchestrator.planning.plan import CellPlan
from orchestrator.planning.search.optuna_adapter import compute_importances
from orchestrator.planning.selection import rank_records
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.html.baseline_comparisons import BaselineComparison
from orchestrator.report.html.chart_style import (
    COLORS,
    GRAY,
    add_legend,
    compute_score_limits,
    create_subplots,
    format_label,
    set_log_scale,
)
from orchestrator.report.html.diagnostics import format_short_value
from orchestrator.study.space import Parameter

MAX_CURVES_PER_SUBPLOT = 100
MAX_POINTS_PER_CURVE = 200
MAX_KEYS = 12
MAX_CATEGORY_LABELS = 12
MAX_VECTOR_POINTS = 300


def plot_differences(
    comparisons_by_metric: Mapping[str, list[BaselineComparison]], baseline: str | None
) -> Figure | None:
    arms = list(
        dict.fromkeys(
            comparison.arm for comparisons in comparisons_by_metric.values() for comparison in comparisons
        )
    )
    if not arms:
        return None
    height = 0.9 + 0.3 * len(arms)
    figure, subplots = create_subplots(len(comparisons_by_metric), height, max_columns=2, sharey=True)
    for axes, (metric, comparisons) in zip(subplots, comparisons_by_metric.items(), strict=True):
        for comparison in comparisons:
            row, values, estimate = arms.index(comparison.arm), comparison.seed_values, comparison.estimate
            is_highlighted = comparison.is_significant or baseline is None
            color = COLORS[0] if is_highlighted else "#555"
            axes.plot(values, [row + 0.22] * len(values), "o", ms=3, color=color, alpha=0.45, mew=0)
            if estimate.ci_low is not None and estimate.ci_high is not None:
                axes.plot([estimate.ci_low, estimate.ci_high], [row, row], color=color)
            face_color = color if is_highlighted else "white"
            axes.plot([estimate.mean or 0.0], [row], "D", ms=5, color=color, mfc=face_color)
        if baseline is not None:
            axes.axvline(0, color="#222", linewidth=0.8)
        suffix = "" if baseline is None else f", minus that of {format_label(baseline)}"
        axes.set_xlabel(format_label(metric) + suffix)
        axes.set_yticks(range(len(arms)), list(map(format_label, arms)))
        axes.set_ylim(len(arms) - 0.4, -0.6)
        axes.xaxis.set_major_locator(MaxNLocator(5))
    return figure


class SearchCharts:
    """The search charts of `plans`, which must be cells on the same dataset."""

    def __init__(self, analysis: RunAnalysis, plans: Sequence[CellPlan]) -> None:
        self._analysis, self._plans, self._objective = analysis, plans, analysis.study.objective
        self._colors = {plan: COLORS[index % len(COLORS)] for index, plan in enumerate(plans)}
        self._scored_records = {
            plan: records
            for plan in plans
            if (records := [record for record in plan.search_records if record.score is not None])
        }
        self._score_label = f"validation {format_label(self._objective.metric)}"

    def plot_learning_curves(self) -> Figure | None:
        runs_by_plan = {}
        scores: list[float] = []
        for plan in self._plans:
            search_runs = _subsample_runs(plan.search_records)
            final_runs = self._analysis.final_runs[plan.cell.id]
            curves = [run.curve for run in (*search_runs, *final_runs)]
            # Omit an arm whose curves are all constant, since it would only widen the shared axis.
            if any(len(set(curve)) > 1 for curve in curves):
                runs_by_plan[plan] = search_runs, final_runs
                scores += [score for curve in curves for score in curve if score is not None]
        if not scores:
            return None
        low, high = compute_score_limits(scores, self._objective)
        margin = 0.05 * (high - low) or 1
        figure, subplots = create_subplots(len(runs_by_plan), 2.3, sharey=True)
        for axes, (plan, (search_runs, final_runs)) in zip(subplots, runs_by_plan.items(), strict=True):
            search_curves = list(map(_subsample_curve, search_runs))
            final_curves = list(map(_subsample_curve, _subsample_runs(final_runs)))
            axes.add_collection(LineCollection(search_curves, color=GRAY, linewidth=0.7, alpha=0.7))
            axes.add_collection(LineCollection(final_curves, color=self._colors[plan], linewidth=1.2))
            pruning_points = [_subsample_curve(run)[-1] for run in search_runs if run.status == "pruned"]
            axes.plot(*np.array(pruning_points).reshape(-1, 2).T, "x", ms=4, color=GRAY)
            max_epochs = max(run.trained_epochs for run in [*search_runs, *final_runs])
            min_epochs = min(run.curve_epochs[0] for run in [*search_runs, *final_runs] if run.curve)
            axes.set(title=format_label(plan.cell.arm), xlabel="epoch", ylim=(low - margin, high + margin))
            axes.set_xlim(min_epochs - 0.04 * max_epochs, 1.04 * max_epochs)
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=max_epochs > 2 or min_epochs >= 1))
        figure.supylabel(self._score_label, fontsize=9)
        return figure

    def plot_search_progress(self) -> Figure | None:
        improvements = {}
        searches = [(plan, search) for plan in self._plans for search in plan.searches]
        for plan, search in searches:
            records = search.strategy.sorted_records
            if complete_records := [record for record in records if record.status == "complete"]:
                best_losses = np.minimum.accumulate(
                    [self._objective.compute_loss(record.score or 0.0) for record in complete_records]
                )
                indices = np.flatnonzero(np.diff(best_losses, prepend=np.inf))
                trial_counts = [complete_records[index].trial.number + 1 for index in indices]
                scores = [self._objective.compute_loss(best_losses[index]) for index in indices]
                improvements[plan, search] = trial_counts, scores
        if not improvements:
            return None
        figure, [axes] = create_subplots(1, 2.8)
        for (plan, search), (trial_counts, scores) in improvements.items():
            color, total_trials = self._colors[plan], max(search.strategy.records) + 1
            axes.step([*trial_counts, total_trials], [*scores, scores[-1]], where="post", color=color)
            axes.plot(trial_counts, scores, "o", ms=3, color=color)
        all_scores = [score for _, scores in improvements.values() for score in scores]
        if min(all_scores) > 0 and max(all_scores) > 30 * min(all_scores):
            set_log_scale(axes, "y")
        axes.set(xlabel="number of trials", ylabel=f"best {self._score_label}")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        self._add_arm_legend(figure, (plan for plan, _ in improvements))
        return figure

    def plot_scores_by_key(self) -> Figure | None:
        parameters_by_key: dict[str, list[Parameter]] = {}
        for plan in self._scored_records:
            for parameter in plan.cell.space.parameters:
                is_within_limit = parameter.key in parameters_by_key or len(parameters_by_key) < MAX_KEYS
                if parameter.size != 1 and is_within_limit:
                    parameters_by_key.setdefault(parameter.key, []).append(parameter)
        if not parameters_by_key:
            return None
        scores = [record.score or 0.0 for records in self._scored_records.values() for record in records]
        score_limits = compute_score_limits(scores, self._objective)
        figure, subplots = create_subplots(len(parameters_by_key), 2.5, sharey=True)
        for axes, parameters in zip(subplots, parameters_by_key.values(), strict=True):
            self._draw_scatter(axes, parameters, score_limits)
        figure.supylabel(self._score_label, fontsize=9)
        self._add_arm_legend(figure, self._scored_records)
        return figure

    def _draw_scatter(
        self, axes: Axes, parameters: list[Parameter], score_limits: tuple[float, float]
    ) -> None:
        key = parameters[0].key
        records_by_plan = {
            plan: active_records
            for plan, records in self._scored_records.items()
            if (active_records := [record for record in records if key in record.trial.params])
        }
        values = [record.trial.params[key] for records in records_by_plan.values() for record in records]
        is_numeric = all(type(value) in (int, float) and math.isfinite(value) for value in values)
        is_discrete = not is_numeric or all(parameter.kind == "choice" for parameter in parameters)
        discrete_values = (sorted(values) if is_numeric else values) if is_discrete else []
        categories = {to_canonical_json(value): value for value in discrete_values}
        is_categorical = is_discrete and (not is_numeric or len(categories) <= MAX_CATEGORY_LABELS)
        category_indices = {name: index for index, name in enumerate(categories)}
        for plan_index, (plan, records) in enumerate(records_by_plan.items()):
            offset, color = 0.5 * ((plan_index + 0.5) / len(records_by_plan) - 0.5), self._colors[plan]
            pruned_records = [record for record in records if record.status == "pruned"]
            complete_records = [record for record in records if record.status == "complete"]
            ranking = rank_records(records, self._objective)
            best_records = list({record.trial.replicate: record for record in reversed(ranking)}.values())
            all_series = (pruned_records, "x", 4), (complete_records, "o", 4), (best_records, "*", 11)
            for series, marker, marker_size in all_series:
                is_best = series is best_records
                x_values = [record.trial.params[key] for record in series]
                if is_categorical:
                    x_values = [category_indices[to_canonical_json(value)] + offset for value in x_values]
                axes.plot(
                    x_values,
                    np.clip([record.score or 0.0 for record in series], *score_limits),
                    marker,
                    color=color,
                    ms=marker_size if len(values) <= MAX_VECTOR_POINTS or is_best else 1.5,
                    mec="white" if is_best else color,
                    mew=0.7,
                    alpha=1 if is_best else 0.65,
                    zorder=3 if is_best else 2,
                    rasterized=len(series) > MAX_VECTOR_POINTS,
                )
        axes.set_xlabel(format_label(key))
        if is_categorical and len(categories) <= MAX_CATEGORY_LABELS:
            axes.set_xlim(-0.5, len(categories) - 0.5)
            labels = [format_label(format_short_value(value)) for value in categories.values()]
            is_rotated = sum(map(len, labels)) > 28
            axes.set_xticks(
                range(len(labels)), labels, rotation=30 * is_rotated, ha="right" if is_rotated else "center"
            )
        elif (
            not is_categorical
            and values
            and min(values) > 0
            and any(parameter.log for parameter in parameters)
        ):
            set_log_scale(axes, "x")
        elif all(type(value) is int for value in values):
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))

    def plot_importances(self) -> Figure | None:
        importances_by_plan = {
            plan: importances
            for plan, records in self._scored_records.items()
            if (importances := compute_importances(plan.cell, records, self._objective))
        }
        if not importances_by_plan:
            return None
        max_importances = {
            key: max(arm_importances.get(key, 0) for arm_importances in importances_by_plan.values())
            for importances in importances_by_plan.values()
            for key in importances
        }
        keys = sorted(max_importances, key=lambda key: -max_importances[key])[:MAX_KEYS]
        arm_count = len(importances_by_plan)
        figure, [axes] = create_subplots(1, 0.8 + len(keys) * (0.15 + 0.11 * arm_count))
        for plan_index, (plan, importances) in enumerate(importances_by_plan.items()):
            positions = np.arange(len(keys)) + 0.8 * ((plan_index + 0.5) / arm_count - 0.5)
            widths = [importances.get(key, 0) for key in keys]
            axes.barh(positions, widths, 0.7 / arm_count, color=self._colors[plan])
        axes.set_yticks(range(len(keys)), list(map(format_label, keys)))
        axes.set(xlabel="relative importance", xlim=(0, 1), ylim=(len(keys) - 0.5, -0.5))
        self._add_arm_legend(figure, importances_by_plan)
        return figure

    def _add_arm_legend(self, figure: Figure, plans: Iterable[CellPlan]) -> None:
        add_legend(figure, {plan.cell.arm: self._colors[plan] for plan in plans})


def _subsample_runs(records: list[Record]) -> list[Record]:
    stride = math.ceil(len(records) / MAX_CURVES_PER_SUBPLOT) or 1
    return [record for record in records[::stride] if record.curve]


def _subsample_curve(record: Record) -> np.ndarray:
    """Return up to `MAX_POINTS_PER_CURVE` rows of (epoch, score)."""
    points = np.column_stack([record.curve_epochs, np.array(record.curve, dtype=float)])
    return points[np.unique(np.linspace(0, len(points) - 1, MAX_POINTS_PER_CURVE).round().astype(int))]
