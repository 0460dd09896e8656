"""The interface between a weighting and the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from ...common.settings import Settings
from ..multitask_model import Examples, MultitaskModel


class StepReport(NamedTuple):
    loss: Tensor  # the forecasting loss
    weights: Tensor  # per TAROT task, relative to forecasting; NaN if learned and the batch has no pair


class Weighting(nn.Module, ABC):
    @abstractmethod
    def compute_gradients(
        self, multitask_model: MultitaskModel, folds: Sequence[Examples], learning_rate: float
    ) -> StepReport:
        """Accumulate the batch's gradient in `multitask_model`. `learning_rate` is that of the next step."""


class WeightingSettings(Settings, ABC):
    """The `weighting` section of the config."""

    uses_tarot: ClassVar[bool] = True

    name: str

    @property
    def batch_fold_count(self) -> int:
        return 1

    @abstractmethod
    def build(self, tasks: Sequence[str]) -> Weighting: ...
