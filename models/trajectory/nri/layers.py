"""The encoders' layers. Each takes a batch as chunks, with one graph per chunk."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...common.precision import cast_to_autocast_dtype, full_precision_linear
from ..graph import Graph
from ..layers import make_encoder_linear, to_column_major
from .batch_norm import ChunkedBatchNorm, NormalisedChunks
from .elu import elu_


def split_pair_layer(weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Convert a layer on [sender, receiver] to a per-agent layer that outputs the terms of both roles.

    W[a, b] + c = W_s a + (W_r b + c), so the product is taken once per agent instead of once per edge.
    """
    return torch.cat(weight.chunk(2, dim=1)), torch.cat([torch.zeros_like(bias), bias])


class MlpBlock(nn.Module):
    """Linear, ELU, linear, ELU, batch normalisation."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.first = make_encoder_linear(inputs, hidden)
        self.second = make_encoder_linear(hidden, hidden)
        self.norm = ChunkedBatchNorm(hidden)

    def forward(self, chunks: Iterable[Tensor]) -> NormalisedChunks:
        return self._apply_remaining_layers(map(self.first, chunks))

    def embed_states(self, chunks: Iterable[Tensor]) -> NormalisedChunks:
        weight = to_column_major(self.first.weight)
        return self._apply_remaining_layers(
            full_precision_linear(chunk, weight, self.first.bias) for chunk in chunks
        )

    def embed_pairs(self, agents: NormalisedChunks, graphs: list[Graph]) -> NormalisedChunks:
        """Apply the block to each edge's [sender, receiver]."""
        return self._apply_remaining_layers(
            _apply_pair_layer(agents, graphs, self.first.weight, self.first.bias)
        )

    def embed_pairs_and_edges(
        self, agents: NormalisedChunks, edges: NormalisedChunks, graphs: list[Graph]
    ) -> NormalisedChunks:
        """Apply the block to each edge's [sender, receiver, edge]."""
        pair_weight, edge_weight = self.first.weight.split(2 * self.first.out_features, dim=1)
        edge_weight, bias = edges.fold_into_layer(edge_weight, self.first.bias)
        edge_weight = cast_to_autocast_dtype(edge_weight.T)
        return self._apply_remaining_layers(
            cast_to_autocast_dtype(pair_output).addmm_(cast_to_autocast_dtype(chunk), edge_weight)
            for pair_output, chunk in zip(
                _apply_pair_layer(agents, graphs, pair_weight, bias), edges.chunks, strict=True
            )
        )

    def embed_incoming(
        self, edges: NormalisedChunks, graphs: list[Graph], get_divisor: Callable[[Graph], Tensor]
    ) -> NormalisedChunks:
        """Apply the block to the sum of each agent's incoming edges, divided by `get_divisor(graph)`."""
        weight, shifted_bias = edges.fold_into_layer(self.first.weight, self.first.bias)

        def apply_first_layer(chunk: Tensor, graph: Graph) -> Tensor:
            scale = get_divisor(graph).to(chunk.dtype).reciprocal()[:, None]
            bias: Tensor = self.first.bias
            if edges.scale_and_shift:  # each incoming edge adds one scaled copy of the shift
                bias = bias.addcmul(scale * (graph.agent_scene_sizes[:, None] - 1), shifted_bias - bias)
            return torch.addmm(bias, graph.sum_incoming(chunk) * scale, weight.T)

        return self._apply_remaining_layers(
            apply_first_layer(*pair) for pair in zip(edges.chunks, graphs, strict=True)
        )

    def _apply_remaining_layers(self, first_outputs: Iterable[Tensor]) -> NormalisedChunks:
        return self.norm.normalise_chunks(
            elu_(self.second(elu_(first_output))) for first_output in first_outputs
        )


def _apply_pair_layer(
    agents: NormalisedChunks, graphs: list[Graph], weight: Tensor, bias: Tensor
) -> Iterable[Tensor]:
    weight, bias = agents.fold_into_layer(*split_pair_layer(weight, bias))
    for chunk, graph in zip(agents.chunks, graphs, strict=True):
        yield graph.sum_pairs(functional.linear(chunk, weight, bias).unflatten(-1, (2, -1)))
