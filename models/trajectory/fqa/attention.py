"""Fuzzy query attention: each fuzzy decision interpolates between a "yes" and a "no" response."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...common.precision import cast_to_autocast_dtype
from ..graph import Graph
from .edges import EdgeWeights, compute_max_messages

MIN_NORM = 1e-8


@dataclass(frozen=True)
class FusedAttention:
    """The layers, rearranged once per rollout. Each tuple is (bias, weight), in the order of `addmm`."""

    detach_features: bool
    widths: list[int]  # the input width and the hidden size
    key_projections: tuple[Tensor, Tensor]
    response_projections: tuple[Tensor, Tensor]
    edge_weights: EdgeWeights
    message_bias: Tensor
    output: tuple[Tensor, Tensor]

    def __call__(self, agents: Tensor, graph: Graph, cutoff_mask: Tensor | None) -> Tensor:
        """Map [inputs + hidden, agents] to [hidden, agents]. Edges in `cutoff_mask` send no message."""
        rows = agents.T
        features = (rows.detach() if self.detach_features else rows).contiguous()
        max_messages = compute_max_messages(
            _apply_affine(features, *self.key_projections),
            _apply_affine(rows, *self.response_projections),
            self._compute_directions(features, graph),
            self.edge_weights,
            graph,
            cutoff_mask,
        )
        return torch.addmm(*self.output, (max_messages + self.message_bias).relu_().T).relu_()

    def _compute_directions(self, features: Tensor, graph: Graph) -> Tensor:
        """Return each edge's unit vectors of the input and hidden state differences, concatenated."""
        # Projecting per agent before normalising would cause catastrophic cancellation for close pairs.
        differences = features.index_select(0, graph.senders).sub_(features.index_select(0, graph.receivers))
        parts = differences.split_with_sizes(self.widths, dim=1)
        if differences.requires_grad:
            return torch.cat([functional.normalize(part, eps=MIN_NORM) for part in parts], dim=1)
        for part in parts:
            part.div_(torch.linalg.vector_norm(part, dim=1, keepdim=True).clamp_(min=MIN_NORM))
        return differences


class Attention(nn.Module):
    def __init__(
        self,
        input_width: int,
        hidden: int,
        queries: int,
        key_size: int,
        response_size: int,
        message_size: int,
    ) -> None:
        super().__init__()
        self.widths = [input_width, hidden]
        agent_width, response_width = input_width + hidden, queries * response_size
        response_hidden = (agent_width + response_width) // 2
        self.key = nn.Linear(4 * agent_width, queries * key_size)
        self.query = nn.Linear(4 * agent_width, queries * key_size)
        self.decision_bias = nn.Parameter(torch.zeros(queries))
        self.response_first = nn.ModuleList(nn.Linear(agent_width, response_hidden) for _ in ("yes", "no"))
        self.response_second = nn.ModuleList(
            nn.Linear(response_hidden, response_width) for _ in ("yes", "no")
        )
        self.message = nn.Linear(response_width, message_size)
        self.output = nn.Linear(message_size, hidden)

    def fuse_layers(self, detach_features: bool) -> FusedAttention:
        inputs, hidden = self.widths
        blocks = torch.cat([self.key.weight, self.query.weight]).split([inputs] * 4 + [hidden] * 4, dim=1)
        sender, receiver, difference, direction = (torch.cat(blocks[index::4], dim=1) for index in range(4))
        # Each response's hidden layer gains a constant unit, which applies the next layer's bias.
        weights, biases = zip(*(layer.parameters() for layer in self.response_first), strict=True)
        response_weight = torch.cat([functional.pad(weight, (0, 0, 0, 1)) for weight in weights])
        response_bias = torch.cat([functional.pad(bias, (0, 1), value=1) for bias in biases])
        yes_weight, no_weight = (
            torch.column_stack([*layer.parameters()]).T.contiguous() for layer in self.response_second
        )
        queries = len(self.decision_bias)
        return FusedAttention(
            detach_features,
            self.widths,
            _stack_roles(
                sender + difference, receiver - difference, torch.cat([self.key.bias, self.query.bias])
            ),
            _stack_roles(
                response_weight, functional.pad(-response_weight[:, :inputs], (0, hidden)), response_bias
            ),
            EdgeWeights(
                direction.T.contiguous(),
                self.decision_bias[:, None],
                cast_to_autocast_dtype(yes_weight),
                cast_to_autocast_dtype(no_weight),
                cast_to_autocast_dtype(self.message.weight),
                torch.block_diag(*direction.new_ones(queries, 1, self.key.out_features // queries)),
            ),
            self.message.bias,
            (self.output.bias[:, None], self.output.weight),
        )


def _stack_roles(sender: Tensor, receiver: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Return the per-agent layer that outputs the sender's term of an edge and then the receiver's."""
    return functional.pad(bias, (0, len(bias))), torch.cat([sender.T, receiver.T], dim=1)


def _apply_affine(inputs: Tensor, bias: Tensor, weight: Tensor) -> Tensor:
    return torch.addmm(bias, inputs, weight)
