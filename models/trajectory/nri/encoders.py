"""Encoders from the observed tracks [agents, frames, 4] to the logits of each edge's type."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...common.precision import full_precision_linear
from ..data.scenes import STATE_WIDTH
from ..graph import Graph
from ..layers import ENCODER_BIAS, make_encoder_linear
from .batch_norm import ChunkedBatchNorm, NormalisedChunks
from .chunking import get_max_chunk_pairs, split_agent_rows
from .convolution import build_convolution
from .layers import MlpBlock, split_pair_layer

KERNEL_SIZE = 5
MIN_CNN_FRAMES = 14  # two convolutions with a pooling layer between them reduce this to one step
# The CNN's chunks are this many times larger, since each chunk reads all of the second layer's kernels.
CNN_CHUNK_FACTOR = 12


class Convolution(nn.Conv1d):
    bias: nn.Parameter

    def __init__(self, inputs: int, outputs: int, kernel_size: int) -> None:
        super().__init__(inputs, outputs, kernel_size)
        nn.init.kaiming_normal_(self.weight, mode="fan_out", nonlinearity="relu")
        nn.init.constant_(self.bias, ENCODER_BIAS)


class EdgeClassifier(nn.Module):
    """The last layers of both encoders: edge-to-agent and agent-to-edge blocks, then the logits."""

    def __init__(self, hidden: int, edge_types: int) -> None:
        super().__init__()
        self.agent_block = MlpBlock(hidden, hidden)
        self.edge_block = MlpBlock(3 * hidden, hidden)
        self.logits = make_encoder_linear(hidden, edge_types)

    def forward(self, edges: NormalisedChunks, graphs: list[Graph]) -> Tensor:
        agents = self.agent_block.embed_incoming(edges, graphs, lambda graph: graph.agent_scene_sizes)
        edges = self.edge_block.embed_pairs_and_edges(agents, edges, graphs)
        weight, bias = edges.fold_into_layer(self.logits.weight, self.logits.bias)
        return torch.cat([full_precision_linear(chunk, weight, bias) for chunk in edges.chunks])


class MlpEncoder(nn.Module):
    def __init__(self, frames: int, hidden: int, edge_types: int) -> None:
        super().__init__()
        self.hidden = hidden
        self.track_block = MlpBlock(frames * STATE_WIDTH, hidden)
        self.pair_block = MlpBlock(2 * hidden, hidden)
        self.classifier = EdgeClassifier(hidden, edge_types)

    def forward(self, tracks: Tensor, graph: Graph) -> Tensor:
        graphs = graph.split_into_chunks(get_max_chunk_pairs(graph, self.hidden))
        agents = self.track_block.embed_states(split_agent_rows(tracks.flatten(1), graphs))
        return self.classifier(self.pair_block.embed_pairs(agents, graphs), graphs)


class CnnEncoder(nn.Module):
    """Uses the channels-last layout throughout, so that no layer has to transpose its input."""

    def __init__(self, hidden: int, edge_types: int) -> None:
        super().__init__()
        self.hidden = hidden
        self.first = Convolution(2 * STATE_WIDTH, hidden, KERNEL_SIZE)
        self.first_norm = ChunkedBatchNorm(hidden)
        self.second = Convolution(hidden, hidden, KERNEL_SIZE)
        self.second_norm = ChunkedBatchNorm(hidden)
        self.attention = Convolution(hidden, 1, 1)
        self.value = Convolution(hidden, hidden, 1)
        self.pair_block = MlpBlock(hidden, hidden)
        self.classifier = EdgeClassifier(hidden, edge_types)

    def forward(self, tracks: Tensor, graph: Graph) -> Tensor:
        patches = _pad_frames(tracks).unfold(1, KERNEL_SIZE, 1).flatten(2)
        steps = patches.shape[1]
        graphs = graph.split_into_chunks(CNN_CHUNK_FACTOR * get_max_chunk_pairs(graph, steps * self.hidden))
        first = self.first_norm.normalise_chunks(self._convolve_pairs(patches, graphs))
        second = self.second_norm.normalise_chunks(self._pool_and_convolve(first, steps))
        return self.classifier(
            self.pair_block(self._pool_by_attention(second, steps // 2 - KERNEL_SIZE + 1)), graphs
        )

    def _convolve_pairs(self, patches: Tensor, graphs: list[Graph]) -> Iterable[Tensor]:
        """Yield chunks of [edges * steps, channels]."""
        weight, bias = split_pair_layer(self.first.weight.flatten(1), self.first.bias)
        for chunk, graph in zip(split_agent_rows(patches, graphs), graphs, strict=True):
            role_projections = (
                full_precision_linear(chunk, weight, bias).unflatten(-1, (2, -1)).transpose(1, 2)
            )
            yield graph.sum_pairs(role_projections.flatten(2)).relu_().view(-1, self.hidden)

    def _pool_and_convolve(self, first: NormalisedChunks, steps: int) -> Iterable[Tensor]:
        """Yield chunks of [output steps * edges, channels]."""
        weight: Tensor = self.second.weight
        bias: Tensor = self.second.bias
        chunks: Iterable[Tensor] = first.chunks
        if first.scale_and_shift:
            # The argmax depends only on the scale's sign, so magnitude and shift follow the pooling.
            scale, shift = first.scale_and_shift
            sign = torch.ones_like(scale).copysign(scale.detach())
            chunks = (chunk * sign for chunk in chunks)
            bias = full_precision_linear(shift, weight.sum(dim=2), bias)
            weight = weight * (sign * scale)[:, None]
        convolve = build_convolution(weight, bias, steps // 2)
        for chunk in chunks:
            image = chunk.view(-1, 1, steps, self.hidden).permute(0, 3, 1, 2)
            pooled = functional.max_pool2d(image, (1, 2)).squeeze(2).mT
            yield convolve(pooled).relu().flatten(0, 1)

    def _pool_by_attention(self, second: NormalisedChunks, steps: int) -> Iterable[Tensor]:
        """Yield chunks of [edges, channels]."""
        attention = second.fold_into_layer(self.attention.weight.flatten(1), self.attention.bias)
        value = second.fold_into_layer(self.value.weight.flatten(1), self.value.bias)
        for chunk in second.chunks:
            signal = chunk.unflatten(0, (steps, len(chunk) // steps))
            weights = full_precision_linear(signal, *attention).softmax(dim=0)
            # The weights sum to one, so the affine value layer can follow the pooling and run once per edge.
            yield functional.linear((weights * signal).sum(dim=0), *value) / steps


def _pad_frames(tracks: Tensor) -> Tensor:
    """Left-pad `tracks` to `MIN_CNN_FRAMES` by repeating the first frame."""
    missing_count = MIN_CNN_FRAMES - tracks.shape[1]
    return (
        torch.cat([tracks[:, :1].expand(-1, missing_count, -1), tracks], dim=1)
        if missing_count > 0
        else tracks
    )
