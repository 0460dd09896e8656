"""The TaskAdapter of a training script."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from orchestrator.base.config_values import format_value
from orchestrator.base.errors import InputError
from orchestrator.base.task_types import Context
from orchestrator.planning.jobs import Job, Trial
from orchestrator.provenance.code_snapshot import TaskCode
from orchestrator.store.checkpoint import Checkpoint
from orchestrator.store.run_directory import SCRIPT_DIRECTORY, RunDirectory
from orchestrator.study.loader import LoadedStudy
from orchestrator.study.schema import Command
from orchestrator.tasks.adapter import SavedModel, TaskAdapter
from orchestrator.tasks.devices import detect_driver_device, detect_torch_device
from orchestrator.tasks.inspection import TaskInspection
from orchestrator.tasks.script_task.command_runner import ScriptPaths
from orchestrator.tasks.script_task.inspection import inspect_command
from orchestrator.tasks.script_task.launchers import uses_this_interpreter
from orchestrator.tasks.script_task.placeholders import get_trial_placeholders
from orchestrator.tasks.script_task.reports import EPOCH_KEY
from orchestrator.tasks.script_task.smoke_test import check_reporting
from orchestrator.tasks.script_task.template import split_command, uses_placeholder
from orchestrator.tasks.script_task.trainable import ScriptTrainable
from orchestrator.tasks.smoke_output import SmokeMeasurement
from orchestrator.tasks.trainable import Trainable


class ScriptAdapter(TaskAdapter):
    def __init__(self, command: Command) -> None:
        self._command = command

    @property
    def label(self) -> str:
        return format_value(self._command.command)

    def get_training_settings(self, objective_metric: str) -> object:
        """`test` and the patterns of other metrics affect no trial, so they can be added or fixed later."""
        metrics = [objective_metric, *self._command.test_metrics]
        patterns = {name: pattern for name, pattern in self._command.patterns.items() if name in metrics}
        settings = self._command.model_dump(include={"command", "style", "test_metrics"})
        patterns[EPOCH_KEY] = self._command.patterns.get(EPOCH_KEY, "")
        return settings | {"patterns": patterns, "first_epoch": self._command.first_epoch}

    def get_trial_inputs(self, trial: Trial) -> dict[str, object]:
        templates = (self._command.command, self._command.test)
        return {
            name: value
            for name, value in get_trial_placeholders(trial).items()
            if any(uses_placeholder(template, name) for template in templates)
        }

    def get_test_settings(self) -> dict[str, object]:
        return self._command.model_dump(include={"test", "patterns"})

    def inspect_task(self, loaded: LoadedStudy) -> TaskInspection:
        return inspect_command(loaded, self._command)

    def detect_device(self) -> str:
        # Any other program may use a different torch installation from this environment's.
        is_this_environment = uses_this_interpreter(split_command(self._command.command))
        return detect_torch_device() if is_this_environment else detect_driver_device()

    def build_trainable(
        self, code_file: Path, job: Job, context: Context, run_directory: RunDirectory
    ) -> Trainable:
        paths = ScriptPaths(
            code_file,
            run_directory.file_access_logs,
            run_directory.dynamic_imports,
            run_directory.get_unadapted_marker(job.trial.cell),
        )
        return ScriptTrainable(self._command, job, context, paths)

    def run_smoke_test(
        self, loaded: LoadedStudy, code: TaskCode, job: Job, context: Context
    ) -> SmokeMeasurement:
        return check_reporting(code, job, context)

    def validate_evaluation(self, run_directory: RunDirectory, *, figures: bool) -> None:
        if figures or not self._command.test:
            missing_feature = "figures hook" if figures else "test command"
            raise InputError(f"{run_directory.path}: the task is a script with no {missing_feature}.")

    @contextmanager
    def restore_model(
        self, loaded: LoadedStudy, code: TaskCode, model: SavedModel, warn: Callable[[str], None]
    ) -> Iterator[tuple[Trainable, Checkpoint]]:
        assert code.command is not None
        paths = ScriptPaths(code.save_snapshot(model.run_directory), model.run_directory.file_access_logs)
        checkpoint = Checkpoint(
            "", best_epoch=model.record.best_epoch or 0, best_validation=model.record.validation
        )
        with closing(ScriptTrainable(code.command, model.job, model.context, paths)) as trainable:
            yield trainable, checkpoint

    def load_model(self, loaded: LoadedStudy, model: SavedModel, warn: Callable[[str], None]) -> Any:
        raise InputError(
            f"{model.run_directory.path}: its task is a script, which `load` does not support. The script's "
            f"output is in {model.context.folder / SCRIPT_DIRECTORY}."
        )
