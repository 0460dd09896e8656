"""The effect of resampling one latent of one agent, with all other latents fixed."""

import csv
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor

from ...common.plotting import create_panels, save_figure
from ..data.scenes import Scenes
from ..grin import Grin
from ..splits import Splits
from .scene_plot import ScenePlot, select_median_scene

SAMPLE_COUNT = 20
AVERAGED_SCENE_COUNT = 50


def draw_disentanglement(model: Grin, splits: Splits, output_directory: Path) -> None:
    scene = select_median_scene(splits["test"])
    averaged_scenes = splits["test"].subsample_evenly(AVERAGED_SCENE_COUNT)
    plot = ScenePlot(scene, splits.source)
    agent = min(1, len(plot.names) - 1)  # in NBA scenes, a player rather than the ball
    rollouts = resample_futures(model, splits, scene, np.array([agent]))
    # Use a different agent index in each scene, so that the averages cover the ball and both teams.
    resampled_agents = (
        averaged_scenes.sizes.cumsum()
        - averaged_scenes.sizes
        + np.arange(len(averaged_scenes)) % averaged_scenes.sizes
    )
    averaged_rollouts = resample_futures(model, splits, averaged_scenes, resampled_agents)

    figure, grid = create_panels(2, len(rollouts))
    table = [["latent", "scenes", "agent", "resampled", "first_step_spread", "last_step_spread"]]
    for (latent, futures), (scene_axes, bar_axes) in zip(rollouts.items(), grid.T, strict=True):
        plot.set_up_axes(scene_axes, *rollouts.values())
        plot.draw_past(scene_axes)
        plot.draw_futures(scene_axes, futures)
        scene_axes.plot(*plot.last_positions[agent], "o", markersize=15, fillstyle="none", color="black")
        scene_axes.set_title(f"{SAMPLE_COUNT} samples of {latent} of agent {plot.names[agent]}", fontsize=10)

        scene_spread, averaged_spread = compute_spread(futures), compute_spread(averaged_rollouts[latent])
        rows = [(1, name, index == agent, scene_spread[index]) for index, name in enumerate(plot.names)]
        rows.append(
            (len(averaged_scenes), "resampled agent", True, averaged_spread[resampled_agents].mean(axis=0))
        )
        if len(other_spread := np.delete(averaged_spread, resampled_agents, axis=0)):
            rows.append((len(averaged_scenes), "other agents", False, other_spread.mean(axis=0)))
        table += [
            [latent, *map(str, labels), *(f"{value:.6g}" for value in spreads)] for *labels, spreads in rows
        ]
        labels = [
            name if scene_count == 1 else f"{name},\n{scene_count} scenes" for scene_count, name, _, _ in rows
        ]
        _draw_bars(bar_axes, labels, [spreads[-1] for *_, spreads in rows], plot.colours)
        bar_axes.set_xlabel(f"Spread at the last step, {splits.source.units}", fontsize=8)
    max_x = max(axes.get_xlim()[1] for axes in grid[1])
    for axes in grid[1]:
        axes.set_xlim(0, max_x)
    plot.add_legend(figure)
    save_figure(figure, output_directory / "disentanglement.png")
    with (output_directory / "disentanglement.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(table)


def resample_futures(
    model: Grin, splits: Splits, scenes: Scenes, agents: np.ndarray
) -> dict[str, np.ndarray]:
    """For each latent, return futures [agents, SAMPLE_COUNT, steps, 2] that resample only it, in `agents`."""
    past = splits.get_normalised_past(scenes)
    hidden_state, prior = model.infer_prior(past)
    fixed, resampled = prior.sample(1), prior.sample(SAMPLE_COUNT)

    def decode_futures(latent_slice: slice) -> Tensor:
        mask = torch.zeros_like(fixed, dtype=torch.bool)
        mask[:, agents, latent_slice] = True
        return splits.normaliser.denormalise_positions(
            model.decode_positions(past, hidden_state, resampled.where(mask, fixed))
        )

    return {
        latent: decode_futures(latent_slice).cpu().numpy()
        for latent, latent_slice in reversed(model.latent_slices.items())
    }


def compute_spread(futures: np.ndarray) -> np.ndarray:
    """Return [agents, 2]: the RMS distance of the samples from their mean, at the first and last step."""
    return np.sqrt(futures[:, :, [0, -1]].astype(np.float64).var(axis=1).sum(axis=-1))


def _draw_bars(axes: Axes, labels: list[str], values: list[float], colours: list) -> None:
    bars = axes.barh(labels, values, color=[*colours, "0.25", "0.6"][: len(labels)])
    axes.bar_label(bars, fmt="{:.2g}", fontsize=7, padding=2)
    axes.margins(x=0.2)
    axes.invert_yaxis()
    axes.tick_params(labelsize=7)
