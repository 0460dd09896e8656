"""The decoder's only per-edge operations: an addition, a ReLU and a weighted sum."""

from functools import lru_cache

import torch
from torch import Tensor

from ...common.gradients import backpropagate_relu_
from ...common.segment_ops import RowSum
from ..graph import Graph


def sum_weighted_messages(projections: Tensor, weights: Tensor, graph: Graph) -> Tensor:
    """Return the weighted sum of relu(sender's + receiver's projection) per receiver and head.

    Maps [agents, 2 * hidden] and [edges, heads] to [agents, heads * hidden]. Not differentiable.
    """
    return _sum_messages(_compute_messages(projections, graph), weights, graph)


def compute_sums_and_gradients(
    projections: Tensor, weights: Tensor, graph: Graph, grad_sums: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Recompute `sum_weighted_messages`, and return it with the gradients of `projections` and `weights`."""
    messages, scatter = _compute_messages(projections, graph), _build_scatter(graph, weights.shape[1])
    grad_rows = grad_sums.view(-1, messages.shape[1])
    grad_weights = scatter.compute_weight_gradient(messages, grad_rows).view_as(weights)
    grad_messages = backpropagate_relu_(scatter.transposed.sum_rows(grad_rows, weights.flatten()), messages)
    grad_projections = graph.pair_sum.transposed.sum_rows(grad_messages).view_as(projections)
    return _sum_messages(messages, weights, graph), grad_projections, grad_weights


def _compute_messages(projections: Tensor, graph: Graph) -> Tensor:
    return graph.pair_sum.sum_rows(projections.view(2 * graph.agent_count, -1)).relu_()


def _sum_messages(messages: Tensor, weights: Tensor, graph: Graph) -> Tensor:
    return (
        _build_scatter(graph, weights.shape[1])
        .sum_rows(messages, weights.flatten())
        .view(graph.agent_count, -1)
    )


@lru_cache(maxsize=16)
def _build_scatter(graph: Graph, heads: int) -> RowSum:
    edges = torch.arange(graph.edge_count, device=graph.device).repeat_interleave(heads)
    targets = graph.receivers[:, None] * heads + torch.arange(heads, device=graph.device)
    return RowSum(edges, targets.flatten(), graph.edge_count, graph.agent_count * heads)
