"""Starts the recording of a training run's inputs in one process, and passes it on to its children."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from orchestrator.provenance.runtime.audit_events import add_handlers, remove_handlers
from orchestrator.provenance.runtime.file_reads import FileReadRecorder
from orchestrator.provenance.runtime.input_log import LogWriter
from orchestrator.provenance.runtime.library_versions import VersionRecorder
from orchestrator.provenance.snapshot_import import RECORD_IMPORTS_VARIABLE, STARTUP_MODULE_VARIABLE

SETTINGS_VARIABLE = "ORCHESTRATOR_INPUT_LOG"
STARTUP_MODULE = "orchestrator.provenance.runtime.startup"

_recorders: list[FileReadRecorder | VersionRecorder] = []


def export_settings(settings: dict[str, Any]) -> None:
    os.environ.update({SETTINGS_VARIABLE: json.dumps(settings), STARTUP_MODULE_VARIABLE: STARTUP_MODULE})


def record_inherited_job(*, runs_task: bool = False) -> None:
    """Record until this process exits. Does nothing without `export_settings`, or once its job has ended."""
    settings = json.loads(os.environ.get(SETTINGS_VARIABLE, "{}"))
    if not os.path.exists(settings.get("log_file", "")):  # noqa: PTH110
        return
    log = LogWriter(settings["log_file"])
    files, versions = FileReadRecorder(log, **settings["files"]), VersionRecorder(log, settings["packages"])
    files.follow_log(settings["log_offset"])
    if runs_task:
        versions.record_imported_modules()
    for recorder in (files, versions):
        _recorders.append(recorder)
        add_handlers(recorder.handlers)


@contextmanager
def record_files(settings: dict[str, Any]) -> Iterator[None]:
    log = LogWriter(settings["log_file"])
    add_handlers(handlers := FileReadRecorder(log, **settings["files"]).handlers)
    try:
        yield
    finally:
        remove_handlers(handlers)
        log.close()


@contextmanager
def pause_recording() -> Iterator[None]:
    """For code that cannot affect a result. Its writes are still logged."""
    names = [name for name in (SETTINGS_VARIABLE, RECORD_IMPORTS_VARIABLE) if name in os.environ]
    variables = {name: os.environ.pop(name) for name in names}
    for recorder in _recorders:
        recorder.is_paused = True
    try:
        yield
    finally:
        os.environ.update(variables)
        for recorder in _recorders:
            recorder.is_paused = False
