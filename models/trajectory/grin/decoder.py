"""The layers of a decoder step."""

import torch
from torch import Tensor, nn

from ...common.precision import cast_to_autocast_dtype, full_precision_linear
from ..data.scenes import STATE_WIDTH
from .rollout import FusedDecoder


class Decoder(nn.Module):
    def __init__(self, hidden: int, heads: int, intention_width: int) -> None:
        super().__init__()
        self.hidden = hidden
        self.embedding = nn.Linear(STATE_WIDTH, hidden)
        self.message_first = nn.Linear(2 * hidden, hidden, bias=False)
        self.message_second = nn.Linear(hidden, hidden, bias=False)
        self.update_first = nn.Linear(heads * hidden, hidden, bias=False)
        self.update_second = nn.Linear(hidden, hidden, bias=False)
        self.output_first = nn.Linear(hidden + intention_width, hidden)
        self.output_second = nn.Linear(hidden, STATE_WIDTH)

    def compute_offsets(self, intentions: Tensor) -> Tensor:
        """Return the term that `intentions` and the bias add to the first output layer at every step."""
        weight = self.output_first.weight[:, self.hidden :]
        return cast_to_autocast_dtype(full_precision_linear(intentions, weight, self.output_first.bias))

    def fuse_layers(self) -> FusedDecoder:
        with torch.autocast(self.embedding.weight.device.type, enabled=False):
            role_weight = torch.cat(self.message_first.weight.chunk(2, dim=1))
            projection_weight, projection_bias = (
                role_weight @ self.embedding.weight,
                role_weight @ self.embedding.bias,
            )
            per_head = self.update_first.weight.unflatten(1, (-1, self.hidden))
            update_weight = (per_head @ self.message_second.weight).flatten(1)
            output_hidden_weight = self.output_first.weight[:, : self.hidden] @ self.update_second.weight
        return FusedDecoder(
            projection_weight.T.contiguous(),
            projection_bias,
            cast_to_autocast_dtype(update_weight.T.contiguous()),
            cast_to_autocast_dtype(output_hidden_weight.T.contiguous()),
            *self.output_second.parameters(),
        )
