"""Small datasets in the original formats, and helpers for the reader tests."""

import json

import numpy as np
import pytest

from orchestrator_models.common.settings import parse_named_section
from orchestrator_models.driving.data.readers import READERS
from tests.models.support import REAL_DATA

DRIVING_DIRECTORY = REAL_DATA / "driving"
requires_real_data = pytest.mark.skipif(
    not DRIVING_DIRECTORY.is_dir(), reason="the real driving data is not available"
)


def parse_source(name, path, **options):
    return parse_named_section(READERS, {"name": name, "path": str(path), **options}, "data")


def make_unvalidated_source(name, path, **options):
    return READERS[name](name=name, path=str(path), **options)


def read_scene(source, name):
    (scene,) = source.read([name])
    return scene


def write_file(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def replace_in_file(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


def edit_json(file, mutate):
    content = json.loads(file.read_text())
    mutate(content)
    file.write_text(json.dumps(content))


def get_lane_links(road_map):
    return [(lane.successors, lane.left, lane.right) for lane in road_map.lanes]


def assert_allclose(actual, expected, tolerance=1e-9):
    """Assert equal shapes, NaN at the same indices, and values within `tolerance`."""
    np.testing.assert_allclose(actual, np.array(expected, float), rtol=0, atol=tolerance, strict=True)


VECTOR_MAP = """<?xml version="1.0" encoding="UTF-8"?>
<ArgoverseVectorMap>
  <node id="0" x="100.5" y="200" /><node id="1" x="110" y="200" height="3" /><node id="2" x="120" y="205" />
  <node id="3" x="110" y="203.5" /><node id="4" x="100" y="203.5" />
  <way lane_id="91">
    <tag k="has_traffic_control" v="False" /><tag k="turn_direction" v="NONE" />
    <tag k="is_intersection" v="False" /><tag k="l_neighbor_id" v="93" /><tag k="r_neighbor_id" v="None" />
    <nd ref="0" /><nd ref="1" />
    <tag k="successor" v="92" /><tag k="successor" v="404" /><tag k="successor" v="93" />
  </way>
  <way lane_id="92">
    <tag k="has_traffic_control" v="True" /><tag k="turn_direction" v="LEFT" />
    <tag k="is_intersection" v="False" /><tag k="l_neighbor_id" v="404" /><tag k="r_neighbor_id" v="91" />
    <nd ref="1" /><nd ref="2" /><tag k="predecessor" v="91" />
  </way>
  <way lane_id="93">
    <tag k="has_traffic_control" v="False" /><tag k="turn_direction" v="RIGHT" />
    <tag k="is_intersection" v="True" /><tag k="l_neighbor_id" v="91" /><tag k="r_neighbor_id" v="None" />
    <nd ref="3" /><nd ref="4" /><tag k="predecessor" v="91" />
  </way>
</ArgoverseVectorMap>
"""


def make_sequence_csv(step_count=50):
    """Return a sequence whose timestamps are unevenly spaced, and too close to distinguish in float32."""
    rows = ["TIMESTAMP,TRACK_ID,OBJECT_TYPE,X,Y,CITY_NAME"]
    for step in range(step_count):
        timestamp = 315970000 + step / 10 + step % 3 / 50
        rows += [f"{timestamp},00-00,AV,{step},-1,PIT", f"{timestamp},00-77,AGENT,{100 + step}.25,200,PIT"]
        if step in (3, 19):
            rows.append(f"{timestamp},00-12,OTHERS,7,{step},PIT")
    return "\n".join(rows) + "\n"


def write_argoverse1(root, train_count=2, val_count=1):
    for split, count in (("train", train_count), ("val", val_count)):
        for sequence in range(1, count + 1):
            write_file(root / split / "data" / f"{sequence}.csv", make_sequence_csv())
    write_file(root / "map_files" / "pruned_argoverse_PIT_10314_vector_map.xml", VECTOR_MAP)
    return root
