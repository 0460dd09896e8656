"""A Lightning callback that reports metrics to the orchestrator. Lightning is an optional dependency."""

import math
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from orchestrator.tasks.script_task.runtime import callback_reports
from orchestrator.tasks.script_task.runtime.channel import abort_run, is_in_job, read_settings

# `lightning` and `pytorch_lightning` each accept only subclasses of their respective `Callback`.
_USES_UNIFIED_PACKAGE = "lightning" in sys.modules or (
    "pytorch_lightning" not in sys.modules and find_spec("lightning")
)
_Callback: Any = import_module("lightning.pytorch" if _USES_UNIFIED_PACKAGE else "pytorch_lightning").Callback

_HINT = (
    "It reports only validation loops inside fit(): pass a validation data loader to fit(), and log the "
    "objective in validation_step."
)
_UNKNOWN_LENGTH_MESSAGE = (
    "LogCallback: the training data has no length, so the epoch of a validation at val_check_interval is "
    "unknown. Define __len__, set limit_train_batches to the number of batches in an epoch, or set max_steps "
    "instead of max_epochs"
)


class LogCallback(_Callback):
    """Reports each validation loop inside `fit` at its fractional epoch, and the test metrics.

    Lightning validates before it computes an epoch's training metrics, and has no hook directly after that.
    An evaluation is therefore pending until a checkpoint is about to be saved, or training continues or ends.
    """

    def __init__(self) -> None:
        self._previous_metrics: dict[str, Any] = {}
        self._training_metrics: dict[str, Any] = {}
        self._validation_metrics: dict[str, Any] = {}
        self._validation_names: set[str] = set()
        self._pending_epoch: float | None = None

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if _is_reporting(trainer):
            callback_reports.register_exit_handler(_HINT)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if is_in_job():
            # A pending evaluation must be reported before another callback logs for the next batch or epoch.
            trainer.callbacks = sorted(trainer.callbacks, key=lambda callback: callback is not self)
        if _is_reporting(trainer):
            callback_reports.record_training_start(pl_module, trainer.global_step)

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if is_in_job():
            self._report_pending_evaluation(trainer)
            self._collect_new_metrics(trainer)  # discards those of an epoch that ended without an evaluation

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._report_pending_evaluation(trainer)

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if _is_fit_validation(trainer):
            self._training_metrics = self._collect_new_metrics(trainer)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if _is_fit_validation(trainer):
            self._validation_metrics = self._collect_new_metrics(trainer)
            self._validation_names.update(self._validation_metrics)
            self._pending_epoch = _compute_epoch(trainer)
        elif _is_reporting(trainer) and not trainer.sanity_checking:
            if read_settings()["is_test"]:
                callback_reports.report_test_metrics(trainer.callback_metrics)
            else:
                callback_reports.defer_untrained_evaluation(trainer.callback_metrics)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        # A script that resumes from this checkpoint does not repeat the evaluation.
        if is_in_job() and read_settings()["objective"] in self._validation_metrics:
            self._report_pending_evaluation(trainer)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._report_pending_evaluation(trainer)

    def on_test_end(self, trainer: Any, pl_module: Any) -> None:
        if _is_reporting(trainer):
            callback_reports.report_test_metrics(trainer.callback_metrics)

    def _collect_new_metrics(self, trainer: Any) -> dict[str, Any]:
        """Return the metrics that were logged since the last call. Lightning retains all the earlier ones.

        Every rank must call this, because reading `callback_metrics` may synchronize the ranks.
        """
        previous, self._previous_metrics = self._previous_metrics, dict(trainer.callback_metrics)
        return {
            name: value for name, value in self._previous_metrics.items() if value is not previous.get(name)
        }

    def _report_pending_evaluation(self, trainer: Any) -> None:
        epoch, self._pending_epoch = self._pending_epoch, None
        if epoch is None:
            return
        settings, evaluation = read_settings(), dict(self._validation_metrics)
        training: dict[str, Any] = {}
        for name, value in (self._training_metrics | self._collect_new_metrics(trainer)).items():
            if name not in self._validation_names:
                is_score = name == settings["objective"] or name in settings["test_metrics"]
                (evaluation if is_score else training)[name] = value
        if trainer.is_global_zero:
            callback_reports.report_training_metrics(training)
            callback_reports.report_evaluation(evaluation, epoch, trainer.global_step)


def _is_reporting(trainer: Any) -> bool:
    return is_in_job() and trainer.is_global_zero


def _is_fit_validation(trainer: Any) -> bool:
    return is_in_job() and trainer.state.fn == "fit" and not trainer.sanity_checking


def _compute_epoch(trainer: Any) -> float:
    """Return the number of epochs that have been trained, including the fraction of the current one."""
    batch_progress = trainer.fit_loop.epoch_loop.batch_progress
    batch_count = trainer.num_training_batches
    if trainer.max_steps > 0 and math.isfinite(batch_count) and not trainer.reload_dataloaders_every_n_epochs:
        # With max_steps, `current_epoch` may skip an epoch on resuming.
        return batch_progress.total.ready / batch_count
    if math.isinf(batch_count) and isinstance(trainer.limit_train_batches, int):
        batch_count = trainer.limit_train_batches
    if math.isfinite(batch_count):
        fraction = 1.0 if batch_progress.is_last_batch else batch_progress.current.ready / batch_count
        return trainer.current_epoch + fraction
    if trainer.val_check_batch == math.inf:  # validation follows each pass over the data
        return trainer.current_epoch + 1.0
    if trainer.max_steps < 0 or trainer.max_epochs not in (None, -1, 1):
        abort_run(_UNKNOWN_LENGTH_MESSAGE)
    return max(trainer.global_step, 1) / trainer.max_steps
