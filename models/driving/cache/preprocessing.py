"""Reads a split's scenes and writes their graphs, in parallel and in bounded memory."""

import cmath
import hashlib
import math
import multiprocessing
import os
import signal
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...common.cache import write_entry
from ...common.errors import DataError
from ...common.splits import DataSplit
from ..data.scene import Horizon, RoadMap, Scene
from ..data.source import DrivingSource
from ..graph.coordinate_frame import FocalFrame
from ..graph.scene_graph import SceneGraphBuilder
from ..graph.settings import GraphSettings
from ..metrics import classify_slices, pack_drivable_area
from .ragged_arrays import RaggedArray, append_ragged_array

SCENE_BATCH_SIZE = 250
MAX_CACHED_MAPS = 4  # the number of cities in nuScenes


@dataclass(frozen=True)
class PreprocessingConfig:
    """The settings that determine the preprocessed graphs."""

    source: DrivingSource
    graph: GraphSettings
    paths: Sequence[str]


def preprocess_split(
    config: PreprocessingConfig, split: DataSplit, entry_directory: Path, process_count: int
) -> None:
    scene_names = config.source.scene_names(split)
    if not scene_names:
        raise DataError(f"The {split} split of the dataset '{config.source.name}' has no scenes.")
    with write_entry(entry_directory) as writer:
        for fields in _preprocess_in_order(
            _Preprocessor(config, with_drivable_areas=split != "train"), scene_names, process_count
        ):
            for name, array in fields.items():
                append_ragged_array(writer, name, array)


class _Preprocessor:
    def __init__(self, config: PreprocessingConfig, with_drivable_areas: bool) -> None:
        self._config = config
        self._with_drivable_areas = with_drivable_areas
        self._builders: dict[RoadMap, SceneGraphBuilder] = {}

    def __call__(self, scene_names: Sequence[str]) -> dict[str, RaggedArray]:
        source = self._config.source
        values, sizes, focal_tracks = defaultdict(list), defaultdict(list), []
        for scene in source.read(scene_names):
            try:
                fields = self._compute_fields(scene, source.horizon)
            except ValueError as error:
                raise DataError(f"Scene {scene.name}: {error}.") from error
            for name, (rows, segment_sizes) in fields.items():
                values[name].append(rows)
                sizes[name].append(np.array([len(rows)]) if segment_sizes is None else segment_sizes)
            focal_tracks.append(scene.tracks[0])
        slices = classify_slices(np.stack(focal_tracks), source.horizon.observed)
        return {
            "slices": RaggedArray.from_sizes(slices, np.ones(len(slices), np.int64)),
            **{
                name: RaggedArray.from_sizes(np.concatenate(values[name]), np.concatenate(sizes[name]))
                for name in values
            },
        }

    def _compute_fields(
        self, scene: Scene, horizon: Horizon
    ) -> dict[str, tuple[np.ndarray, np.ndarray | None]]:
        """Return each field's rows and, if they form several segments, the segment sizes."""
        if not np.isfinite(scene.tracks[0, horizon.observed - 1 :]).all():
            raise ValueError("the focal agent's position must be finite from the last observed step onwards")
        frame = FocalFrame.from_scene(scene, horizon.observed)
        graph = self._get_graph_builder(scene.road_map).build_graph(scene, frame, horizon)
        origin, heading = np.array([frame.origin.real, frame.origin.imag]), cmath.phase(frame.forward)
        drivable_area = (
            pack_drivable_area(scene.road_map, origin, heading)
            if self._with_drivable_areas
            else np.empty(0, np.uint8)
        )
        return {
            "lanes": (graph.lanes, None),
            "agents": (graph.agents, None),
            "edges": (graph.edges, graph.relation_sizes),
            "pools": (graph.pools, graph.pool_sizes),
            "futures": (graph.future[None], None),
            "roads": (drivable_area, None),
            "digests": (_hash_focal_track(scene), None),
        }

    def _get_graph_builder(self, road_map: RoadMap) -> SceneGraphBuilder:
        builder = self._builders.pop(road_map, None) or SceneGraphBuilder(
            road_map, self._config.graph, self._config.paths
        )
        self._builders = dict([*self._builders.items(), (road_map, builder)][-MAX_CACHED_MAPS:])
        return builder


def _hash_focal_track(scene: Scene) -> np.ndarray:
    """Return one hash of the track in map coordinates, which identifies a scene under any name."""
    track = np.nan_to_num(scene.tracks[0]).astype(np.float32)
    return np.frombuffer(hashlib.sha256(track.tobytes()).digest()[:8], np.uint64)


def _preprocess_in_order(
    preprocessor: _Preprocessor, scene_names: list[str], process_count: int
) -> Iterator[dict[str, RaggedArray]]:
    chunks = [
        scene_names[start : start + SCENE_BATCH_SIZE]
        for start in range(0, len(scene_names), SCENE_BATCH_SIZE)
    ]
    if (process_count := min(process_count, math.ceil(len(chunks) / 2))) == 1:
        yield from map(preprocessor, chunks)
        return
    # Use fork: a spawned process would import torch again, and rerun a script that has no main guard.
    pool = ProcessPoolExecutor(
        process_count, multiprocessing.get_context("fork"), _initialize_worker, (preprocessor,)
    )
    try:
        yield from pool.map(_preprocess_in_worker, chunks)
    finally:
        pool.shutdown(cancel_futures=True)


_worker_preprocessor: _Preprocessor


def _initialize_worker(preprocessor: _Preprocessor) -> None:
    """Keep one preprocessor per worker, so that its graph builders are reused across chunks."""
    global _worker_preprocessor
    _worker_preprocessor = preprocessor
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles it
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Exit if the parent is killed. A pool's workers would otherwise survive and hold its pipes open."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _preprocess_in_worker(scene_names: Sequence[str]) -> dict[str, RaggedArray]:
    return _worker_preprocessor(scene_names)
