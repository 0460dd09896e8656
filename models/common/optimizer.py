"""The `optimizer` section of a task's config, and the optimizer step."""

import copy
import math
from collections.abc import Iterable
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from .settings import Settings


class OptimizerSettings(Settings):
    lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: PositiveFloat | None = None
    schedule: Literal["constant", "cosine", "step"] = "constant"
    step_epochs: PositiveInt = 200
    step_factor: PositiveFloat = 0.5

    def build(self, parameters: Iterable[torch.nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(parameters, lr=self.lr, weight_decay=self.weight_decay, fused=True)

    def compute_learning_rate(self, epochs_done: float, total_epochs: int) -> float:
        """The schedule depends only on the arguments, so it has no state to checkpoint."""
        if self.schedule == "cosine":
            return self.lr * (1 + math.cos(math.pi * min(epochs_done / total_epochs, 1))) / 2
        if self.schedule == "step":
            return self.lr * self.step_factor ** (epochs_done // self.step_epochs)
        return self.lr


def step_optimizer(
    optimizer: torch.optim.Optimizer, compute_learning_rate: float, clip_norm: float | None
) -> None:
    """Clip the total gradient norm to `clip_norm`, if given, and take one step at `learning_rate`."""
    (group,) = optimizer.param_groups
    if clip_norm:
        torch.nn.utils.clip_grad_norm_(group["params"], clip_norm, foreach=True)
    group["lr"] = compute_learning_rate
    optimizer.step()


def load_optimizer_state(optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
    """Load a copy of `state`, since an optimizer updates the loaded tensors in place."""
    optimizer.load_state_dict(copy.deepcopy(state))
