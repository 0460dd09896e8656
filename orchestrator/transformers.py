"""A `Trainer` callback that reports metrics to the orchestrator. transformers is an optional dependency."""

import math
import re
from numbers import Real
from typing import Any

from transformers import TrainerCallback
from transformers.trainer_utils import has_length

from orchestrator.tasks.script_task.runtime import callback_reports
from orchestrator.tasks.script_task.runtime.channel import is_in_job, read_settings

_TIMING_METRIC = re.compile(
    r"_(runtime|(samples|steps|tokens)_per_second|model_preparation_time|jit_compilation_time)$"
)
_HINT = (
    "It reports only evaluations inside train(): set eval_strategy to 'epoch' or 'steps'. To score only the "
    "final model, call orchestrator.log(trainer.evaluate()) instead."
)


class LogCallback(TrainerCallback):
    """Reports each evaluation inside `train` at its fractional epoch, the training logs and the test metrics.

    `Trainer` evaluates several data sets one at a time, and does not say which is the last. Their metrics are
    therefore pending until a checkpoint has been saved, or training continues or ends.
    """

    def __init__(self) -> None:
        self._is_training = False
        self._epoch: float | None = None  # None before the first step, and in a process that does not report
        self._pending_metrics: dict[str, Any] = {}

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._is_training, self._epoch = True, None
        if _is_reporting(state):
            callback_reports.register_exit_handler(_HINT)
            callback_reports.record_training_start(kwargs["model"], state.global_step)

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._report_pending_evaluation(state)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if _is_reporting(state):
            self._epoch = _compute_epoch(args, state, kwargs["train_dataloader"])

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        # The summary ends the training loop. By on_train_end, Trainer may have loaded an earlier model.
        if "total_flos" in logs:
            self._report_pending_evaluation(state)
            self._is_training, self._epoch = False, None
        elif self._epoch is not None and "loss" in logs:
            callback_reports.report_training_metrics(_select_metrics(logs))

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._epoch is None:
            if not self._is_training:  # otherwise this is eval_on_start
                self.on_predict(args, state, control, **kwargs)
            return
        metrics = _select_metrics(kwargs["metrics"])
        if read_settings()["objective"] in metrics.keys() & self._pending_metrics:
            self._report_pending_evaluation(state)
        self._pending_metrics |= metrics
        if "eval_runtime" in kwargs["metrics"]:  # one of several data sets has its name in the prefix
            self._report_pending_evaluation(state)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._report_pending_evaluation(state)

    def on_predict(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if _is_reporting(state):
            callback_reports.register_exit_handler(_HINT)
            callback_reports.report_test_metrics(_select_metrics(kwargs["metrics"]))

    def _report_pending_evaluation(self, state: Any) -> None:
        metrics, self._pending_metrics = self._pending_metrics, {}
        if metrics and self._epoch is not None:
            callback_reports.report_evaluation(metrics, self._epoch, state.global_step)


def _is_reporting(state: Any) -> bool:
    return is_in_job() and state.is_world_process_zero


def _select_metrics(metrics: dict[str, Any]) -> dict[str, Any]:
    """Return the scalar metrics, without the timing metrics that the study does not name."""
    settings = read_settings()
    study_names = {settings["objective"], *settings["test_metrics"]}
    return {
        name: value
        for name, value in metrics.items()
        if name in study_names or (isinstance(value, Real) and not _TIMING_METRIC.search(name))
    }


def _compute_epoch(args: Any, state: Any, train_dataloader: Any) -> float:
    """Return `state.epoch`, except where it does not grow in proportion to the number of steps."""
    if not has_length(train_dataloader):  # state.epoch jumps whenever the stream restarts
        return state.global_step / state.max_steps
    if args.ignore_data_skip:  # state.epoch is rounded down on resuming
        return state.global_step / math.ceil(len(train_dataloader) / args.gradient_accumulation_steps)
    return state.epoch
