"""The state that an interrupted training run resumes from, and the rate limit on writing it."""

import pickle
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.base.metrics import Metrics
from orchestrator.planning.jobs import Job
from orchestrator.store import atomic

MIN_THROTTLED_SECONDS = 0.05  # a checkpoint that takes less time is written after every epoch
MAX_TIME_FRACTION = 0.025  # of the training time, for slower checkpoints


@dataclass
class Checkpoint:
    identity: str  # a digest that identifies the training run
    curve: list[float | None] = field(default_factory=list)  # the objective at each evaluation
    curve_epochs: list[float] = field(default_factory=list)  # the epochs trained at each evaluation
    log: bytearray = field(default_factory=bytearray)  # every metric of each evaluation, as JSON lines
    best_epoch: float = 0
    best_validation: Metrics = field(default_factory=dict)
    seconds: float = 0.0
    state: bytes = b""
    generators: tuple[Any, ...] = ()  # the RNG states
    # The task's attributes that training has changed, at the last and the best epoch. Optional in format 1.
    attributes: dict[Any, Any] | None = None
    best_attributes: dict[Any, Any] = field(default_factory=dict)
    restart_reason: str | None = None  # why an earlier checkpoint was discarded
    omitted_state: str | None = None  # what `best_state` lacks, if the best model has to be trained again
    ended: bool = False  # whether the task stopped by itself before its last epoch
    best_state: bytes = b""  # final runs only
    caveat: str | None = None
    test: Metrics | None = None
    decisions: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.curve_epochs = self.curve_epochs or list(range(1, len(self.curve) + 1))  # optional in format 1

    @property
    def trained_epochs(self) -> float:
        return self.curve_epochs[-1] if self.curve_epochs else 0

    def add_evaluation(self, epoch: float, validation: Metrics, job: Job) -> bool:
        """Return whether it is the best evaluation so far."""
        self.curve.append(validation[job.objective.metric])
        self.curve_epochs.append(epoch)
        if is_best := job.compute_loss(validation) < job.compute_loss(self.best_validation):
            self.best_epoch, self.best_validation = epoch, validation
        return is_best

    def save(self, path: Path, staging_directory: Path) -> None:
        atomic.write_file(
            path, pickle.dumps(vars(self), pickle.HIGHEST_PROTOCOL), staging_directory=staging_directory
        )

    @classmethod
    def load(cls, path: Path, identity: str) -> Checkpoint:
        """Return the checkpoint at `path`, or an empty one if it is unreadable or has another `identity`."""
        try:
            fields = pickle.loads(path.read_bytes())
        except FileNotFoundError, EOFError, pickle.UnpicklingError:
            return cls(identity)
        fields.pop("used_optimizers", None)  # of format 1
        return cls(**fields) if fields["identity"] == identity else cls(identity)


class CheckpointThrottle:
    def __init__(self) -> None:
        self._recent_durations: deque[float] = deque(maxlen=3)
        self._last_end_time = 0.0

    @property
    def is_due(self) -> bool:
        duration = min(self._recent_durations, default=0.0)  # the minimum ignores an isolated slow write
        return (
            duration < MIN_THROTTLED_SECONDS
            or time.monotonic() - self._last_end_time >= duration / MAX_TIME_FRACTION
        )

    @contextmanager
    def measure_write(self) -> Iterator[None]:
        start_time = time.monotonic()
        yield
        self._last_end_time = time.monotonic()
        self._recent_durations.append(self._last_end_time - start_time)
