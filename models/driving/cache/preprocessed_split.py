"""A preprocessed split, and the batches that are built from it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..graph.settings import GraphSettings
from ..tarot.sampling import Pairs, PairSampler
from ..tarot.settings import TarotSettings
from .ragged_arrays import map_ragged_arrays


@dataclass(frozen=True)
class Batch:
    """Scenes packed into one graph, on the host. All lane segments precede all agents in the node order."""

    lanes: np.ndarray
    agents: np.ndarray
    sources: np.ndarray  # one per edge; the edges are ordered by relation
    targets: np.ndarray
    relation_sizes: np.ndarray
    focal: np.ndarray  # the row in `agents` of each scene's focal agent
    pairs: Pairs | None


SegmentedRows = tuple[np.ndarray, np.ndarray]  # the rows, and the size of each segment


def pack_batch(
    lanes: SegmentedRows,
    agents: SegmentedRows,
    edges: SegmentedRows,
    graph: GraphSettings,
    pairs: Pairs | None = None,
) -> Batch:
    """`lanes` and `agents` have one segment per scene. `edges` has one per relation and scene."""
    (lane_rows, lane_counts), (agent_rows, agent_counts), (edge_endpoints, sizes) = lanes, agents, edges
    endpoint_types = np.array([(relation.source, relation.target) for relation in graph.relations]).T
    focal = agent_counts.cumsum() - agent_counts
    node_offsets = np.stack([lane_counts.cumsum() - lane_counts, len(lane_rows) + focal])
    sources, targets = (
        np.repeat(node_offsets[types].ravel(), sizes) + endpoints
        for types, endpoints in zip(endpoint_types, edge_endpoints.T, strict=True)
    )
    return Batch(
        lane_rows, agent_rows, sources, targets, sizes.reshape(-1, len(lane_counts)).sum(axis=1), focal, pairs
    )


class PreprocessedSplit:
    def __init__(self, entry_directory: Path, graph: GraphSettings, tarot: TarotSettings) -> None:
        self._fields = fields = map_ragged_arrays(entry_directory)
        self._graph = graph
        self._sampler = PairSampler(tarot, fields["pools"])
        self.futures = fields["futures"].values
        self.slices = fields["slices"].values
        self.drivable_areas = fields["roads"]

    def __len__(self) -> int:
        return len(self.futures)

    def count_edges(self) -> np.ndarray:
        return np.diff(self._fields["edges"].offsets[:: len(self._graph.relations)])

    def make_batch(self, scene_indices: np.ndarray, pair_rng: np.random.Generator | None = None) -> Batch:
        """Return a batch, which holds no future positions. With `pair_rng`, it includes TAROT pairs."""
        lanes, agents = (self._fields[name].take_segments(scene_indices) for name in ("lanes", "agents"))
        relation_count = len(self._graph.relations)
        edges = self._fields["edges"].take_segments(
            (scene_indices * relation_count + np.arange(relation_count)[:, None]).ravel()
        )
        pairs = None if pair_rng is None else self._sampler.sample_pairs(scene_indices, lanes[1], pair_rng)
        return pack_batch(lanes, agents, edges, self._graph, pairs)
