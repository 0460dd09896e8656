"""Records the signals that a script handles. After SIGTERM, Lightning for example exits with status 0."""

import os
import signal
from contextlib import suppress
from typing import Any

from orchestrator.provenance.runtime.import_hooks import call_after_import
from orchestrator.tasks.script_task.runtime.channel import SIGNALS_FILE, get_channel_directory, read_settings

_descriptor: int | None = None


def install_hooks() -> None:
    os.register_at_fork(after_in_child=_stop_recording)
    call_after_import("asyncio.unix_events", _observe_event_loop)
    if os.getppid() == read_settings()["job_pid"]:
        record_signals()


def record_signals() -> None:
    """Make the interpreter append the number of each signal that it handles to SIGNALS_FILE.

    Only the command's process and those that report call this, since a script may terminate its other ones.
    """
    global _descriptor
    with suppress(OSError, ValueError):  # ValueError: this is not the main thread
        if _descriptor is None:
            flags = os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK
            _descriptor = os.open(get_channel_directory() / SIGNALS_FILE, flags)
        if (previous_descriptor := signal.set_wakeup_fd(_descriptor)) != -1:
            signal.set_wakeup_fd(previous_descriptor)  # it may belong to an event loop


def _observe_event_loop(module: Any) -> None:
    """An event loop with signal handlers replaces the wakeup descriptor."""
    handle_signal = getattr(module._UnixSelectorEventLoop, "_handle_signal", None)

    def record_and_handle(loop: Any, signal_number: int) -> None:
        if _descriptor is not None:
            os.write(_descriptor, bytes([signal_number]))
        if handle_signal:
            handle_signal(loop, signal_number)

    module._UnixSelectorEventLoop._handle_signal = record_and_handle


def _stop_recording() -> None:
    global _descriptor
    if _descriptor is not None:
        signal.set_wakeup_fd(-1)
        _descriptor = None
