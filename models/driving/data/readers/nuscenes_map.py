"""Reader for one location of the nuScenes map expansion."""

import math
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..drivable_area import Polygons
from ..scene import RoadMap
from .assembly import UnlinkedLane, link_lanes, parse_ring
from .errors import wrap_read_errors
from .file_io import cache_by_file_version, read_json

MIN_VERSION = (1, 3)
POINT_SPACING_METRES = 1.0
CURVATURE_SIGNS = {"L": 1, "S": 0, "R": -1}


@cache_by_file_version
def read_location(file: Path) -> RoadMap:
    with wrap_read_errors(file):
        layers = read_json(file)
        version = str(layers.get("version", "1.0"))
        if tuple(map(int, version.split("."))) < MIN_VERSION:
            raise ValueError(
                f"expected map expansion version 1.3 or later, got {version}. Download a newer one."
            )
        return RoadMap(link_lanes(_read_lanes(layers)), _read_drivable_area(layers), names_neighbours=False)


def trace_arclines(paths: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """Sample points along consecutive `paths`, each of which has three arcs or straight segments."""
    polylines = [_trace_path(path) for path in paths]
    # Each path's first point duplicates the last point of the previous path.
    points = np.concatenate([polylines[0], *(polyline[1:] for polyline in polylines[1:])])
    return np.stack([points.real, points.imag], axis=1)


def _trace_path(path: Mapping[str, Any]) -> np.ndarray:
    """Sample points along `path`, as complex numbers."""
    x, y, yaw = path["start_pose"]
    lengths = np.array(path["segment_length"], np.float64)
    shape, radius = path["shape"], path["radius"]
    if len(shape) != len(lengths) or set(shape) - CURVATURE_SIGNS.keys() or not np.isfinite(lengths).all():
        raise ValueError(
            f"expected one letter L, S or R per finite segment_length, "
            f"got shape {shape!r} and segment_length {lengths.tolist()}."
        )
    if not radius > 0:
        raise ValueError(f"expected a positive radius, got {radius}.")
    arc_length = np.linspace(0, lengths.sum(), max(math.ceil(lengths.sum() / POINT_SPACING_METRES), 1) + 1)
    distances = (arc_length[:, None] - (lengths.cumsum() - lengths)).clip(0, lengths)  # [points, segments]
    angles = distances * [CURVATURE_SIGNS[letter] / radius for letter in shape]
    # The direction of an arc's chord is the mean of the headings at its endpoints.
    chords = (
        distances * np.sinc(angles / (2 * np.pi)) * np.exp(1j * (yaw + angles.cumsum(axis=1) - angles / 2))
    )
    return complex(x, y) + chords.sum(axis=1)


def _read_lanes(layers: Mapping[str, Any]) -> dict[Hashable, UnlinkedLane]:
    arclines, connectivity = layers["arcline_path_3"], layers["connectivity"]
    lanes: dict[Hashable, UnlinkedLane] = {}
    for layer in ("lane", "lane_connector"):
        for token in (record["token"] for record in layers[layer]):
            if paths := arclines.get(token):  # the devkit also allows a lane without a centreline
                with wrap_read_errors(f"{layer} {token}"):
                    successors = connectivity[token]["outgoing"] if token in connectivity else ()
                    lanes[token] = UnlinkedLane(
                        trace_arclines(paths), successors, intersection=layer == "lane_connector"
                    )
    if not lanes:
        raise ValueError("no lane has a path in arcline_path_3.")
    return lanes


def _read_drivable_area(layers: Mapping[str, Any]) -> Polygons | None:
    nodes, polygons = ({record["token"]: record for record in layers[layer]} for layer in ("node", "polygon"))
    outlines, holes = [], []
    for token in (token for area in layers["drivable_area"] for token in area["polygon_tokens"]):
        with wrap_read_errors(f"drivable polygon {token}"):
            polygon = polygons[token]
            outlines.append(parse_ring([nodes[node] for node in polygon["exterior_node_tokens"]]))
            holes.append(
                [parse_ring([nodes[node] for node in hole["node_tokens"]]) for hole in polygon["holes"]]
            )
    return Polygons(outlines, holes) if outlines else None
