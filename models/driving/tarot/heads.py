"""The prediction heads: one linear layer per task."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from .sampling import Pairs


class TaskHeads(nn.Module):
    """The two endpoints of a pair use different halves of the layer, so (u, v) may differ from (v, u)."""

    def __init__(self, task_count: int, hidden: int, width: int) -> None:
        super().__init__()
        bound = 1 / math.sqrt(hidden)
        self.weight = nn.Parameter(torch.empty(task_count, 2, hidden, width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(task_count, 2, 1, width).uniform_(-bound, bound))

    def forward(self, pair_embeddings: Tensor, pairs: Pairs) -> Tensor:
        """Map the endpoint embeddings, [2, pairs, hidden], to one logit per pair."""
        task_count, _, _, width = self.weight.shape
        by_task = pair_embeddings.split(np.bincount(pairs.tasks, minlength=task_count).tolist(), dim=1)
        halves = [torch.baddbmm(*operands) for operands in zip(self.bias, by_task, self.weight, strict=True)]
        first, second = torch.cat(halves, dim=1)
        return (first * second).sum(dim=1) / math.sqrt(width)
