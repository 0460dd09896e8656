"""The lines of an NBA court, in feet."""

import numpy as np
from matplotlib.axes import Axes

from ..data.nba.clips import COURT_SIZE

BASKET_X, RIM_RADIUS = 5.25, 0.75
BACKBOARD_X, BACKBOARD_HALF_WIDTH = 4.0, 3.0
LANE_LENGTH, LANE_HALF_WIDTH = 19.0, 8.0
CIRCLE_RADIUS = 6.0
THREE_POINT_RADIUS, CORNER_THREE_OFFSET = 23.75, 22.0


def draw_court(axes: Axes) -> None:
    length, width = COURT_SIZE
    corner_angle = np.arcsin(CORNER_THREE_OFFSET / THREE_POINT_RADIUS)
    arc = _make_arc(BASKET_X, THREE_POINT_RADIUS, corner_angle)
    # The lines of one half court, with y measured from the long axis.
    lines = [
        _make_open_rectangle(length / 2, width / 2),
        _make_open_rectangle(LANE_LENGTH, LANE_HALF_WIDTH),
        np.array([[0, -width / 2], [0, width / 2]]),
        np.array([[BACKBOARD_X, -BACKBOARD_HALF_WIDTH], [BACKBOARD_X, BACKBOARD_HALF_WIDTH]]),
        np.vstack([[0, -CORNER_THREE_OFFSET], arc, [0, CORNER_THREE_OFFSET]]),
        _make_arc(BASKET_X, RIM_RADIUS),
        _make_arc(LANE_LENGTH, CIRCLE_RADIUS),
        _make_arc(length / 2, CIRCLE_RADIUS),
    ]
    for x, y in (line.T for line in lines):
        axes.plot(x, width / 2 + y, length - x, width / 2 + y, color="0.75", linewidth=0.8, zorder=0)


def _make_open_rectangle(depth: float, half_width: float) -> np.ndarray:
    return np.array([[0, -half_width], [depth, -half_width], [depth, half_width], [0, half_width]])


def _make_arc(centre_x: float, radius: float, half_angle: float = np.pi) -> np.ndarray:
    angles = np.linspace(-half_angle, half_angle, 60)
    return np.column_stack([centre_x + radius * np.cos(angles), radius * np.sin(angles)])
