"""The TaskAdapter of a Python class."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from orchestrator.base.errors import InputError
from orchestrator.base.task_types import Context
from orchestrator.planning.jobs import Job
from orchestrator.provenance.code_snapshot import TaskCode, read_snapshot
from orchestrator.provenance.runtime.input_hooks import record_inherited_job
from orchestrator.provenance.snapshot_import import (
    build_dynamic_import_variables,
    load_sources_from_snapshot,
)
from orchestrator.store.checkpoint import Checkpoint
from orchestrator.store.run_directory import RunDirectory
from orchestrator.study.loader import LoadedStudy
from orchestrator.tasks.adapter import SavedModel, TaskAdapter
from orchestrator.tasks.class_task.inspection import call_prepare_hook, inspect_class
from orchestrator.tasks.class_task.loading import has_hook, import_snapshot_class, import_task
from orchestrator.tasks.class_task.smoke_test import check_class
from orchestrator.tasks.class_task.torch_settings import isolate_settings
from orchestrator.tasks.class_task.trainable import ClassTrainable
from orchestrator.tasks.devices import detect_torch_device
from orchestrator.tasks.inspection import TaskInspection
from orchestrator.tasks.rng_state import RngState
from orchestrator.tasks.smoke_output import SmokeMeasurement
from orchestrator.tasks.trainable import Trainable, is_same_score


class ClassAdapter(TaskAdapter):
    """The methods that run in the calling process import the task anew, which resets its module globals."""

    def __init__(self, reference: str) -> None:
        self._reference = reference

    @property
    def label(self) -> str:
        return self._reference

    def get_training_settings(self, objective_metric: str) -> object:
        return self._reference

    def inspect_task(self, loaded: LoadedStudy) -> TaskInspection:
        return inspect_class(loaded)

    def prepare_data(self, loaded: LoadedStudy, cache: Path) -> None:
        call_prepare_hook(loaded, cache)

    def initialize_job_process(self, code_file: Path, run_directory: RunDirectory) -> None:
        os.environ.update(build_dynamic_import_variables(run_directory.dynamic_imports, records=True))
        modules = read_snapshot(code_file).modules.values()
        load_sources_from_snapshot({module.path: module.source for module in modules})
        record_inherited_job(runs_task=True)
        import_snapshot_class(code_file)

    def detect_device(self) -> str:
        return detect_torch_device()

    def build_trainable(
        self, code_file: Path, job: Job, context: Context, run_directory: RunDirectory
    ) -> Trainable:
        return ClassTrainable(import_snapshot_class(code_file), job.config, context)

    def load_hook(self, code_file: Path, name: str) -> Callable[..., Any] | None:
        task_class = import_snapshot_class(code_file)
        return getattr(task_class, name) if has_hook(task_class, name) else None

    def run_smoke_test(
        self, loaded: LoadedStudy, code: TaskCode, job: Job, context: Context
    ) -> SmokeMeasurement:
        return check_class(loaded, job, context)

    @contextmanager
    def restore_model(
        self, loaded: LoadedStudy, code: TaskCode, model: SavedModel, warn: Callable[[str], None]
    ) -> Iterator[tuple[Trainable, Checkpoint]]:
        with import_task(loaded) as task, isolate_settings(model.context.threads):
            yield _restore_and_verify(task.cls, model, warn)

    def load_model(self, loaded: LoadedStudy, model: SavedModel, warn: Callable[[str], None]) -> Any:
        with import_task(loaded, keep_modules=True) as task, isolate_settings(model.context.threads):
            trainable, _ = _restore_and_verify(task.cls, model, warn)
        return trainable.task


def _restore_and_verify(
    task_class: Any, model: SavedModel, warn: Callable[[str], None]
) -> tuple[ClassTrainable, Checkpoint]:
    """Raise InputError unless the restored model reproduces its recorded validation score."""
    record, context, label = model.record, model.context, model.record.trial.label
    if not (file := model.run_directory.get_checkpoint_file(record.trial)).is_file():
        raise InputError(f"{file}: the checkpoint of {label} is missing.")
    model.run_directory.validate_checkpoint_file(record.trial)
    payload = file.read_bytes()
    trainable = ClassTrainable(task_class, model.job.config, context)
    with RngState(context.device).preserve():
        trainable.build_task()
        try:
            trainable.load_state(payload)
        except Exception as error:
            raise InputError(f"{label}: the task cannot load its checkpoint: {error}") from error
        if context.device != record.device:
            warn(
                f"{label} was trained on {record.device} and is loaded on {context.device}, "
                "so it is not verified."
            )
        elif not is_same_score(score := trainable.compute_validation_score(), record.score):
            raise InputError(
                f"{label}: its validation {context.objective} was {record.score} and is now {score}. The "
                "model's code, the objective or the data has changed since the run, or state_dict is "
                "incomplete. If the task depends on the iteration order of a set, start Python with "
                "PYTHONHASHSEED=0, as for trials."
            )
        trainable.load_state(payload)  # again, since `evaluate` may have changed the state
    return trainable, Checkpoint("", best_state=payload)
