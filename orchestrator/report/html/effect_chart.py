"""The chart of the main effects and the interactions."""

import textwrap
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from orchestrator.base.config_values import format_value
from orchestrator.report.effects import Change, Effect
from orchestrator.report.html.chart_style import (
    COLORS,
    GRAY,
    MAX_LABEL_LENGTH,
    create_subplots,
    format_label,
)

MAX_DOTS_PER_ROW = 30


def plot_effects(effects_by_metric: Mapping[str, Sequence[Effect]]) -> Figure | None:
    """Each metric must have the same contrasts. Return None if none of them has an estimate."""
    if not any(effect.unit_values for effects in effects_by_metric.values() for effect in effects):
        return None
    contrasts = [effect.contrast for effect in next(iter(effects_by_metric.values()))]
    labels = ["\n× ".join(map(_format_change, contrast.changes)) for contrast in contrasts]
    main_effect_count = sum(len(contrast.changes) == 1 for contrast in contrasts)
    row_height = 0.15 * (2 + max(label.count("\n") for label in labels))
    height = 0.7 + row_height * len(labels)
    figure, subplots = create_subplots(len(effects_by_metric), height, max_columns=2, sharey=True)
    for axes, (metric, effects) in zip(subplots, effects_by_metric.items(), strict=True):
        for row, effect in enumerate(effects):
            estimate, values = effect.estimate, effect.unit_values[:MAX_DOTS_PER_ROW]
            color = COLORS[0] if effect.is_significant else "#555"
            axes.plot(values, [row + 0.22] * len(values), "o", ms=3, color=color, alpha=0.45, mew=0)
            if estimate.ci_low is not None and estimate.ci_high is not None:
                axes.plot([estimate.ci_low, estimate.ci_high], [row, row], color=color)
            if estimate.mean is not None:
                face_color = color if effect.is_significant else "white"
                axes.plot([estimate.mean], [row], "D", ms=5, color=color, mfc=face_color)
        axes.axvline(0, color="#222", linewidth=0.8)
        if main_effect_count < len(labels):
            axes.axhline(main_effect_count - 0.5, color=GRAY, linewidth=0.8, linestyle="--")
        axes.set_xlabel(f"effect on {format_label(metric)}")
        axes.xaxis.set_major_locator(MaxNLocator(5))
    subplots[0].set_yticks(range(len(labels)), labels)
    subplots[0].set_ylim(len(labels) - 0.5, -0.5)
    return figure


def _format_change(change: Change) -> str:
    reference, value = (format_label(format_value(item)) for item in (change.reference, change.value))
    return textwrap.fill(f"{format_label(change.key)}: {reference} → {value}", MAX_LABEL_LENGTH + 2)
