"""Gathers and segment reductions, which move rows between nodes, edges and scenes.

Reductions run as embedding bags. These gather and add in a single pass, so they are faster than `index_add`,
and they add in a fixed order, which `index_add` on a GPU does not.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .precision import upcast_bfloat16

SUM_MODE, MAX_MODE = 0, 2  # values of `mode` in `torch.embedding_bag`

LinearMap = Callable[[Tensor], Tensor]


class SegmentIndex:
    """Assigns row `n` to segment `ids[n]`.

    `gather_rows` and `sum_segments` are each other's transpose, and have derivatives of every order.
    """

    def __init__(self, ids: Tensor, segment_count: int) -> None:
        self.ids = ids
        self.segment_count = segment_count

    @classmethod
    def from_numpy(cls, ids: np.ndarray, segment_count: int, device: torch.device) -> SegmentIndex:
        return cls(torch.from_numpy(ids).to(device, non_blocking=True), segment_count)

    def gather_rows(self, rows: Tensor) -> Tensor:
        """Map [segments, width] to [len(ids), width]."""
        return _apply_linear_map(rows, self._gather_rows, self._sum_segments)

    def sum_segments(self, rows: Tensor) -> Tensor:
        """Map [len(ids), width] to [segments, width]. An empty segment gives 0."""
        return _apply_linear_map(rows, self._sum_segments, self._gather_rows)

    def compute_max(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return each segment's maximum and its row index, outside autograd.

        An empty segment has the maximum 0, and a row index of 0 or -1, depending on the device.
        """
        maxima, _, _, row_indices = _reduce_bags(rows, self.order, self.offsets, MAX_MODE)
        return maxima, row_indices

    @cached_property
    def order(self) -> Tensor:
        """The row indices, stably sorted by segment."""
        if not self.ids.is_cpu:
            return self.ids.argsort(stable=True)
        # NumPy uses radix sort for integers of up to 16 bits.
        narrow_ids = self.ids.numpy().astype(np.min_scalar_type(self.segment_count))
        return torch.from_numpy(narrow_ids.argsort(kind="stable"))

    @cached_property
    def offsets(self) -> Tensor:
        """The index in `order` at which each segment starts."""
        if self.ids.is_cpu:
            host_sizes = np.bincount(self.ids.numpy(), minlength=self.segment_count)
            return torch.from_numpy(host_sizes.cumsum() - host_sizes)
        # `torch.bincount` would synchronise with the host.
        sizes = self.ids.new_zeros(self.segment_count).scatter_add_(0, self.ids, torch.ones_like(self.ids))
        return sizes.cumsum(dim=0) - sizes

    def _gather_rows(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self.ids)

    def _sum_segments(self, rows: Tensor) -> Tensor:
        return _reduce_bags(rows, self.order, self.offsets, SUM_MODE)[0]


class RowSum:
    """The linear map `output[targets[n]] += weights[n] * rows[sources[n]]`: a fused gather and sum."""

    def __init__(self, sources: Tensor, targets: Tensor, source_count: int, target_count: int) -> None:
        self.sources = sources
        self.source_count = source_count
        self.segments = SegmentIndex(targets, target_count)

    def __call__(self, rows: Tensor) -> Tensor:
        return _apply_linear_map(upcast_bfloat16(rows), self.sum_rows, self._sum_rows_transposed)

    @cached_property
    def transposed(self) -> RowSum:
        return RowSum(self.segments.ids, self.sources, self.segments.segment_count, self.source_count)

    def sum_rows(self, rows: Tensor, weights: Tensor | None = None) -> Tensor:
        """Apply the map outside autograd."""
        if weights is not None:
            weights = weights.detach().index_select(0, self.segments.order)
        return _reduce_bags(rows, self._sorted_sources, self.segments.offsets, SUM_MODE, weights)[0]

    def compute_weight_gradient(self, rows: Tensor, grad_output: Tensor) -> Tensor:
        """Return the gradient of the `weights` of `sum_rows`, without gathering `rows` or `grad_output`."""
        return torch.ops.aten._embedding_bag_per_sample_weights_backward(
            grad_output.contiguous(), rows, self.sources, self.segments.offsets, self.segments.ids, SUM_MODE
        )

    @cached_property
    def _sorted_sources(self) -> Tensor:
        return self.sources.index_select(0, self.segments.order)

    def _sum_rows_transposed(self, rows: Tensor) -> Tensor:
        return self.transposed.sum_rows(rows)


class SegmentSum(RowSum):
    """Adds row `n`, times `weights[n]` if given, to segment `ids[n]`. An empty segment gives 0.

    With `weights`, only the first derivative is available.
    """

    def __init__(self, ids: Tensor, segment_count: int) -> None:
        super().__init__(torch.arange(len(ids), device=ids.device), ids, len(ids), segment_count)

    def __call__(self, rows: Tensor, weights: Tensor | None = None) -> Tensor:
        if weights is None:
            return super().__call__(rows)
        return _WeightedSegmentSum.apply(upcast_bfloat16(rows), weights, self)


def _reduce_bags(
    rows: Tensor, indices: Tensor, offsets: Tensor, mode: int, weights: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return torch.embedding_bag(rows.detach().contiguous(), indices, offsets, False, mode, False, weights)


def _apply_linear_map(rows: Tensor, linear_map: LinearMap, transpose: LinearMap) -> Tensor:
    """Return `linear_map(rows)`, with `transpose` as its differentiable backward pass."""
    return _LinearMapFunction.apply(rows, linear_map, transpose) if rows.requires_grad else linear_map(rows)


class _LinearMapFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, linear_map: LinearMap, transpose: LinearMap) -> Tensor:
        ctx.backward_maps = transpose, linear_map
        return linear_map(rows)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        return _apply_linear_map(grad_output, *ctx.backward_maps), None, None


class _WeightedSegmentSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weights: Tensor, segment_sum: SegmentSum) -> Tensor:
        ctx.ids = segment_sum.segments.ids
        ctx.save_for_backward(rows, weights)
        return segment_sum.sum_rows(rows, weights)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None]:
        rows, weights = ctx.saved_tensors
        grad_weighted_rows = grad_output.index_select(0, ctx.ids)
        grad_weights = torch.linalg.vecdot(grad_weighted_rows, rows)
        return grad_weighted_rows.mul_(weights[:, None]), grad_weights, None
