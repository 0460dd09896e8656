"""Stops a run in which training runs load each other's files from a fixed path."""

import os
import re
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from orchestrator.base.task_types import Context
from orchestrator.tasks.script_task.file_conflicts import Conflict, ConflictDetector, find_loads
from orchestrator.tasks.script_task.file_history import History, HistoryStore
from orchestrator.tasks.script_task.runtime.file_digests import compute_digest
from orchestrator.tasks.script_task.runtime.file_events import Event, Kind, append_event
from orchestrator.tasks.script_task.runtime.file_names import (
    get_series,
    is_possible_checkpoint,
    is_possible_model,
)
from orchestrator.tasks.script_task.runtime.file_recorder import (
    FileRecorder,
    get_change_time,
    iter_file_suffixes,
)
from orchestrator.tasks.trainable import FatalTaskError, TrialError

LIBRARY_DIRECTORIES = (
    *("~/.cache", "~/.config", "~/.keras", "~/.nv", "~/.triton", "~/.cupy", "~/nltk_data"),
    *("$HF_HOME/hub", "$HF_HOME/datasets", "$HF_HOME/modules", "$HF_HUB_CACHE", "$HF_DATASETS_CACHE"),
    *("$XDG_CACHE_HOME/huggingface", "$XDG_CACHE_HOME/matplotlib", "$XDG_CACHE_HOME/torch", "$MPLCONFIGDIR"),
    *("$TORCH_EXTENSIONS_DIR", "$TORCHINDUCTOR_CACHE_DIR", "$TRITON_CACHE_DIR", "$NUMBA_CACHE_DIR"),
)
HYDRA_DIRECTORY = re.compile(r"/\d{4}-\d\d-\d\d[/_]\d\d-\d\d-\d\d/")
PROGRESS_NUMBER = re.compile(r"(?:checkpoint|ckpt|epoch|step)[-_=]?\d+|-v\d+|\d+-of-\d+|/\d+\.\w+$|\.\w+$")


