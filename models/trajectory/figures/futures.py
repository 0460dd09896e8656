"""The ground-truth future beside sampled futures."""

from pathlib import Path

import numpy as np

from ...common.plotting import create_panels, save_figure
from ..forecaster import Forecaster
from ..splits import Splits
from .scene_plot import ScenePlot

SCENE_COUNT = 3
SAMPLE_COUNT = 20
SINGLE_SAMPLE_PANEL_COUNT = 2


def draw_futures(model: Forecaster, splits: Splits, output_directory: Path) -> None:
    scenes = splits["test"].subsample_evenly(SCENE_COUNT)
    figure, rows = create_panels(len(scenes), 2 + SINGLE_SAMPLE_PANEL_COUNT)
    for scene_index, row in enumerate(rows):
        scene = scenes.select_scenes(np.array([scene_index]))
        plot = ScenePlot(scene, splits.source)
        forecast = (
            splits.normaliser.denormalise_positions(
                model.forecast(splits.get_normalised_past(scene), SAMPLE_COUNT)
            )
            .cpu()
            .numpy()
        )
        errors = np.linalg.norm(forecast - plot.future[:, None], axis=-1).mean(axis=(0, 2))
        panels = {"Truth": plot.future[:, None]}
        panels |= {
            f"Sample {index + 1}: ADE {errors[index]:.2f}": forecast[:, index, None]
            for index in range(SINGLE_SAMPLE_PANEL_COUNT)
        }
        panels[f"{SAMPLE_COUNT} samples: best ADE {errors.min():.2f}"] = forecast
        for axes, (title, futures) in zip(row, panels.items(), strict=True):
            plot.set_up_axes(axes, plot.future, forecast)
            plot.draw_past(axes)
            plot.draw_futures(axes, futures)
            axes.set_title(title, fontsize=10)
    plot.add_legend(figure)
    figure.suptitle(f"Evenly spaced test scenes, one per row, in {splits.source.units}")
    save_figure(figure, output_directory / "futures.png")
