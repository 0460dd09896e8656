"""The training loop that all trajectory models share."""

from typing import Any

import torch
from torch import Tensor

from ..common.optimizer import OptimizerSettings, load_optimizer_state, step_optimizer
from ..common.precision import Precision, make_autocast_context
from ..common.training import split_into_batches
from .data.scenes import Scenes
from .forecaster import Forecaster, Progress, Update
from .splits import Splits


class Trainer:
    def __init__(
        self,
        model: Forecaster,
        splits: Splits,
        optimizer_settings: OptimizerSettings,
        precision: Precision,
        total_epochs: int,
    ) -> None:
        self.model = model
        self.splits = splits
        self.optimizer_settings = optimizer_settings
        self.precision = precision
        self.total_epochs = total_epochs
        if model.needs_calibration:
            normaliser = splits.normaliser
            model.calibrate(normaliser.normalise_scenes(splits["train"]), normaliser.half_range[0].item())
        self.updates = model.updates()
        self.optimizers = {
            update: optimizer_settings.build(update.parameters) for update in dict.fromkeys(self.updates)
        }
        self.epochs_done = 0
        self.steps_done = 0

    def train_epoch(self, batch_size: int, max_scenes: int | None) -> dict[str, float]:
        """Train on the shuffled training scenes, or `max_scenes` of them, and return the mean losses."""
        if not self.updates:
            return {}
        self.model.train()
        order = torch.randperm(len(self.splits["train"]))[:max_scenes].numpy()
        batch_indices = split_into_batches(order, batch_size)
        losses: dict[str, list[Tensor]] = {}
        for batch_number, batch in enumerate(self.splits.iter_training_batches(batch_indices)):
            update = self.updates[self.steps_done % len(self.updates)]
            epochs_done = self.epochs_done + batch_number / len(batch_indices)
            self.model.update_schedules(Progress(epochs_done, self.total_epochs, self.steps_done))
            learning_rate = self.optimizer_settings.compute_learning_rate(epochs_done, self.total_epochs)
            losses.setdefault(update.name, []).append(self.train_step(update, batch, learning_rate))
            self.steps_done += 1
        self.epochs_done += 1
        # This is the only host-device synchronisation of the epoch.
        return {name: torch.stack(values).mean().item() for name, values in losses.items()}

    def train_step(self, update: Update, batch: Scenes, learning_rate: float) -> Tensor:
        optimizer = self.optimizers[update]
        optimizer.zero_grad()
        with make_autocast_context(self.precision, self.splits.device):
            loss = update.loss(batch)
        loss.backward(inputs=update.parameters)
        if update.clip_value is not None:
            torch.nn.utils.clip_grad_value_(update.parameters, update.clip_value, foreach=True)
        step_optimizer(optimizer, learning_rate, self.optimizer_settings.clip_norm or update.clip_norm)
        return loss.detach()

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers.values()],
            "epochs_done": self.epochs_done,
            "steps_done": self.steps_done,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        for optimizer, optimizer_state in zip(self.optimizers.values(), state["optimizers"], strict=True):
            load_optimizer_state(optimizer, optimizer_state)
        self.epochs_done, self.steps_done = state["epochs_done"], state["steps_done"]
