"""Observes the file accesses of a script, so that the job can detect files that training runs overwrite."""

# pathlib is too slow for code that runs at each `open`.
# ruff: noqa: PTH112, PTH114, PTH118, PTH120, PTH208

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from orchestrator.provenance.runtime.audit_events import add_handlers, is_relative_to_working_directory
from orchestrator.tasks.script_task.runtime.channel import read_settings
from orchestrator.tasks.script_task.runtime.file_recorder import FileRecorder


def install_hooks() -> None:
    if not (settings := read_settings().get("files")):
        return
    recorder = FileRecorder(**settings)
    add_handlers({event: partial(handler, recorder) for event, handler in AUDIT_HANDLERS.items()})


def _handle_open(recorder: FileRecorder, file: Any, mode: str | None, flags: int) -> None:
    if isinstance(file, int) or (path := os.fsdecode(file)).endswith((".pyc", ".py")):
        return
    if flags & os.O_EXCL:
        if not os.path.lexists(path):
            recorder.record_write(path)
    elif flags & os.O_TRUNC:
        recorder.record_write(path)
    elif not flags & (os.O_WRONLY | os.O_APPEND):
        recorder.record_read(path)


def _handle_copy(recorder: FileRecorder, source: Any, destination: Any) -> None:
    recorder.announce_copy(os.fsdecode(source), os.fsdecode(destination))


def _handle_rename(recorder: FileRecorder, source: Any, destination: Any, *descriptors: int | None) -> None:
    source, destination = os.fsdecode(source), os.fsdecode(destination)
    will_fail = os.path.isdir(destination) and not os.path.islink(destination) and os.listdir(destination)
    if is_relative_to_working_directory(descriptors) and not will_fail:
        recorder.record_link(source, destination, is_symbolic=os.path.islink(source))
        recorder.record_removal(source)


def _handle_link(recorder: FileRecorder, source: Any, link: Any, *descriptors: int | None) -> None:
    if is_relative_to_working_directory(descriptors) and not os.path.lexists(link):
        recorder.record_link(os.fsdecode(source), os.fsdecode(link), is_symbolic=False)


def _handle_symlink(recorder: FileRecorder, target: Any, link: Any, *descriptors: int | None) -> None:
    if is_relative_to_working_directory(descriptors) and not os.path.lexists(link):
        source = os.path.join(os.path.dirname(os.fsdecode(link)), os.fsdecode(target))
        recorder.record_link(source, os.fsdecode(link), is_symbolic=True)


def _handle_removal(recorder: FileRecorder, path: Any, *descriptors: int | None) -> None:
    if is_relative_to_working_directory(descriptors):
        recorder.record_removal(os.fsdecode(path))


AUDIT_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _handle_open,
    "shutil.copyfile": _handle_copy,
    "os.rename": _handle_rename,
    "os.link": _handle_link,
    "os.symlink": _handle_symlink,
    "os.remove": _handle_removal,
    "shutil.rmtree": _handle_removal,
}
