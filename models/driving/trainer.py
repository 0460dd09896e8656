"""The training loop that all weightings share."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ..common.optimizer import load_optimizer_state, step_optimizer
from ..common.training import split_into_batches
from .cache.preprocessed_split import PreprocessedSplit
from .config import DrivingConfig
from .hgt import Hgt
from .inputs import Inputs
from .multitask_model import Examples, MultitaskModel
from .weighting.base import StepReport

DEFAULT_CLIP_NORM = 5.0  # the default for `optimizer.clip_norm`
HISTORY_POINTS_PER_EPOCH = 10
SHUFFLE_STREAM, PAIR_STREAM = range(2)  # independent random streams


class Trainer:
    """The scene order depends only on the seed and the epoch, so all arms see the same batches."""

    def __init__(
        self, model: Hgt, config: DrivingConfig, scenes: PreprocessedSplit, seed: int, total_epochs: int
    ) -> None:
        self.config, self.scenes, self.seed, self.total_epochs = config, scenes, seed, total_epochs
        self.device = next(model.parameters()).device
        self.tasks = config.trained_tasks
        self.multitask_model = MultitaskModel(model, self.tasks, config.tarot.width).to(self.device)
        self.weighting = config.weighting.build(self.tasks).to(self.device)
        self.optimizer = config.optimizer.build(self.multitask_model.parameters())
        self.epochs_done = 0
        self.history: list[list[float]] = []  # each row: epochs done, then each task's mean weight
        if len(scenes) < (fold_count := config.weighting.batch_fold_count):
            raise ValueError(
                f"weighting.folds: expected at least {fold_count} training scenes, got {len(scenes)}."
            )

    def train_epoch(self) -> dict[str, float]:
        """Train on the shuffled training scenes, or on `scenes_per_epoch` of them."""
        self.multitask_model.train()
        reports = [
            self.train_step(folds, self.config.optimizer.compute_learning_rate(progress, self.total_epochs))
            for progress, folds in self.iter_batches()
        ]
        losses, weights = (torch.stack(column).cpu() for column in zip(*reports, strict=True))
        step_count = 0
        for chunk in weights.tensor_split(min(HISTORY_POINTS_PER_EPOCH, len(weights))):
            step_count += len(chunk)
            self.history.append(
                [self.epochs_done + step_count / len(weights), *chunk.nanmean(dim=0).tolist()]
            )
        self.epochs_done += 1
        means = zip(self.tasks, weights.nanmean(dim=0).tolist(), strict=True)
        return {"loss": losses.mean().item(), **{f"weight_{task}": mean for task, mean in means}}

    def iter_batches(self) -> Iterator[tuple[float, list[Examples]]]:
        """Yield the fractional epoch count and the folds of each batch of the next epoch."""
        run, weighting = self.config.run, self.config.weighting
        shuffle_rng, pair_rng = (
            np.random.default_rng([self.seed, self.epochs_done, stream])
            for stream in (SHUFFLE_STREAM, PAIR_STREAM)
        )
        order = shuffle_rng.permutation(len(self.scenes))[: run.scenes_per_epoch]
        batch_indices = split_into_batches(order, run.batch_size, min_size=weighting.batch_fold_count)
        for batch_number, scene_indices in enumerate(batch_indices):
            folds = [
                Examples(
                    Inputs(
                        self.scenes.make_batch(fold, pair_rng if weighting.uses_tarot else None),
                        self.device,
                    ),
                    torch.from_numpy(self.scenes.futures[fold]).to(self.device),
                )
                for fold in np.array_split(scene_indices, weighting.batch_fold_count)
            ]
            yield self.epochs_done + batch_number / len(batch_indices), folds

    def train_step(self, folds: list[Examples], learning_rate: float) -> StepReport:
        self.optimizer.zero_grad()
        report = self.weighting.compute_gradients(self.multitask_model, folds, learning_rate)
        step_optimizer(self.optimizer, learning_rate, self.config.optimizer.clip_norm or DEFAULT_CLIP_NORM)
        return report

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.multitask_model.model.state_dict(),  # sufficient for inference
            "heads": self.multitask_model.heads.state_dict(),
            "weighting": self.weighting.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "epochs_done": self.epochs_done,
            "history": list(self.history),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.multitask_model.model.load_state_dict(state["model"])
        self.multitask_model.heads.load_state_dict(state["heads"])
        self.weighting.load_state_dict(state["weighting"])
        load_optimizer_state(self.optimizer, state["optimizer"])
        self.epochs_done, self.history = state["epochs_done"], list(state["history"])
