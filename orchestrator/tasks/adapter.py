"""The interface that hides a task's type from the rest of the orchestrator."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.base.task_types import Context
from orchestrator.planning.jobs import Job, Record, Trial
from orchestrator.provenance.code_snapshot import TaskCode
from orchestrator.store.checkpoint import Checkpoint
from orchestrator.store.run_directory import RunDirectory
from orchestrator.study.loader import LoadedStudy
from orchestrator.tasks.inspection import TaskInspection
from orchestrator.tasks.smoke_output import SmokeMeasurement
from orchestrator.tasks.trainable import Trainable


@dataclass(frozen=True)
class SavedModel:
    """A completed final run, with the job and the context that rebuild it."""

    run_directory: RunDirectory
    record: Record
    job: Job
    context: Context


class TaskAdapter(ABC):
    @property
    @abstractmethod
    def label(self) -> str:
        """The task as `check` prints it."""

    @abstractmethod
    def get_training_settings(self, objective_metric: str) -> object:
        """Return the part of the study's `task` that affects training. The manifest stores it."""

    def get_trial_inputs(self, trial: Trial) -> dict[str, object]:
        """Return what the task is told about `trial`, apart from its config and its seed."""
        return {}

    def get_test_settings(self) -> dict[str, object]:
        """Return the keys of `task` that may change until the first test evaluation."""
        return {}

    @abstractmethod
    def inspect_task(self, loaded: LoadedStudy) -> TaskInspection:
        """Validate the task against the study and snapshot its code. Raise InputError if it is invalid."""

    def prepare_data(self, loaded: LoadedStudy, cache: Path) -> None:  # noqa: B027
        """Fill `cache`. Called only if the inspection has `has_prepare_hook`."""

    def initialize_job_process(self, code_file: Path, run_directory: RunDirectory) -> None:  # noqa: B027
        """Called once in a job's process, before `detect_device` and `build_trainable`."""

    @abstractmethod
    def detect_device(self) -> str:
        """Return "cuda" if the task can use a GPU that is visible to this process, or else "cpu"."""

    @abstractmethod
    def build_trainable(
        self, code_file: Path, job: Job, context: Context, run_directory: RunDirectory
    ) -> Trainable: ...

    def load_hook(self, code_file: Path, name: str) -> Callable[..., Any] | None:
        """Return the task's static hook `name`, imported into this process from the snapshot."""
        return None

    @abstractmethod
    def run_smoke_test(
        self, loaded: LoadedStudy, code: TaskCode, job: Job, context: Context
    ) -> SmokeMeasurement:
        """Train `job` briefly from this process, and print the outcome. Raise TrialError if a check fails."""

    def validate_evaluation(self, run_directory: RunDirectory, *, figures: bool) -> None:  # noqa: B027
        """Raise InputError if the `evaluate` command is not supported with this value of `--figures`."""

    @abstractmethod
    def restore_model(
        self, loaded: LoadedStudy, code: TaskCode, model: SavedModel, warn: Callable[[str], None]
    ) -> AbstractContextManager[tuple[Trainable, Checkpoint]]:
        """Provide a trainable and the checkpoint for its `evaluate_test` and `draw_figures`."""

    @abstractmethod
    def load_model(self, loaded: LoadedStudy, model: SavedModel, warn: Callable[[str], None]) -> Any:
        """Return the object that `orchestrator.load` returns."""
