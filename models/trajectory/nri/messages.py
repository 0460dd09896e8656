"""Message passing with one small network for each edge type."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor, nn

from ...common.precision import cast_to_autocast_dtype
from ...common.segment_ops import RowSum, SegmentSum
from ..graph import Graph, build_pair_sum
from .layers import split_pair_layer

MessageAggregator = Callable[[Tensor], Tensor]  # maps a row per agent to each agent's aggregated messages


@dataclass(frozen=True, eq=False)
class MessageRouting:
    """The messages to compute, grouped by type, with their senders and receivers."""

    graph: Graph
    gather: RowSum
    scatter: SegmentSum
    weights: Tensor | None  # one per message, in a soft routing
    type_counts: list[int] | None  # messages per type, in a hard routing


def build_soft_routing(graph: Graph, weights: Tensor) -> MessageRouting:
    """Route a message of every type along every edge, weighted by `weights` [edges, sending types]."""
    return MessageRouting(graph, *_build_all_type_indices(graph, weights.shape[1]), weights.T.flatten(), None)


def build_hard_routing(graph: Graph, type_mask: Tensor) -> MessageRouting:
    """Route only the messages selected by `type_mask` [edges, sending types]. Not differentiable."""
    types, edges = type_mask.T.nonzero(as_tuple=True)
    return MessageRouting(
        graph, *_build_indices(graph, types, edges, type_mask.shape[1]), None, type_mask.sum(dim=0).tolist()
    )


@lru_cache(maxsize=16)
def _build_all_type_indices(graph: Graph, type_count: int) -> tuple[RowSum, SegmentSum]:
    types = torch.arange(type_count, device=graph.device).repeat_interleave(graph.edge_count)
    edges = torch.arange(graph.edge_count, device=graph.device).repeat(type_count)
    return _build_indices(graph, types, edges, type_count)


def _build_indices(graph: Graph, types: Tensor, edges: Tensor, type_count: int) -> tuple[RowSum, SegmentSum]:
    senders, receivers = graph.senders[edges], graph.receivers[edges]
    gather = build_pair_sum(
        senders * type_count + types, receivers * type_count + types, graph.agent_count * type_count
    )
    return gather, SegmentSum(receivers, graph.agent_count)


class MessageNetworks(nn.Module):
    """Per type: linear on [sender, receiver], activation, linear, activation. Each receiver gets the sum."""

    def __init__(self, inputs: int, hidden: int, edge_types: int, skip_first: bool) -> None:
        super().__init__()
        self.first = nn.ModuleList(nn.Linear(2 * inputs, hidden) for _ in range(edge_types))
        self.second = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(edge_types))
        self.sending_types = slice(int(skip_first), edge_types)

    def build_tanh_aggregator(self) -> Callable[[MessageRouting], MessageAggregator]:
        """Return a factory that maps a routing to the mean of messages over senders and sending types.

        tanh(x) = 2 sigmoid(2x) - 1. The sigmoid is the cheaper kernel, and the rest folds into the weights.
        """
        first_weight, first_bias, second_weight, second_bias = self.stack_weights()
        first_weight, first_bias = 2 * first_weight.T, 2 * first_bias
        weight = cast_to_autocast_dtype(4 * second_weight)
        bias = cast_to_autocast_dtype(2 * (second_bias - second_weight.sum(dim=1)))

        def build_aggregator(routing: MessageRouting) -> MessageAggregator:
            total_weight = routing.scatter(
                first_bias.new_ones(routing.scatter.source_count, 1), routing.weights
            )
            term_count = routing.graph.sender_count[:, None].to(first_bias.dtype) * len(bias)
            offset, scale = -total_weight / term_count, 2 / term_count

            def aggregate_messages(hidden_state: Tensor) -> Tensor:
                projections = torch.addmm(first_bias, hidden_state, first_weight)
                _, messages = compute_messages(projections, weight, bias, torch.sigmoid_, routing)
                return offset.addcmul(routing.scatter(messages, routing.weights), scale)

            return aggregate_messages

        return build_aggregator

    def stack_weights(self) -> list[Tensor]:
        """Return the sending types' first layers as one per-agent layer, and their stacked second layers."""
        first_layers = [split_pair_layer(*layer.parameters()) for layer in self.first[self.sending_types]]
        second_layers = [tuple(layer.parameters()) for layer in self.second[self.sending_types]]
        second_weight, second_bias = map(torch.stack, zip(*second_layers, strict=True))
        return [*map(torch.cat, zip(*first_layers, strict=True)), second_weight.mT, second_bias]


def compute_messages(
    projections: Tensor,
    weight: Tensor,
    bias: Tensor,
    activate: Callable[[Tensor], Tensor],
    routing: MessageRouting,
) -> tuple[Tensor, Tensor]:
    """Return both layers' outputs per message, from the agents' first-layer `projections` per type and role.

    `weight` holds the second layers, as [sending types, inputs, outputs].
    """
    type_count, hidden = bias.shape
    first = cast_to_autocast_dtype(activate(routing.gather(projections.view(-1, hidden))))
    if routing.type_counts is None:
        second = torch.baddbmm(
            bias[:, None], first.view(type_count, routing.graph.edge_count, hidden), weight
        )
    else:
        second = torch.empty_like(first)
        for edge_type, (rows, out) in enumerate(
            zip(first.split(routing.type_counts), second.split(routing.type_counts), strict=True)
        ):
            torch.addmm(bias[edge_type], rows, weight[edge_type], out=out)
    return first, activate(second).view(-1, hidden)
