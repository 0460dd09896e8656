"""Reader for an Argoverse 1 city: its vector map and, if present, its drivable area."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

import numpy as np

from ....common.errors import DataError
from ..drivable_area import Raster
from ..scene import RoadMap
from .assembly import UnlinkedLane, link_lanes
from .errors import wrap_read_errors
from .file_io import cache_by_file_version

CITIES = {"MIA": 10316, "PIT": 10314}
TURNS: dict[str, Literal["left", "right"] | None] = {"LEFT": "left", "RIGHT": "right", "NONE": None}
BOOLEANS = {"True": True, "False": False}


def get_city_files(directory: Path, city: str) -> tuple[Path, Path, Path]:
    """Return the paths of the vector map, the drivable raster and the city-to-raster transform."""
    stem = f"{city}_{CITIES[city]}"
    return (
        directory / f"pruned_argoverse_{stem}_vector_map.xml",
        directory / f"{stem}_driveable_area_mat_2019_05_28.npy",
        directory / f"{stem}_npyimage_to_city_se2_2019_05_28.npy",
    )


@cache_by_file_version
def read_city(vector_map_file: Path, cells_file: Path, to_cell_file: Path) -> RoadMap:
    with wrap_read_errors(vector_map_file):
        lanes = link_lanes(_read_lanes(ElementTree.parse(vector_map_file).getroot()))
    return RoadMap(
        lanes,
        _read_drivable_area(cells_file, to_cell_file)
        if cells_file.exists() or to_cell_file.exists()
        else None,
    )


def parse_choice[T](choices: Mapping[str, T], key: str, value: str) -> T:
    if value not in choices:
        raise ValueError(f"expected {key} to be {' or '.join(choices)}, got {value!r}.")
    return choices[value]


def _read_lanes(root: ElementTree.Element) -> dict[Hashable, UnlinkedLane]:
    nodes = {node.attrib["id"]: (node.attrib["x"], node.attrib["y"]) for node in root.iterfind("node")}
    lanes: dict[Hashable, UnlinkedLane] = {}
    for way in root.iterfind("way"):
        lane_id = way.attrib["lane_id"]
        with wrap_read_errors(f"lane {lane_id}"):
            lanes[int(lane_id)] = _read_lane(way, nodes)
    if not lanes:
        raise ValueError("expected at least one lane (<way> element), got none.")
    return lanes


def _read_lane(way: ElementTree.Element, nodes: Mapping[str, tuple[str, str]]) -> UnlinkedLane:
    tag_values = defaultdict(list)
    for tag in way.iterfind("tag"):
        tag_values[tag.attrib["k"]].append(tag.attrib["v"])
    tags = {key: values[-1] for key, values in tag_values.items()}
    left, right = (
        None if tags[key] == "None" else int(tags[key]) for key in ("l_neighbor_id", "r_neighbor_id")
    )
    references = [point.attrib["ref"] for point in way.iterfind("nd")]
    if undefined_nodes := [reference for reference in references if reference not in nodes]:
        raise ValueError(f"node {undefined_nodes[0]} is not defined.")
    return UnlinkedLane(
        np.array([nodes[reference] for reference in references], np.float64),
        [int(lane_id) for lane_id in tag_values["successor"]],
        left,
        right,
        parse_choice(TURNS, "turn_direction", tags["turn_direction"]),
        parse_choice(BOOLEANS, "has_traffic_control", tags["has_traffic_control"]),
        parse_choice(BOOLEANS, "is_intersection", tags["is_intersection"]),
    )


def _read_drivable_area(cells_file: Path, to_cell_file: Path) -> Raster:
    with wrap_read_errors(cells_file):
        cells = np.load(cells_file) == 1
    with wrap_read_errors(to_cell_file):
        to_cell = np.load(to_cell_file)  # city to raster, although the file name says the reverse
    if cells.ndim != 2 or to_cell.shape != (3, 3):
        raise DataError(
            f"{cells_file} and {to_cell_file.name}: expected a 2-D image and a 3×3 matrix, "
            f"got shapes {cells.shape} and {to_cell.shape}."
        )
    cells[:1] = cells[:, :1] = False  # the devkit treats the first row and column as outside the map
    return Raster(cells, to_cell)
