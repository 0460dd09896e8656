"""Configures torch without importing it, so that a task which does not use torch never loads it.

A task may import torch at any time, also in the middle of an epoch. Configuration that is requested before
then is applied when that import completes.
"""

import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType

import wrapt

type TorchCallback = Callable[[ModuleType], object]

_pending_callbacks: dict[str, TorchCallback] = {}


def get_imported_torch() -> ModuleType | None:
    return sys.modules.get("torch")


def configure_torch(key: str, callback: TorchCallback) -> None:
    """Call `callback` now if torch is imported, or else on import, replacing a pending callback for `key`."""
    if torch := get_imported_torch():
        callback(torch)
    else:
        _register_import_hook()
        _pending_callbacks[key] = callback


def cancel_configuration(key: str) -> None:
    _pending_callbacks.pop(key, None)


@cache
def _register_import_hook() -> None:
    wrapt.register_post_import_hook(_run_pending_callbacks, "torch")


def _run_pending_callbacks(torch: ModuleType) -> None:
    for key in list(_pending_callbacks):
        _pending_callbacks.pop(key)(torch)
