"""The interface between a model and the trainer and evaluator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from ..common.settings import Settings
from .data.scenes import Scenes, Timing


class Forecaster(nn.Module, ABC):
    """A trajectory forecasting model. Its inputs and outputs are in normalised units.

    Random samples come from torch's global generator, with one row per scene, agent or edge on the first
    axis.
    """

    draws_samples: ClassVar[bool] = True  # if False, one deterministic forecast serves as every sample

    @abstractmethod
    def updates(self) -> Sequence[Update]:
        """Return the updates of one training cycle. Each entry gets a new batch, and may be repeated."""

    @abstractmethod
    def forecast(self, past: Scenes, samples: int) -> Tensor:
        """Return future positions, [agents, samples, predicted frames, 2], sampled jointly per scene."""

    def calibrate(self, train: Scenes, unit: float) -> None:
        """Compute statistics of the training windows. Called before training, if overridden.

        `unit` is the length, in the dataset's units, of a normalised distance of 1.
        """

    @property
    def needs_calibration(self) -> bool:
        """Whether `calibrate` is overridden. If not, the trainer skips normalising the training split."""
        return type(self).calibrate is not Forecaster.calibrate

    def update_schedules(self, progress: Progress) -> None:
        """Update the model's internal schedules. Called before each training step."""

    def edge_logits(self, past: Scenes) -> Tensor:
        """Return logits, [edges, edge types]. Required if the settings set `infers_edges`."""
        raise TypeError(f"{type(self).__name__} does not implement edge_logits")

    def nll(self, windows: Scenes, samples: int) -> Tensor:
        """Return the negative log-likelihood of each agent's future positions, or an upper bound, [agents].

        `windows` holds past and future frames. Required if the settings set `has_likelihood`.
        """
        raise TypeError(f"{type(self).__name__} does not implement nll")


@dataclass(frozen=True, eq=False)
class Update:
    """Parameters that share an optimizer, and the loss that they minimise."""

    name: str  # the key of the epoch's mean loss
    loss: Callable[[Scenes], Tensor]  # takes whole windows, past and future
    parameters: Sequence[nn.Parameter]
    clip_norm: float | None = None  # the default for `optimizer.clip_norm`
    clip_value: float | None = None


@dataclass(frozen=True)
class Progress:
    epochs_done: float
    epochs: int
    steps_done: int


class ModelSettings(Settings, ABC):
    """The `model` section of the config."""

    infers_edges: ClassVar[bool] = False
    has_likelihood: ClassVar[bool] = False

    name: str

    @abstractmethod
    def build(self, timing: Timing) -> Forecaster: ...