class FileAccessLog:
    def __init__(self, log_directory: Path, trial_key: str, context: Context) -> None:
        self._store, self._trial_key, self._context = (
            HistoryStore(log_directory.absolute()),
            trial_key,
            context,
        )
        self._log_file = str(self._store.get_log_file(trial_key))
        self._is_running = self._is_test = self._needs_restart = False
        self._argument_events: list[Event] = []
        self.shared_checkpoint: str | None = None  # loaded in training, and written by another training run

    def clear(self) -> None:
        """Called when training starts from the beginning.

        The earlier events are kept, since they show which files of other training runs were overwritten.
        """
        self._needs_restart, self.shared_checkpoint = True, None

    def start_command(self, argv: Sequence[str], *, is_test: bool) -> dict[str, object]:
        """Return the value of the runtime's setting "files"."""
        self._store.mark_running(self._trial_key)
        if self._needs_restart:
            self._append_marker("restart")
        self._append_marker("test" if is_test else "train")
        self._is_running, self._is_test, self._needs_restart = True, is_test, False
        settings: dict[str, Any] = {
            "log_file": self._log_file,
            "ignored_directories": self._list_ignored_directories(),
            "working_directory": str(Path.cwd()).rstrip("/"),
        }
        self._argument_events = self._inspect_arguments(argv, FileRecorder(**settings)) if is_test else []
        return settings

    def mark_first_evaluation(self) -> None:
        self._append_marker("evaluate")

    def finish_command(self) -> None:
        """Called after the command has exited or was stopped. Raise FatalTaskError on a conflict."""
        if not self._is_running:
            return
        self._is_running = False
        self._append_argument_events()
        self._append_marker("finish")
        self._store.mark_finished(self._trial_key)
        *earlier_attempts, history = self._store.read_histories(self._trial_key)
        detector = ConflictDetector(history, earlier_attempts, self._store, is_test=self._is_test)
        # A training command that was killed has not been checked, so a resumed one checks all reads.
        loads = find_loads(history, _find_test_start(history) if self._is_test else 0)
        if start_times := list(filter(None, map(detector.get_start_time, loads))):
            others = self._store.iter_other_histories(self._trial_key, min(start_times))
            for conflict in detector.iter_conflicts(loads, others):
                if conflict.action == "shared":
                    if not Path(conflict.path).resolve().is_relative_to(self._context.cache.resolve()):
                        self.shared_checkpoint = _format_path(conflict.path)
                    continue
                if conflict.action == "written":
                    self._store.add_resumed_series(get_series(conflict.path))
                raise FatalTaskError(self._format_conflict(conflict))

    def check_smoke_test(self, earlier_log: FileAccessLog) -> None:
        """Raise TrialError if this training run would conflict with a concurrent `earlier_log`."""
        history = self._read_history()
        earlier_history = earlier_log._read_history()
        # Timestamps are compared with a tolerance, so one version of a file may seem to be both runs' output.
        earlier_versions = {
            (event.path, event.change_time) for event in earlier_history.events if event.kind == "argument"
        }
        own_series = set(map(get_series, _find_outputs(history, earlier_versions)))
        earlier_outputs = _find_outputs(earlier_history)
        for path in (load.path for load in find_loads(history, 0)):
            if path in earlier_outputs and get_series(path) in own_series and self._is_fixed_checkpoint(path):
                raise TrialError(
                    f"two training runs both wrote {_format_path(path)}, which is loaded later, so "
                    f"concurrent training runs would load each other's file. {_format_remedy(path)}"
                )

    def _is_fixed_checkpoint(self, path: str) -> bool:
        """Both runs have the same seed and configuration, so a path with a number may depend on them."""
        for directory in (self._context.cache, Path.cwd()):
            path = path.removeprefix(f"{directory}/")
        return is_possible_checkpoint(path) and not re.search(r"\d", PROGRESS_NUMBER.sub("", path))

    def _read_history(self) -> History:
        return self._store.read_histories(self._trial_key)[-1]

    def _append_marker(self, kind: Kind) -> None:
        append_event(self._log_file, Event(kind, time.time()))

    def _list_ignored_directories(self) -> list[str]:
        expanded_paths = (os.path.expandvars(os.path.expanduser(path)) for path in LIBRARY_DIRECTORIES)  # noqa: PTH111
        library_directories = [Path(path) for path in expanded_paths if path.startswith("/")]
        project_directories = (Path.cwd(), self._context.cache.resolve())
        directories = [self._context.folder, self._store.path] + [
            directory
            for directory in library_directories
            if not any(project.is_relative_to(directory.resolve()) for project in project_directories)
        ]
        return sorted({f"{alias}/" for path in directories for alias in (path.absolute(), path.resolve())})

    def _inspect_arguments(self, argv: Sequence[str], recorder: FileRecorder) -> list[Event]:
        """Return an event for the checkpoint that the test command's arguments name, if it is shared."""
        values = {value.strip("'\"") for argument in argv[1:] for value in _split_argument(argument)}
        paths = [
            os.path.abspath(value) + suffix  # noqa: PTH100  (unlike Path.absolute, it removes "..")
            for value in filter(get_change_time, values)
            for suffix in iter_file_suffixes(value)
        ]
        if not (models := list(filter(is_possible_model, paths))) or any(
            Path(path).is_relative_to(self._context.folder.absolute()) for path in models
        ):
            return []
        # An older file is an input, such as the base model of an adapter.
        path = max(models, key=get_change_time)
        if not is_possible_checkpoint(path) or not recorder.is_shared(path):
            return []
        event = Event("argument", time.time(), path, compute_digest(path), host=os.uname().nodename)
        return [event._replace(change_time=get_change_time(path))]

    def _append_argument_events(self) -> None:
        """Assume that the test command has read the checkpoint, unless the hooks show otherwise."""
        for event in self._argument_events:
            history = self._read_history()
            if any(
                access.path == event.path or (access.kind == "read" and is_possible_model(access.path))
                for access in history.events[_find_test_start(history) :]
            ):
                continue
            append_event(self._log_file, event)
            if (change_time := get_change_time(event.path)) != event.change_time:
                later_event = event._replace(time=time.time(), digest=compute_digest(event.path))
                append_event(self._log_file, later_event._replace(change_time=change_time))

    def _format_conflict(self, conflict: Conflict) -> str:
        other_key = conflict.other.trial_key
        other = "an earlier attempt of itself" if other_key == self._trial_key else other_key
        return (
            f"training run {self._trial_key} loaded {_format_path(conflict.path)} after it was "
            f"{conflict.action} by {other}, so its scores may be those of another model. "
            f"{_format_remedy(conflict.path)}"
        )


def _split_argument(argument: str) -> list[str]:
    """Return the possible paths in an argument such as --model=best.pt, or in the string of `sh -c`."""
    words = [argument, *argument.split()]
    return [*words, *(word.partition("=")[2] for word in words)]


def _find_test_start(history: History) -> int:
    return max(index for index, event in enumerate(history.events) if event.kind == "test")


def _find_outputs(history: History, excluded_versions: Collection[tuple[str, float]] = ()) -> set[str]:
    return {
        event.path
        for event in history.events
        if event.kind in ("write", "update")
        or (
            event.kind == "argument"
            and history.was_training(event.change_time)
            and (event.path, event.change_time) not in excluded_versions
        )
    }


def _format_path(path: str) -> str:
    return path.removeprefix(f"{Path.cwd()}/")


def _format_remedy(path: str) -> str:
    if HYDRA_DIRECTORY.search(path):
        return "The directory is named after the start time. With Hydra, add hydra.run.dir={folder}."
    return (
        "Make the script write this file under {folder}, which is separate for each training run (with "
        "Hydra, add hydra.run.dir={folder}). If it is shared data, prepare it once before the run, or once "
        "under {cache} with a name that identifies its content."
    )
