"""Forecasts drawn on the lane map, for test scenes from each slice."""

import cmath
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D

from ...common.plotting import create_panels, save_figure
from ..data.scene import RoadMap, Scene
from ..evaluator import Evaluator
from ..graph.coordinate_frame import FocalFrame
from ..graph.lanes import as_complex, as_xy
from ..metrics import SLICES

ROW_COUNT, COLUMN_COUNT = 2, 3
MIN_HALF_WIDTH_METRES = 20.0
RASTER_SIZE = 400
FORECAST_COLOUR, TRUTH_COLOUR, PAST_COLOUR, NEIGHBOUR_COLOUR, LANE_COLOUR = (
    "#0072b2",
    "#c1272d",
    "black",
    "#e69f00",
    "0.7",
)


def draw_forecasts(evaluator: Evaluator, output_directory: Path) -> None:
    source = evaluator.splits.source
    selected = _select_scenes(evaluator.splits["test"].slices)
    names = source.scene_names("test")
    scenes = source.read([names[index] for index in selected])
    positions, probabilities = evaluator.forecast("test", np.array(list(selected)))

    figure, grid = create_panels(ROW_COUNT, COLUMN_COUNT)
    for axes, slice_name, scene, modes, mode_probabilities in zip(
        grid.flat, selected.values(), scenes, positions, probabilities, strict=False
    ):
        min_fde = _draw_scene(axes, scene, source.horizon.observed, as_complex(modes), mode_probabilities)
        axes.set_title(f"{slice_name}: {scene.name[-24:]}, minFDE {min_fde:.1f} m", fontsize=9)
    for axes in grid.flat[len(selected) :]:
        axes.set_axis_off()
    handles = [
        Line2D([], [], color=PAST_COLOUR, linewidth=2, label="observed"),
        Line2D([], [], color=TRUTH_COLOUR, linestyle="--", marker="*", label="true future"),
        Line2D(
            [], [], color=FORECAST_COLOUR, marker="o", label="forecast; dot size shows the mode's probability"
        ),
        Line2D([], [], color=NEIGHBOUR_COLOUR, marker="s", markersize=4, label="other agents"),
        Line2D([], [], color=LANE_COLOUR, label="lanes; axes in metres"),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    save_figure(figure, output_directory / "forecasts")


def _select_scenes(slices: np.ndarray) -> dict[int, str]:
    """Select scenes from the slices round-robin. The selection is independent of the model and the arm."""
    selected: dict[int, str] = {}
    for _ in range(ROW_COUNT * COLUMN_COUNT):
        for slice_name, members in zip(SLICES, slices.T, strict=True):
            unused = np.setdiff1d(np.flatnonzero(members), list(selected))
            if len(unused) and len(selected) < ROW_COUNT * COLUMN_COUNT:
                selected[int(unused[0])] = slice_name
    return selected


def _draw_scene(
    axes: Axes, scene: Scene, observed_steps: int, modes: np.ndarray, mode_probabilities: np.ndarray
) -> float:
    frame = FocalFrame.from_scene(scene, observed_steps)
    tracks = frame.transform_points(as_complex(scene.tracks))
    focal = tracks[0][np.isfinite(tracks[0])]
    # The view depends only on the ground truth, so it is the same in every arm.
    centre = complex(*(as_xy(focal).min(axis=0) + as_xy(focal).max(axis=0)) / 2)
    half_width = max(1.3 * abs(focal - centre).max(), MIN_HALF_WIDTH_METRES)
    _draw_map(axes, scene.road_map, frame, centre, half_width)

    for past in tracks[1:, :observed_steps][np.isfinite(tracks[1:, observed_steps - 1])]:
        axes.plot(
            past.real,
            past.imag,
            color=NEIGHBOUR_COLOUR,
            linewidth=1,
            marker="s",
            markersize=4,
            markevery=[-1],
        )
    for mode, probability in zip(modes, mode_probabilities, strict=True):
        axes.plot(*as_xy(np.insert(mode, 0, 0)).T, color=FORECAST_COLOUR, linewidth=1.2, alpha=0.7)
        axes.scatter(
            mode[-1].real,
            mode[-1].imag,
            s=12 + 120 * probability,
            color=FORECAST_COLOUR,
            ec="white",
            zorder=3,
        )
    axes.plot(*as_xy(tracks[0, :observed_steps]).T, color=PAST_COLOUR, linewidth=2)
    future = as_xy(tracks[0, observed_steps - 1 :]).T
    axes.plot(*future, color=TRUTH_COLOUR, linestyle="--", marker="*", markersize=9, markevery=[-1], zorder=4)
    axes.set(
        xlim=(centre.real - half_width, centre.real + half_width),
        ylim=(centre.imag - half_width, centre.imag + half_width),
    )
    axes.set_aspect("equal")
    axes.tick_params(labelsize=7)
    return float(abs(modes[:, -1] - tracks[0, -1]).min())


def _draw_map(axes: Axes, road_map: RoadMap, frame: FocalFrame, centre: complex, half_width: float) -> None:
    if road_map.drivable:
        map_centre = as_xy(np.array(frame.origin + centre * frame.forward))
        drivable_mask = road_map.drivable.rasterise(
            map_centre, cmath.phase(frame.forward), RASTER_SIZE, 2 * half_width / RASTER_SIZE
        )
        extent = (
            centre.real - half_width,
            centre.real + half_width,
            centre.imag - half_width,
            centre.imag + half_width,
        )
        axes.imshow(
            drivable_mask, ListedColormap(["white", "0.93"]), vmin=0, vmax=1, origin="lower", extent=extent
        )
    lines = [frame.transform_points(as_complex(lane.centreline)) for lane in road_map.lanes]
    visible_lines = [as_xy(line) for line in lines if abs(line - centre).min() < 2 * half_width]
    axes.add_collection(LineCollection(visible_lines, colors=LANE_COLOUR, linewidths=0.7, zorder=1))
