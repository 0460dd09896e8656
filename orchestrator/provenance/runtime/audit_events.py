"""The process's one audit hook. Python calls it for every event, including each `id()`, so it is shared."""

import os
import sys
from _thread import get_ident
from collections.abc import Callable, Mapping
from typing import Any

from orchestrator.provenance.runtime.native_file_hooks import audit_native_functions

Handlers = Mapping[str, Callable[..., None]]  # by event name; each takes the event's arguments

_handlers_by_event: dict[str, list[Callable[..., None]]] = {}


def add_handlers(handlers: Handlers) -> None:
    if not _handlers_by_event:
        _install_hook()
    for event, handler in handlers.items():
        _handlers_by_event.setdefault(event, []).append(handler)


def remove_handlers(handlers: Handlers) -> None:
    for event, handler in handlers.items():
        _handlers_by_event[event].remove(handler)


def get_calling_frame() -> Any:
    """Return the frame that raised the event which is being handled, or None if native code did."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_name != "handle_audit_event":
        frame = frame.f_back
    return frame and frame.f_back


def is_relative_to_working_directory(descriptors: tuple[int | None, ...]) -> bool:
    """`descriptors` are an event's `dir_fd` arguments."""
    return all(descriptor is None or descriptor < 0 for descriptor in descriptors)


def _install_hook() -> None:
    # Unlike globals, these outlive the module's teardown.
    handlers_by_event, get_thread = _handlers_by_event, get_ident
    handling_threads: set[int] = set()

    def handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in handlers_by_event and (thread := get_thread()) not in handling_threads:
            try:
                handling_threads.add(thread)  # a handler opens files too
                for handler in handlers_by_event[event]:
                    try:  # noqa: SIM105
                        handler(*arguments)
                    except (OSError, ValueError, TypeError, AttributeError):
                        pass  # an invalid argument, which the call reports, or the interpreter is exiting
            finally:
                handling_threads.discard(thread)

    sys.addaudithook(handle_audit_event)
    os.register_at_fork(after_in_child=handling_threads.clear)
    audit_native_functions()
