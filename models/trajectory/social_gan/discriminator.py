"""Classifies each agent's track as real or generated."""

import torch
from torch import Tensor, nn

from ...common.lstm import LstmState
from ...common.precision import full_precision_linear
from .layers import EmbeddedLstm, make_kaiming_linear


class Discriminator(nn.Module):
    def __init__(self, encoder: EmbeddedLstm, mlp_hidden: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.first = make_kaiming_linear(encoder.cell.hidden_size, mlp_hidden)
        self.second = make_kaiming_linear(mlp_hidden, 1)

    def forward(self, past: Tensor, futures: Tensor, trains_lstm: bool) -> Tensor:
        """Return logits [futures, agents] for `futures` [frames, features, futures, agents] after `past`.

        Unless `trains_lstm`, the LSTM propagates gradients only to `futures`.
        """
        future_count = futures.shape[2]
        with torch.set_grad_enabled(trains_lstm):
            lstm = self.encoder.fuse_layers()
            initial_state = LstmState(
                *(state.repeat(1, future_count) for state in self.encoder.encode_tracks(past))
            )
        hidden_state = lstm.run_sequences(futures.flatten(2).mT, initial_state)[1].hidden_state.T
        return full_precision_linear(self.first(hidden_state).relu_(), *self.second.parameters()).view(
            future_count, -1
        )
