"""A bubble chart of each arm's minFDE against its inference time, sized by parameter count."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ...common.plotting import save_figure
from ..costs import ModelCosts

MAX_BUBBLE_AREA = 1100  # in square points


def draw_costs(arms: Mapping[str, Mapping[int, Path]], output_directory: Path) -> None:
    costs = {arm: [ModelCosts.load(run) for run in runs.values()] for arm, runs in arms.items()}
    max_parameter_count = max(1, *(runs[0].parameters for runs in costs.values()))
    devices = " and ".join(sorted({run.device.upper() for runs in costs.values() for run in runs}))
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    axes = figure.subplots()
    handles = []
    for index, (arm, runs) in enumerate(costs.items()):
        colour, errors = f"C{index}", np.array([run.min_fde for run in runs])
        latency = np.median([run.milliseconds for run in runs])
        error, parameter_count = errors.mean(), runs[0].parameters
        area = MAX_BUBBLE_AREA * parameter_count / max_parameter_count
        axes.scatter(latency, error, s=area, color=colour, alpha=0.25, ec=colour)
        axes.plot([latency, latency], [errors.min(), errors.max()], color=colour, linewidth=1)
        axes.plot(latency, error, "o", color=colour, markersize=4)
        label = f"{arm}\n{error:.2f} m, {latency:.2f} ms, {parameter_count:,} parameters".replace("$", r"\$")
        handles.append(Line2D([], [], color=colour, marker="o", linestyle="", label=label))
    axes.set(
        xlabel=f"Inference time of one scene on the {devices}, ms",
        ylabel="minFDE, m: mean and range over seeds",
    )
    axes.set_title("Bubble area is proportional to the parameter count", fontsize=9)
    axes.margins(0.15)
    axes.set_xlim(left=0)
    figure.legend(handles=handles, loc="outside right upper", frameon=False, fontsize=9, labelspacing=0.9)
    save_figure(figure, output_directory / "accuracy_and_cost")
