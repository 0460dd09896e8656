"""The interface through which the training loop drives one training run of any task type."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from orchestrator.base.metrics import Metrics
from orchestrator.store.checkpoint import Checkpoint

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS")
SCORE_TOLERANCE = 1e-4  # allows for different hardware, but not for a missing weight


def is_same_score(first: float | None, second: float | None, tolerance: float = SCORE_TOLERANCE) -> bool:
    if first is None or second is None:
        return first == second
    return math.isclose(first, second, rel_tol=tolerance)


class EpochResult(NamedTuple):
    train: Metrics
    validation: Metrics
    epoch: float | None = None  # the epochs trained so far; by default, one more than before


class TrialError(Exception):
    """A trial failure that needs no Python traceback. `detail` is recorded instead of one."""

    def __init__(self, message: str, detail: str | None = "") -> None:
        super().__init__(message)
        self.detail = detail


class TerminatedError(TrialError):
    """A process of the task was terminated from outside. The job is retried as if its worker had died."""


class CurveRevisedError(Exception):
    """The results so far are void. The caller discards them, and `train_epoch` returns a new first one."""


class NewProcessRequiredError(Exception):
    """The job continues from `checkpoint` in a new process, since the task may have changed its globals."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.checkpoint = checkpoint


class FatalTaskError(Exception):
    """A fault that can affect other training runs too. It stops the run, and no record is written."""


class Trainable(ABC):
    checkpoints_every_epoch = False  # True if an epoch that was not checkpointed cannot be repeated
    enforces_timeout = False  # if False, the job's process is terminated at the timeout
    enforces_epochs = False  # if True, `train_epoch` is called until it returns None
    ignores_patience = False
    has_figures = False
    uses_seed = True
    first_epoch: int | None = None  # for `Record.first_epoch`
    warning: str | None = None
    caveat: str | None = None  # a qualification of the scores, shown under the tables
    # Assigned by the training loop, for a trainable whose state changes between two evaluations.
    save_checkpoint: Callable[[], None] = staticmethod(lambda: None)

    @abstractmethod
    def restore_checkpoint(self, checkpoint: Checkpoint) -> bool:
        """Restore from `checkpoint`. Return False if training must restart at epoch 1."""

    @abstractmethod
    def train_epoch(self) -> EpochResult | None:
        """Train up to the next evaluation. Return None if the task has ended its training."""

    @abstractmethod
    def capture_state(self, checkpoint: Checkpoint, *, as_best: bool) -> None: ...

    @abstractmethod
    def evaluate_test(self, checkpoint: Checkpoint) -> Metrics:
        """Return the test metrics of the best epoch."""

    def finish_training(self, checkpoint: Checkpoint) -> None:  # noqa: B027
        """Called after the last epoch that is recorded."""

    def verify_best_model(self, checkpoint: Checkpoint) -> None:  # noqa: B027
        """Raise TrialError if `evaluate_test` would test another model than that of the best epoch."""

    def draw_figures(self, checkpoint: Checkpoint, output_directory: Path) -> None:  # noqa: B027
        """Draw the best epoch's figures. Called only if `has_figures`."""

    def list_unread_keys(self) -> list[str]:
        """Return the config keys that the task has not read, as far as that is known."""
        return []

    def close(self) -> None:  # noqa: B027
        """Release resources. Called last, also after an exception."""
