"""Restores torch's global settings after a task has run in the calling process.

`check --smoke`, `evaluate` and `load` need this. Jobs do not, since each has a process of its own.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any
from unittest import mock

from orchestrator.tasks.lazy_torch import cancel_configuration, configure_torch

type Accessors = tuple[Callable[[], Any], Callable[[Any], Any]]  # a getter and a setter


def _bind_attribute(owner: Any, name: str) -> Accessors:
    return lambda: getattr(owner, name), lambda value: setattr(owner, name, value)


def _list_torch_settings(torch: ModuleType) -> list[Accessors]:
    """Return the global settings that affect results and that a task may change."""
    return [
        (torch.get_default_dtype, torch.set_default_dtype),
        (torch.is_grad_enabled, torch.set_grad_enabled),
        (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
        (torch.get_num_threads, torch.set_num_threads),
        (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
        (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
        (
            torch.get_default_device,
            lambda device: torch.set_default_device(None if device.type == "cpu" else device),
        ),
        (lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal),
        (torch.backends.cuda.flash_sdp_enabled, torch.backends.cuda.enable_flash_sdp),
        (torch.backends.cuda.mem_efficient_sdp_enabled, torch.backends.cuda.enable_mem_efficient_sdp),
        (torch.backends.cuda.math_sdp_enabled, torch.backends.cuda.enable_math_sdp),
        _bind_attribute(torch.backends.cudnn, "allow_tf32"),
        _bind_attribute(torch.backends, "fp32_precision"),
        _bind_attribute(torch.backends.cuda.matmul, "fp32_precision"),
        _bind_attribute(torch.backends.cudnn, "benchmark"),
        _bind_attribute(torch.backends.cudnn, "enabled"),
        _bind_attribute(torch.backends.cudnn, "deterministic"),
        _bind_attribute(torch.backends.mkldnn, "enabled"),
    ]


def _read_setting(getter: Callable[[], Any]) -> Any:
    with suppress(RuntimeError):  # torch rejects reading a legacy precision flag once a new one is set
        return getter()
    return None


@contextmanager
def isolate_settings(thread_count: int) -> Iterator[None]:
    """Set torch's thread count, and restore its global settings and the environment on exit."""
    saved_settings: list[tuple[Accessors, Any]] = []

    def save_settings(torch: ModuleType) -> None:
        saved_settings.extend((pair, _read_setting(pair[0])) for pair in _list_torch_settings(torch))
        torch.set_num_threads(thread_count)

    configure_torch("settings", save_settings)
    try:
        with mock.patch.dict(os.environ):
            yield
    finally:
        cancel_configuration("settings")
        for (getter, setter), value in saved_settings:
            if value is not None and _read_setting(getter) != value:
                setter(value)
