"""The forecaster with its TAROT heads: every parameter that the training loss updates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .hgt import Hgt
from .inputs import Inputs
from .tarot.heads import TaskHeads

PRIMARY_TASK = 0  # the index of the forecasting task; the TAROT tasks follow it


@dataclass(frozen=True)
class Examples:
    inputs: Inputs
    futures: Tensor


@dataclass(frozen=True)
class SampleLosses:
    """One entry per sample: first the scenes, then the TAROT pairs."""

    losses: Tensor
    tasks: Tensor
    labels: Tensor
    counts: np.ndarray  # the number of samples of each task


class MultitaskModel(nn.Module):
    def __init__(self, model: Hgt, tasks: Sequence[str], head_width: int | None) -> None:
        super().__init__()
        self.model, self.tasks = model, tasks
        hidden = model.settings.hidden
        self.heads = TaskHeads(len(self.tasks), hidden, head_width or max(hidden // 2, 1))

    def compute_sample_losses(self, examples: Examples) -> SampleLosses:
        inputs, scene_count = examples.inputs, len(examples.futures)
        pairs = inputs.batch.pairs
        assert pairs is not None
        forecast, pair_embeddings = self.model.forward_with_pairs(inputs)
        losses = forecast.compute_losses(examples.futures)
        labels = torch.from_numpy(pairs.labels).to(losses)
        if self.tasks:
            logits = self.heads(pair_embeddings, pairs)
            pair_losses = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
            losses = torch.cat([losses, pair_losses])
        tasks = np.concatenate([np.full(scene_count, PRIMARY_TASK), 1 + pairs.tasks])
        counts = np.bincount(tasks, minlength=1 + len(self.tasks))
        return SampleLosses(
            losses,
            torch.from_numpy(tasks).to(inputs.device),
            functional.pad(labels, (scene_count, 0)),
            counts,
        )
