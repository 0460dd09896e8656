"""The constant weightings: `none`, `equal` and `fixed`."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from ..multitask_model import PRIMARY_TASK, Examples, MultitaskModel
from .base import StepReport, Weighting, WeightingSettings


class NoneSettings(WeightingSettings):
    uses_tarot: ClassVar[bool] = False

    def build(self, tasks: Sequence[str]) -> Weighting:
        return ForecastOnly()


class EqualSettings(WeightingSettings):
    def build(self, tasks: Sequence[str]) -> Weighting:
        return FixedWeights([1.0] * len(tasks))


class FixedSettings(WeightingSettings):
    scale: NonNegativeFloat = 1.0
    weights: dict[str, NonNegativeFloat] = Field(default={})  # per path, multiplied by `scale`; default 1

    def build(self, tasks: Sequence[str]) -> Weighting:
        return FixedWeights([self.scale * self.weights.get(task, 1.0) for task in tasks])


class ForecastOnly(Weighting):
    def compute_gradients(
        self, multitask_model: MultitaskModel, folds: Sequence[Examples], learning_rate: float
    ) -> StepReport:
        (examples,) = folds
        loss = multitask_model.model(examples.inputs).compute_losses(examples.futures).mean()
        loss.backward()
        return StepReport(loss.detach(), loss.new_empty(0))


class FixedWeights(Weighting):
    weights: Tensor

    def __init__(self, weights: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("weights", torch.tensor([1.0, *weights]), persistent=False)

    def compute_gradients(
        self, multitask_model: MultitaskModel, folds: Sequence[Examples], learning_rate: float
    ) -> StepReport:
        (examples,) = folds
        samples = multitask_model.compute_sample_losses(examples)
        sample_weights = self.weights / self.weights.new_tensor(samples.counts)
        samples.losses.backward(sample_weights[samples.tasks])
        return StepReport(samples.losses[: samples.counts[PRIMARY_TASK]].detach().mean(), self.weights[1:])
