"""A plot of each auxiliary task's weight during training."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ...common.plotting import save_figure
from ..tarot.settings import RANDOM_TASK

LINE_STYLES = ("-", "--", "-.")


def draw_weights(tasks: Sequence[str], history: Sequence[Sequence[float]], output_directory: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    epochs, *weights = np.array(history).T
    axes.axhline(1, color="0.8", linewidth=0.8)
    for index, (task, values) in enumerate(zip(tasks, weights, strict=True)):
        colour, line_style = (
            ("black", ":") if task == RANDOM_TASK else (f"C{index}", LINE_STYLES[index % len(LINE_STYLES)])
        )
        axes.plot(epochs, values, color=colour, linestyle=line_style, label=task)
    axes.set(xlabel="Epoch, up to the tested epoch", ylabel="Mean weight (forecasting loss = 1)")
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0)
    figure.legend(loc="outside right upper", frameon=False, title="Task")
    save_figure(figure, output_directory / "task_weights")
