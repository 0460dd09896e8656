"""The style, layout and axis helpers shared by the report's charts."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from orchestrator.base.formatting import to_single_line
from orchestrator.study.schema import Objective

FIGURE_WIDTH_INCHES = 9.0
MAX_LABEL_LENGTH = 44
GRAY = "#9aa1ab"
COLORS = [
    "#1f6fb4",
    "#e07b00",
    "#1b9e77",
    "#c2378a",
    "#7a5cc9",
    "#8c6d31",
    "#17a5bd",
    "#d43d3d",
    "#5b8c1a",
    "#444",
]
RC_PARAMS: dict[Any, Any] = {
    "axes.edgecolor": GRAY,
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "font.size": 9,
    "grid.color": "#eceef1",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers reject the default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "orchestrator",
    "text.parse_math": False,  # render "$" in a name literally
}


@contextmanager
def use_chart_style() -> Iterator[None]:
    # Suppress matplotlib's warnings, such as those for glyphs missing from a font.
    with matplotlib.rc_context(), warnings.catch_warnings(action="ignore"):
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(RC_PARAMS)
        yield


def format_label(name: str) -> str:
    text = to_single_line(name)
    half_length = MAX_LABEL_LENGTH // 2
    return text if len(text) <= MAX_LABEL_LENGTH else f"{text[:half_length]}…{text[-half_length:]}"


def create_subplots(
    count: int, row_height: float, *, max_columns: int = 3, **subplot_options: Any
) -> tuple[Figure, list[Axes]]:
    row_count = math.ceil(count / max_columns)
    column_count = math.ceil(count / row_count)
    width = FIGURE_WIDTH_INCHES if count > 1 else 0.75 * FIGURE_WIDTH_INCHES
    figure = Figure(figsize=(width, row_height * row_count))
    subplots = list(figure.subplots(row_count, column_count, squeeze=False, **subplot_options).flat)
    for unused_axes in subplots[count:]:
        unused_axes.remove()
    return figure, subplots[:count]


def add_legend(figure: Figure, colors: Mapping[str, str]) -> None:
    if len(colors) > 1:
        labels = list(map(format_label, colors))
        max_columns = int(11 * figure.get_figwidth()) // (max(map(len, labels)) + 6)
        column_count = max(1, min(len(labels), max_columns))
        figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(labels) / column_count))
        handles = [Line2D([], [], color=color, linewidth=3) for color in colors.values()]
        figure.legend(handles, labels, loc="outside lower center", ncols=column_count)


def set_log_scale(axes: Axes, axis_name: str) -> None:
    """Use a log scale with plain tick labels, since the default labels require `text.parse_math`."""
    axes.set(**{f"{axis_name}scale": "log"})
    axis, (low, high) = (axes.xaxis, axes.get_xlim()) if axis_name == "x" else (axes.yaxis, axes.get_ylim())
    steps = (1,) if high / low > 200 else (1, 3) if high / low > 12 else (1, 2, 5)
    axis.set_major_locator(LogLocator(subs=steps, numticks=6) if steps == (1,) else LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())


def compute_score_limits(scores: Sequence[float], objective: Objective) -> tuple[float, float]:
    """Return axis limits for `scores`, excluding poor outliers that would compress the other values."""
    losses = np.array(list(map(objective.compute_loss, scores)))
    min_loss, upper_quartile = losses.min(), np.quantile(losses, 0.75, method="lower")
    max_loss = losses.max()
    if upper_quartile > min_loss:
        max_loss = min(max_loss, min_loss + 4 * (upper_quartile - min_loss))
    low, high = sorted(objective.compute_loss(float(loss)) for loss in (min_loss, max_loss))
    return low, high
