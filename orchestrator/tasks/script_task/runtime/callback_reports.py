"""The reporting rules that the callbacks of the training frameworks share."""

import json
import multiprocessing
import sys
import weakref
from atexit import register
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator.base.metrics import Metrics, convert_metrics
from orchestrator.tasks.script_task.runtime.channel import abort_run, get_channel_directory, read_settings
from orchestrator.tasks.script_task.runtime.log_client import log

# Holds the last evaluation. It is a file because a launcher may start new processes for each training loop.
PROGRESS_FILE = "callback_progress.json"
RESTART_MESSAGE = (
    "LogCallback: the script started a second training loop, whose epochs overlap those that it has "
    "reported. Add the callback only to the trainer whose model is scored, or continue from the last "
    "checkpoint of the first loop"
)

_deferred_evaluations: list[Metrics] = []
_hint = ""
_trained_model: weakref.ref[object] | None = None


def record_training_start(model: object, global_step: int) -> None:
    """Handle a training loop that starts before an evaluation that has already been reported.

    If it trains the same model, as after unfreezing layers, its epochs follow the earlier ones.
    """
    global _trained_model
    progress = _read_progress()
    if global_step < progress.get("global_step", 0):
        # A resumed script may start in a later loop, without the epochs of the earlier ones.
        if _trained_model is None or _trained_model() is not model or read_settings()["resumes"]:
            abort_run(RESTART_MESSAGE)
        progress |= {"epoch_offset": progress["epoch"], "global_step": global_step}
    _trained_model = weakref.ref(model)
    _get_progress_path().write_text(json.dumps(progress))


def report_evaluation(metrics: Mapping[str, Any], epoch: float, global_step: int) -> None:
    """Report an evaluation inside the training loop."""
    settings = read_settings()
    objective = settings["objective"]
    if settings["is_test"] or objective not in metrics:
        _log_without_epoch(metrics)
        return
    score, previous = convert_metrics(metrics, "LogCallback")[objective], _read_progress()
    epoch += previous.get("epoch_offset", 0)
    if previous and epoch <= previous["epoch"]:
        if global_step != previous["global_step"]:
            abort_run(RESTART_MESSAGE)
        if score != previous["score"]:
            abort_run(
                f"LogCallback: two evaluations at step {global_step} have different values of {objective}. "
                "Give the metrics of each data set their own names"
            )
        return
    progress = previous | {"epoch": epoch, "global_step": global_step, "score": score}
    _get_progress_path().write_text(json.dumps(progress))
    log(metrics, epoch=epoch)


def report_training_metrics(metrics: Mapping[str, Any]) -> None:
    settings = read_settings()
    if not settings["is_test"]:
        _log_without_epoch({name: value for name, value in metrics.items() if name != settings["objective"]})


def report_test_metrics(metrics: Mapping[str, Any]) -> None:
    """Report those of `metrics` that `task.test_metrics` lists, or all of them in the test command."""
    settings = read_settings()
    names = metrics if settings["is_test"] else settings["test_metrics"]
    _log_without_epoch({name: value for name, value in metrics.items() if name in names})


def defer_untrained_evaluation(metrics: Mapping[str, Any]) -> None:
    """Report `metrics` at exit if they are the only evaluation of a script that has no training loop."""
    if read_settings()["objective"] in metrics:
        _deferred_evaluations.append(convert_metrics(metrics, "LogCallback"))


def register_exit_handler(hint: str) -> None:
    """If the script exits without an evaluation, print `hint`, which the job's error then quotes."""
    global _hint
    # The exit of a launcher's worker process is not the end of the script.
    if not _hint and not read_settings()["is_test"] and multiprocessing.parent_process() is None:
        _hint = hint
        register(_handle_exit)


def _handle_exit() -> None:
    if len(_deferred_evaluations) == 1 and not _get_progress_path().exists():
        _log_without_epoch(_deferred_evaluations[0])
    elif not _read_progress() and not hasattr(sys, "last_value"):  # set by an uncaught exception
        sys.stdout.flush()
        print(f"LogCallback did not report {read_settings()['objective']}. {_hint}", file=sys.stderr)


def _log_without_epoch(metrics: Mapping[str, Any]) -> None:
    if values := _drop_epoch(metrics):
        log(values)


def _drop_epoch(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """A framework's own `epoch` may be counted from 0, or be stale."""
    return {name: value for name, value in metrics.items() if name != "epoch"}


def _get_progress_path() -> Path:
    return get_channel_directory() / PROGRESS_FILE


def _read_progress() -> dict[str, Any]:
    path = _get_progress_path()
    return json.loads(path.read_bytes()) if path.exists() else {}
