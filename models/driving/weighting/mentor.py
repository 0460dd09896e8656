"""MENTOR: a small network weights each sample, and is trained on the held-out loss after a look-ahead."""

from collections.abc import Sequence
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from ...common.optimizer import load_optimizer_state
from ..multitask_model import PRIMARY_TASK, Examples, MultitaskModel, SampleLosses
from .base import StepReport, Weighting, WeightingSettings
from .meta_gradient import UnnormalisedWeights, compute_meta_objective


class MentorSettings(WeightingSettings):
    folds: Annotated[int, Field(ge=2)] = 3
    single_split: bool = False  # hold out only the first fold
    hidden: PositiveInt = 32
    lr: PositiveFloat = 5e-3

    @property
    def batch_fold_count(self) -> int:
        return self.folds

    def build(self, tasks: Sequence[str]) -> Mentor:
        return Mentor(self, len(tasks))


class Mentor(Weighting):
    def __init__(self, settings: MentorSettings, task_count: int) -> None:
        super().__init__()
        self.settings, self.task_count = settings, task_count
        output_layer = nn.Linear(settings.hidden, 1)
        for parameter in output_layer.parameters():
            nn.init.zeros_(parameter)  # training starts with equal weights
        self.network = nn.Sequential(
            nn.Linear(task_count + 2, settings.hidden), nn.ReLU(), output_layer, nn.Sigmoid()
        )
        self.optimizer = torch.optim.Adam(self.network.parameters(), settings.lr, fused=True)

    def compute_gradients(
        self, multitask_model: MultitaskModel, folds: Sequence[Examples], learning_rate: float
    ) -> StepReport:
        multitask_model.eval()
        samples = [multitask_model.compute_sample_losses(fold) for fold in folds]
        self.optimizer.zero_grad()
        held_out_count = 1 if self.settings.single_split else len(folds)
        objective = compute_meta_objective(
            multitask_model, folds, samples, self.compute_weights(samples), held_out_count, learning_rate
        )
        objective.backward(inputs=list(self.network.parameters()))
        self.optimizer.step()

        multitask_model.train()
        if multitask_model.model.settings.dropout:  # without dropout, the first forward pass is reused
            samples = [multitask_model.compute_sample_losses(fold) for fold in folds]
        with torch.no_grad():
            raw_weights = self.compute_weights(samples)
            weights = [weight / raw_weights.primary_totals.sum() for weight in raw_weights.per_sample]
        torch.autograd.backward(
            [fold.losses for fold in samples], weights, inputs=list(multitask_model.parameters())
        )
        return self._build_report(samples, torch.cat(weights))

    def compute_weights(self, samples: Sequence[SampleLosses]) -> UnnormalisedWeights:
        counts = sum(fold.counts for fold in samples)
        assert not isinstance(counts, int)
        samples_per_scene = samples[0].labels.new_tensor(counts / counts[PRIMARY_TASK])
        values = [self.network(self._build_features(fold)).squeeze(1) for fold in samples]
        folds = list(zip(values, samples, strict=True))
        return UnnormalisedWeights(
            [value / samples_per_scene[fold.tasks] for value, fold in folds],
            torch.stack([value[: fold.counts[PRIMARY_TASK]].sum() for value, fold in folds]),
        )

    def _build_features(self, samples: SampleLosses) -> Tensor:
        task = functional.one_hot(samples.tasks, 1 + self.task_count)[:, 1:]
        return torch.column_stack([samples.losses.detach().log1p(), task, samples.labels])

    def _build_report(self, samples: Sequence[SampleLosses], weights: Tensor) -> StepReport:
        loss = torch.cat([fold.losses.detach()[: fold.counts[PRIMARY_TASK]] for fold in samples]).mean()
        tasks = torch.cat([fold.tasks for fold in samples])
        task_mask = functional.one_hot(tasks, 1 + self.task_count)[:, 1:]
        return StepReport(loss, (weights @ task_mask.to(weights)).where(task_mask.any(dim=0), torch.nan))

    def get_extra_state(self) -> dict[str, Any]:
        return self.optimizer.state_dict()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        load_optimizer_state(self.optimizer, state)
