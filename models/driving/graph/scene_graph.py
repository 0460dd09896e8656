"""One scene's nodes and edges, and the pair pools from which its TAROT tasks sample."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..data.scene import Horizon, RoadMap, Scene
from ..tarot.paths import build_pair_pools, encode_pairs
from .coordinate_frame import FocalFrame, compute_directions
from .crop import EdgeSets
from .lanes import SEGMENT_LENGTH_METRES, LaneGraph, as_complex, as_xy
from .settings import GraphSettings

POSITION_SCALE_METRES = 25.0  # the model's input positions are divided by this
SPEED_SCALE = 10.0  # m/s; displacements are divided by the distance covered in one step at this speed
AGENT_TO_LANE_METRES, LANE_TO_AGENT_METRES, AGENT_TO_AGENT_METRES = 7.0, 10.0, 100.0
LANE_FEATURE_COUNT = 9
POSE_WIDTH = 4  # the first columns of a node's row: its position and its direction
MAX_NODE_COUNT = 2**16  # per node type and scene


def count_agent_features(horizon: Horizon) -> int:
    return 3 * horizon.observed + 3


def get_step_scale_metres(horizon: Horizon) -> float:
    return SPEED_SCALE * horizon.step_seconds


@dataclass(frozen=True)
class SceneGraph:
    lanes: np.ndarray  # [segments, LANE_FEATURE_COUNT]; the features begin with the pose
    agents: np.ndarray  # [agents, POSE_WIDTH + features]; 0 is focal
    edges: np.ndarray  # [edges, 2]: source and target indices within their node types, sorted by relation
    relation_sizes: np.ndarray
    pools: np.ndarray  # ascending `encode_pairs` keys, grouped by task and pool
    pool_sizes: np.ndarray
    future: np.ndarray  # [predicted, 2], in metres


class SceneGraphBuilder:
    """Builds the graphs of one map's scenes. Walks are computed before cropping, so no crop breaks one."""

    def __init__(self, road_map: RoadMap, settings: GraphSettings, paths: Sequence[str]) -> None:
        self._settings = settings
        self._lanes = lanes = LaneGraph(road_map)
        self._edges = EdgeSets([lanes.compute_walk_matrix(walk) for walk in settings.lane_walks], len(lanes))
        self._pools = EdgeSets(
            [pool for path in paths for pool in build_pair_pools(path, lanes.compute_walk_matrix)], len(lanes)
        )

    def build_graph(self, scene: Scene, frame: FocalFrame, horizon: Horizon) -> SceneGraph:
        settings, lanes = self._settings, self._lanes
        segments = lanes.query_radius(frame.origin + settings.ahead * frame.forward, settings.radius)
        midpoints = frame.transform_points(lanes.midpoints[segments])
        tracks = frame.transform_points(as_complex(scene.tracks))
        # A track that is missing at the last observed step is NaN there, so the comparison excludes it.
        past = tracks[abs(tracks[:, horizon.observed - 1] - settings.ahead) <= settings.radius]
        past = past[:, : horizon.observed]
        if max(len(segments), len(past)) > MAX_NODE_COUNT:
            raise ValueError(
                f"expected at most {MAX_NODE_COUNT:,} lane segments or agents in the crop, "
                f"got {max(len(segments), len(past)):,}; reduce graph.radius"
            )

        sources, targets, edge_counts = self._edges.extract_subgraph(segments)
        agent_edges = _build_agent_edges(past[:, -1], midpoints)
        pair_sources, pair_targets, pool_sizes = self._pools.extract_subgraph(segments)
        lane_features = [
            as_xy(midpoints) / POSITION_SCALE_METRES,
            as_xy(frame.rotate_directions(lanes.directions[segments])),
            lanes.lengths[segments] / SEGMENT_LENGTH_METRES,
            lanes.flags[segments],
        ]
        return SceneGraph(
            lanes=np.column_stack(lane_features).astype(np.float32),
            agents=_build_agent_features(past, horizon).astype(np.float32),
            edges=np.concatenate([np.column_stack([sources, targets]), *agent_edges]).astype(np.uint16),
            relation_sizes=np.append(edge_counts, [len(edges) for edges in agent_edges]),
            pools=encode_pairs(pair_sources, pair_targets, len(segments)).astype(np.uint32),
            pool_sizes=pool_sizes,
            future=as_xy(tracks[0, horizon.observed :]).astype(np.float32),
        )


def _build_agent_features(past: np.ndarray, horizon: Horizon) -> np.ndarray:
    displacements = np.diff(past, axis=1, prepend=np.nan) / get_step_scale_metres(horizon)
    is_valid = np.isfinite(displacements)
    history = np.dstack([as_xy(np.where(is_valid, displacements, 0)), is_valid]).reshape(len(past), -1)
    step, chord = compute_directions(past)
    directions = np.where(step != 0, step, chord)
    directions[0] = 1
    positions = as_xy(past[:, -1]) / POSITION_SCALE_METRES
    return np.column_stack([positions, as_xy(directions), history, positions, np.arange(len(past)) == 0])


def _build_agent_edges(positions: np.ndarray, midpoints: np.ndarray) -> list[np.ndarray]:
    lane_distances = abs(positions[:, None] - midpoints)
    lane_to_agent = lane_distances <= LANE_TO_AGENT_METRES
    lane_to_agent[0] = True
    agent_to_agent = abs(positions[:, None] - positions) <= AGENT_TO_AGENT_METRES
    np.fill_diagonal(agent_to_agent, False)
    return [
        np.argwhere(lane_distances <= AGENT_TO_LANE_METRES),
        np.argwhere(lane_to_agent)[:, ::-1],
        np.argwhere(agent_to_agent),
    ]
