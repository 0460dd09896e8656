"""The decoder: K residual branches, computed as batched matrix products."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class _BranchLinear(nn.Module):
    """One linear layer per mode, applied to [modes, scenes, in_features]."""

    def __init__(self, mode_count: int, in_features: int, out_features: int) -> None:
        super().__init__()
        bound = in_features**-0.5
        self.weight = nn.Parameter(torch.empty(mode_count, in_features, out_features).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(mode_count, 1, out_features).uniform_(-bound, bound))

    def forward(self, rows: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, rows, self.weight)


class _BranchLinearNorm(_BranchLinear):
    def __init__(self, mode_count: int, hidden: int) -> None:
        super().__init__(mode_count, hidden, hidden)
        self.gain = nn.Parameter(torch.ones(mode_count, 1, hidden))
        self.shift = nn.Parameter(torch.zeros(mode_count, 1, hidden))

    def forward(self, rows: Tensor) -> Tensor:
        return functional.layer_norm(super().forward(rows), rows.shape[-1:]) * self.gain + self.shift


class Decoder(nn.Module):
    def __init__(self, mode_count: int, hidden: int, step_count: int, step_scale_metres: float) -> None:
        super().__init__()
        self.mode_count, self.step_scale_metres = mode_count, step_scale_metres
        self.block = nn.Sequential(
            _BranchLinearNorm(mode_count, hidden), nn.GELU(), _BranchLinearNorm(mode_count, hidden)
        )
        self.out = _BranchLinear(mode_count, hidden, 2 * step_count + 1)

    def forward(self, focal_embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Map [scenes, hidden] to positions, [scenes, modes, steps, 2], and logits, [scenes, modes]."""
        shared = focal_embeddings.expand(self.mode_count, -1, -1)
        output = self.out(functional.gelu(shared + self.block(shared))).transpose(0, 1)
        return (self.step_scale_metres * output[..., :-1]).unflatten(2, (-1, 2)).cumsum(dim=2), output[
            ..., -1
        ]
