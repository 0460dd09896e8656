"""Maps the past and a noise sample to future displacements."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...common.lstm import FusedLstm, LstmState
from ...common.precision import full_precision_linear, upcast_bfloat16
from ..graph import Graph
from .layers import EmbeddedLstm, make_kaiming_linear

# Elements of the widest layer in one chunk: sized to fit a CPU's cache, or to saturate a GPU.
MAX_POOLING_ELEMENTS = {"cpu": 2**20, "cuda": 2**27}
MAX_DECODER_ELEMENTS = {"cpu": 2**17, "cuda": 2**24}


class Pooling(nn.Module):
    """Max-pools, over the whole scene, an MLP of each agent's relative position and hidden state."""

    def __init__(self, embedding: int, hidden: int, mlp_hidden: int, outputs: int) -> None:
        super().__init__()
        self.embedding = make_kaiming_linear(2, embedding)
        self.first = make_kaiming_linear(embedding + hidden, mlp_hidden)
        self.second = make_kaiming_linear(mlp_hidden, outputs)

    def forward(self, hidden_state: Tensor, positions: Tensor, graph: Graph) -> Tensor:
        offset_weight, hidden_weight = self.first.weight.tensor_split([self.embedding.out_features], dim=1)
        bias = full_precision_linear(self.embedding.bias, offset_weight, self.first.bias)
        # An agent's offset from itself is zero.
        self_projection = full_precision_linear(hidden_state, hidden_weight, bias)
        position_projection = full_precision_linear(
            positions, full_precision_linear(offset_weight, self.embedding.weight.T)
        )
        projections = torch.stack([self_projection + position_projection, -position_projection], dim=1)

        chunks = graph.split_into_chunks(MAX_POOLING_ELEMENTS[graph.device.type] // self.first.out_features)
        agent_counts = [chunk.agent_count for chunk in chunks]
        neighbour_maxima = torch.cat(
            [
                self._pool_neighbours(*pair)
                for pair in zip(projections.split(agent_counts), chunks, strict=True)
            ]
        )
        return (
            torch.maximum(self._compute_messages(self_projection), neighbour_maxima) + self.second.bias
        ).relu_()

    def _pool_neighbours(self, projections: Tensor, graph: Graph) -> Tensor:
        if not graph.edge_count:
            return projections.new_full((graph.agent_count, self.second.out_features), -torch.inf)
        messages = self._compute_messages(graph.sum_pairs(projections))
        maxima, edges = graph.compute_max_incoming(messages)
        return torch.where(maxima.isneginf(), maxima, messages.gather(0, edges))

    def _compute_messages(self, first_layer: Tensor) -> Tensor:
        return upcast_bfloat16(functional.linear(first_layer.relu_(), self.second.weight))


class Decoder(nn.Module):
    def __init__(self, embedding: int, hidden: int, steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.lstm = EmbeddedLstm(2, embedding, hidden)
        self.output = make_kaiming_linear(hidden, 2)

    def forward(self, hidden_state: Tensor, last_step: Tensor) -> Tensor:
        """Map `hidden_state` [hidden, tracks] and `last_step` [2, tracks] to [steps, 2, tracks]."""
        with torch.autocast(hidden_state.device.type, enabled=False):
            # Each step's input is a linear map of the hidden state, so it folds into the recurrent weights.
            lstm = self.lstm.fuse_layers()
            feedback_lstm = lstm.fold_input_layer(self.output)
            lstm = replace(
                lstm, hidden_weight=lstm.hidden_weight + feedback_lstm.input_weight, bias=feedback_lstm.bias
            )
            chunk_size = max(MAX_DECODER_ELEMENTS[hidden_state.device.type] // len(lstm.bias), 1)
            chunks = zip(
                hidden_state.split(chunk_size, dim=1), last_step.split(chunk_size, dim=1), strict=True
            )
            return torch.cat([self._roll_out(lstm, *chunk) for chunk in chunks], dim=-1)

    def _roll_out(self, lstm: FusedLstm, hidden_state: Tensor, last_step: Tensor) -> Tensor:
        output_weight, bias = self.output.weight, self.output.bias[:, None]
        # Only the first step has an explicit input, which replaces the feedback with `last_step`.
        correction = last_step - torch.addmm(bias, output_weight, hidden_state)
        inputs = functional.pad(correction[None], (0, 0, 0, 0, 0, self.steps - 1))
        hidden_states, _ = lstm.run_sequences(
            inputs.mT, LstmState(hidden_state, torch.zeros_like(hidden_state))
        )
        return torch.baddbmm(bias, output_weight.expand(self.steps, -1, -1), hidden_states.transpose(0, 1))


class Generator(nn.Module):
    def __init__(
        self,
        encoder: EmbeddedLstm,
        pooling: Pooling | None,
        mlp_hidden: int,
        noise_dim: int,
        decoder: Decoder,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.pooling = pooling
        pooled_size = 0 if pooling is None else pooling.second.out_features
        self.context_first = make_kaiming_linear(encoder.cell.hidden_size + pooled_size, mlp_hidden)
        self.context_second = make_kaiming_linear(mlp_hidden, decoder.output.in_features - noise_dim)
        self.decoder = decoder

    def encode(self, tracks: Tensor, last_positions: Tensor, graph: Graph) -> Tensor:
        """Return the noise-independent part of the decoder's initial state, [agents, hidden - noise_dim]."""
        features = self.encoder.encode_tracks(tracks).hidden_state.T
        if self.pooling is not None:
            features = torch.cat([features, self.pooling(features, last_positions, graph)], dim=1)
        activations = self.context_first(features).relu_()
        return full_precision_linear(activations, *self.context_second.parameters()).relu_()

    def decode(self, context: Tensor, last_step: Tensor, noise: Tensor) -> Tensor:
        """Return displacements [predicted, 2, samples, agents] for `noise` [agents, samples, width]."""
        samples = noise.shape[1]
        hidden_state = torch.cat([context.T.repeat(1, samples), noise.permute(2, 1, 0).flatten(1)])
        return self.decoder(hidden_state, last_step.repeat(1, samples)).unflatten(-1, (samples, -1))
