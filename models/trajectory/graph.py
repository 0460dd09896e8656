"""The fully connected interaction graph of a batch of scenes.

Scenes are packed, not padded: the agents of all scenes are rows of one tensor, and so are the edges.
"""

from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from ..common.ranges import chunk_by_cost, concatenate_ranges
from ..common.segment_ops import RowSum, SegmentSum


def build_pair_sum(senders: Tensor, receivers: Tensor, node_count: int) -> RowSum:
    """Return a map from two rows per node to edges: the sender's first row plus the receiver's second."""
    row_indices = torch.stack([2 * senders, 2 * receivers + 1], dim=1).flatten()
    edges = torch.arange(len(row_indices), device=row_indices.device) // 2
    return RowSum(row_indices, edges, 2 * node_count, len(senders))


class Graph:
    """Every ordered pair of distinct agents within each scene, sorted by receiver and then by sender."""

    def __init__(self, sizes: tuple[int, ...], device: torch.device) -> None:
        self.sizes = sizes
        self.device = device
        # Indices are computed on the host, so that no shape has to be read back from a GPU.
        counts = np.array(sizes)
        agent_scene_index = np.repeat(np.arange(len(sizes)), counts)
        agent_scene_sizes = counts[agent_scene_index]
        scene_starts = (counts.cumsum() - counts)[agent_scene_index]
        receivers = np.repeat(np.arange(len(agent_scene_index)), agent_scene_sizes - 1)
        senders = concatenate_ranges(scene_starts, agent_scene_sizes - 1)
        senders += senders >= receivers

        self.scene_count, self.agent_count, self.edge_count = len(sizes), len(agent_scene_index), len(senders)
        self.agent_scene_index, self.agent_scene_sizes, self.senders, self.receivers = (
            torch.from_numpy(indices).to(device, non_blocking=True)
            for indices in (agent_scene_index, agent_scene_sizes, senders, receivers)
        )

    def repeat_scenes(self, copies: int) -> Graph:
        """Return the graph of `copies` copies of the batch, for samples or segments computed in parallel."""
        return get_graph(self.sizes * copies, self.device)

    def split_into_chunks(self, pairs: int) -> list[Graph]:
        """Split the batch at scene boundaries, into graphs of about `pairs` agent pairs each."""
        sizes = np.array(self.sizes)
        max_scene_cost = int(sizes.max()) ** 2
        # The chunk cost is a multiple of the scene cost, so that equal-sized scenes give equal graphs.
        chunks = chunk_by_cost(sizes**2, max(pairs // max_scene_cost, 1) * max_scene_cost)
        return [get_graph(tuple(sizes[chunk].tolist()), self.device) for chunk in chunks]

    def sum_pairs(self, node_parts: Tensor) -> Tensor:
        """Map [agents, 2, width] to [edges, width]: the sender's first part plus the receiver's second."""
        return self.pair_sum(node_parts.flatten(0, 1))

    def compute_max_incoming(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Reduce [edges, width] to maxima, [agents, width], and their edge indices, outside autograd.

        An agent with no incoming edge gets minus infinity and edge 0. The graph must have an edge.
        """
        if min(self.sizes) == max(self.sizes):
            # 2-D max pooling is the only kernel that computes an argmax with SIMD instructions.
            image = values.view(1, self.edge_count, 1, -1).permute(0, 3, 1, 2)
            pooled = torch.nn.functional.max_pool2d_with_indices(image, (self.sizes[0] - 1, 1))
            return pooled[0][0, :, :, 0].T, pooled[1][0, :, :, 0].T
        maxima, edges = self.sum_incoming.segments.compute_max(values)
        if min(self.sizes) == 1:
            maxima.masked_fill_(self.agent_scene_sizes[:, None] == 1, -torch.inf)
            edges.clamp_(min=0)
        return maxima, edges

    @cached_property
    def sum_incoming(self) -> SegmentSum:
        """Maps [edges, width] to [agents, width]."""
        return SegmentSum(self.receivers, self.agent_count)

    @cached_property
    def sum_scenes(self) -> SegmentSum:
        """Maps [agents, width] to [scenes, width]."""
        return SegmentSum(self.agent_scene_index, self.scene_count)

    @cached_property
    def gather_senders(self) -> RowSum:
        """Maps [agents, width] to [edges, width], selecting the row of each edge's sender."""
        return SegmentSum(self.senders, self.agent_count).transposed

    @property
    def gather_receivers(self) -> RowSum:
        """Maps [agents, width] to [edges, width], selecting the row of each edge's receiver."""
        return self.sum_incoming.transposed

    @cached_property
    def sender_count(self) -> Tensor:
        """The divisor of a mean over each agent's senders. It is 1 for an agent with no sender."""
        return (self.agent_scene_sizes - 1).clamp(min=1)

    @cached_property
    def pair_sum(self) -> RowSum:
        """The map of `sum_pairs`, on [2 * agents, width]."""
        return build_pair_sum(self.senders, self.receivers, self.agent_count)


@lru_cache(maxsize=16)
def get_graph(sizes: tuple[int, ...], device: torch.device) -> Graph:
    """Cached, so that batches with the same scene sizes share one graph and its index tables."""
    return Graph(sizes, device)
