import numpy as np
import pytest
from matplotlib.path import Path

from orchestrator_models.driving.data.drivable_area import Polygons, Raster
from orchestrator_models.driving.data.scene import DrivableArea

OFFSET = np.array([4000.0, -2500.0])


def make_star(generator, centre, min_radius, max_radius):
    angles = np.linspace(0, 2 * np.pi, 17, endpoint=False)[:: generator.choice([-1, 1])]
    return centre + generator.uniform(min_radius, max_radius, (17, 1)) * np.stack(
        [np.cos(angles), np.sin(angles)], axis=1
    )


def make_box(left, bottom, right, top):
    return np.array([[left, bottom], [right, bottom], [right, top], [left, top]], float)


@pytest.fixture
def stars():
    """Return overlapping star polygons and their holes, so that one polygon covers another's hole."""
    generator = np.random.default_rng(0)
    centres = OFFSET + generator.uniform(-60, 60, (8, 2))
    return [make_star(generator, centre, 15, 40) for centre in centres], [
        [make_star(generator, centre, 4, 12)] for centre in centres
    ]


def test_polygons_contains_matches_matplotlib(stars):
    points = OFFSET + np.random.default_rng(1).uniform(-100, 100, (20_000, 2))
    expected = np.any(
        [
            Path(outline).contains_points(points) & ~Path(hole).contains_points(points)
            for outline, (hole,) in zip(*stars, strict=True)
        ],
        axis=0,
    )
    assert 0.1 < expected.mean() < 0.9
    assert np.array_equal(Polygons(*stars).contains(points.reshape(100, 200, 2)), expected.reshape(100, 200))


@pytest.mark.parametrize("heading", [0.0, 0.7, -2.9, np.pi / 2])
def test_scanline_fill_matches_per_pixel_contains(stars, heading):
    area = Polygons(*stars)
    raster = area.rasterise(OFFSET, heading, 64, 1.5)
    assert 0.1 < raster.mean() < 0.9
    assert np.array_equal(raster, DrivableArea.rasterise(area, OFFSET, heading, 64, 1.5))


def test_raster_columns_follow_heading_and_rows_increase_leftwards():
    north_west = Polygons([make_box(-2, 0, 0, 1)])
    assert np.argwhere(north_west.rasterise(np.zeros(2), np.pi / 2, 4, 1.0)).tolist() == [[2, 2], [3, 2]]


def test_adjacent_polygons_leave_no_gap():
    corners = make_box(0, 0, 3, 7)
    area = Polygons([corners[[0, 1, 2, 0]], corners[[0, 3, 2]], make_box(3, 0, 5, 7), make_box(0, 7, 5, 9)])
    fractions = np.linspace(0.01, 0.99, 99)[:, None]
    assert area.contains(
        np.stack([fractions * [3, 7], [3, 0] + fractions * [0, 9], [0, 7] + fractions * [5, 0]])
    ).all()


@pytest.mark.parametrize("area", [Polygons([make_box(-9, -9, 9, 9)]), Raster(np.ones((9, 9)), np.eye(3))])
def test_non_finite_and_distant_points_are_not_drivable(area):
    points = np.array([[1, 1], [np.nan, 1], [1, np.inf], [-np.inf, 1], [1e300, 1], [1, -1e300]])
    assert area.contains(points).tolist() == [True] + [False] * 5
    assert area.contains(np.empty((0, 2))).shape == (0,)


def test_empty_polygons_contain_no_points():
    assert not Polygons([]).contains(np.zeros((3, 2))).any()
    assert not Polygons([]).rasterise(np.zeros(2), 0.0, 4, 1.0).any()


def test_raster_contains_rounds_before_transforming():
    generator = np.random.default_rng(0)
    cells = generator.random((20, 30)) < 0.5
    points = generator.uniform([95, -15], [135, 15], (2000, 2))
    expected = []
    for x, y in points:
        column, row = round(x) - 100, 10 - round(y)
        expected.append(0 <= row < 20 and 0 <= column < 30 and cells[row, column])
    area = Raster(cells, np.array([[1, 0, -100], [0, -1, 10], [0, 0, 1]]))
    assert area.contains(points).tolist() == expected
