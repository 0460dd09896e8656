"""The drawing of one scene that all figures share: the background, agent labels and colours, and tracks."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..data.nba import Nba
from ..data.nba.clips import COURT_SIZE, TEAM_SIZE
from ..data.scenes import Scenes
from ..data.source import DataSource
from .court import draw_court

TEAM_COLOURS = {"ball": "#e69f00", "home": "#0072b2", "visitors": "#c1272d"}
MAX_PAST_FRAMES = 20  # a longer history would obscure the future


def select_median_scene(scenes: Scenes) -> Scenes:
    """Select the first scene of median size. It is independent of the model, so all arms show the same."""
    median_size = np.sort(scenes.sizes)[len(scenes) // 2]
    return scenes.select_scenes(np.flatnonzero(scenes.sizes == median_size)[:1])


class ScenePlot:
    def __init__(self, scene: Scenes, source: DataSource) -> None:
        tracks = scene.positions.cpu().numpy()
        self.past, self.future = np.split(tracks, [source.timing.observed], axis=1)
        self.past = self.past[:, -MAX_PAST_FRAMES:]
        self.last_positions = self.past[:, -1]
        self.has_court = isinstance(source, Nba)
        if self.has_court:
            teams = ["ball", *["home"] * TEAM_SIZE, *["visitors"] * TEAM_SIZE]
            self.names = ["ball", *(f"{team}{index + 1}" for team in "HV" for index in range(TEAM_SIZE))]
            self.colours = [TEAM_COLOURS[team] for team in teams]
        else:
            self.names = [str(agent + 1) for agent in range(len(tracks))]
            self.colours = [f"C{agent}" for agent in range(len(tracks))]

    def set_up_axes(self, axes: Axes, *futures: np.ndarray) -> None:
        """Set a square view that contains the past and `futures` [..., 2], and mark the last positions."""
        points = np.concatenate([values.reshape(-1, 2) for values in (self.past, *futures)])
        points = points[np.isfinite(points).all(axis=1)]
        low, high = points.min(axis=0), points.max(axis=0)
        centre, half_width = (low + high) / 2, 0.56 * (high - low).max() or 1.0
        if self.has_court:
            draw_court(axes)
            half_width = max(half_width, 0.53 * COURT_SIZE[1])
            centre[1] = np.clip(COURT_SIZE[1] / 2, high[1] - half_width, low[1] + half_width)
        axes.set(
            xlim=centre[0] + [-half_width, half_width],
            ylim=centre[1] + [-half_width, half_width],
            aspect="equal",
        )
        axes.tick_params(labelsize=7)
        for name, colour, position in zip(self.names, self.colours, self.last_positions, strict=True):
            axes.plot(*position, _get_marker(name[0]), color=colour, markersize=7, mec="white", zorder=4)
            axes.annotate(name, position, (4, 4), textcoords="offset points", fontsize=8, zorder=5)

    def draw_past(self, axes: Axes) -> None:
        axes.add_collection(
            LineCollection(list(self.past), colors=self.colours, linestyles=":", linewidths=1)
        )

    def draw_futures(self, axes: Axes, futures: np.ndarray) -> None:
        """Draw `futures` [agents, samples, steps, 2], with fainter lines if there are several samples."""
        is_single_sample = futures.shape[1] == 1
        for sample in futures.swapaxes(0, 1):
            lines = list(np.concatenate([self.last_positions[:, None], sample], axis=1))
            style = (
                {"linewidths": 2.0, "alpha": 1.0} if is_single_sample else {"linewidths": 0.9, "alpha": 0.45}
            )
            axes.add_collection(LineCollection(lines, colors=self.colours, zorder=3, **style))

    def add_legend(self, figure: Figure, with_future: bool = True) -> None:
        handles = [Line2D([], [], color="0.3", linestyle=":", label="observed")]
        if with_future:
            handles.append(Line2D([], [], color="0.3", label="future"))
        if self.has_court:
            handles += [
                Line2D([], [], color=colour, marker=_get_marker(team[0]), linestyle="", label=team)
                for team, colour in TEAM_COLOURS.items()
            ]
        figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)


def _get_marker(initial: str) -> str:
    """Return a team's marker. Teams also differ in shape, for readers with colour vision deficiency."""
    return {"h": "s", "v": "^"}.get(initial.lower(), "o")
