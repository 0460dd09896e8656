"""A batch on the device, with the edges that each layer needs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..common.segment_ops import SegmentIndex
from .cache.preprocessed_split import Batch
from .graph.scene_graph import POSE_WIDTH

EDGE_FEATURE_COUNT = 4


@dataclass(frozen=True)
class EdgeBlock:
    """The nodes that one layer updates, and their incoming edges, ordered by relation."""

    nodes: Tensor | None  # ascending; None selects all nodes
    type_sizes: list[int]
    sources: SegmentIndex  # indexes all nodes
    targets: SegmentIndex  # indexes `nodes`
    relation_sizes: list[int]
    features: Tensor  # [edges, 1 + EDGE_FEATURE_COUNT]; the first column is 1, for the biases


class Inputs:
    def __init__(self, batch: Batch, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        self.batch = batch
        self.device = device
        self.lanes, agents = (
            torch.from_numpy(rows).to(device, dtype) for rows in (batch.lanes, batch.agents)
        )
        self.agents = agents[:, POSE_WIDTH:]
        self._poses = torch.view_as_complex(
            torch.cat([self.lanes[:, :POSE_WIDTH], agents[:, :POSE_WIDTH]]).view(-1, 2, 2)
        )
        self._focal_nodes = len(batch.lanes) + batch.focal

    @cached_property
    def full_block(self) -> EdgeBlock:
        batch, node_count = self.batch, len(self._poses)
        sources, targets = (
            SegmentIndex.from_numpy(endpoints, node_count, self.device)
            for endpoints in (batch.sources, batch.targets)
        )
        features = self._compute_edge_features(sources.ids, targets.ids)
        sizes = [len(batch.lanes), len(batch.agents)]
        return EdgeBlock(None, sizes, sources, targets, batch.relation_sizes.tolist(), features)

    @cached_property
    def focal_block(self) -> EdgeBlock:
        """The block of the last layer, if only the forecast is needed."""
        return self._build_block(np.empty(0, np.int64))

    @cached_property
    def focal_and_pair_block(self) -> tuple[EdgeBlock, SegmentIndex]:
        """The block of the last layer for TAROT, and the output rows of all first, then second, endpoints."""
        assert self.batch.pairs is not None
        endpoints = np.concatenate([self.batch.pairs.first, self.batch.pairs.second])
        is_endpoint = np.bincount(endpoints) > 0
        block = self._build_block(np.flatnonzero(is_endpoint))
        output_rows = is_endpoint.cumsum()[endpoints] - 1
        return block, SegmentIndex.from_numpy(output_rows, block.targets.segment_count, self.device)

    def _build_block(self, lane_nodes: np.ndarray) -> EdgeBlock:
        batch, nodes = self.batch, np.concatenate([lane_nodes, self._focal_nodes])
        output_index = np.full(len(self._poses), -1)
        output_index[nodes] = np.arange(len(nodes))
        edge_output_index = output_index[batch.targets]
        edge_indices = np.flatnonzero(edge_output_index >= 0)
        sizes = np.diff(np.searchsorted(edge_indices, batch.relation_sizes.cumsum()), prepend=0)
        sources = SegmentIndex.from_numpy(batch.sources[edge_indices], len(output_index), self.device)
        targets = SegmentIndex.from_numpy(edge_output_index[edge_indices], len(nodes), self.device)
        device_nodes = torch.from_numpy(nodes).to(self.device)
        features = self._compute_edge_features(sources.ids, device_nodes.index_select(0, targets.ids))
        type_sizes = [len(lane_nodes), len(self._focal_nodes)]
        return EdgeBlock(device_nodes, type_sizes, sources, targets, sizes.tolist(), features)

    def _compute_edge_features(self, sources: Tensor, targets: Tensor) -> Tensor:
        """Return 1, the source's position minus the target's, and the cosine and sine of their angle."""
        positions, directions = self._poses.T.contiguous()
        offsets = positions.index_select(0, sources) - positions.index_select(0, targets)
        rotations = directions.index_select(0, sources) * directions.conj_physical().index_select(0, targets)
        ones = self.lanes.new_ones(len(sources), 1)
        return torch.cat([ones, torch.view_as_real(offsets), torch.view_as_real(rotations)], dim=1)
