"""Detects the processor and the CUDA devices, without importing torch."""

import ctypes
import platform
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from orchestrator.tasks.lazy_torch import get_imported_torch


def detect_torch_device() -> str:
    """Return the device that this environment's torch can use, whether or not it is imported yet."""
    if torch := get_imported_torch():
        return "cuda" if torch.cuda.is_available() else "cpu"
    return "cpu" if metadata.version("torch").endswith("+cpu") else detect_driver_device()


def detect_driver_device() -> str:
    """Unlike NVML, the driver API applies CUDA_VISIBLE_DEVICES. No CUDA context is created."""
    if not (driver := _load_cuda_driver()):
        return "cpu"
    device_count = ctypes.c_int()
    error_code = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(device_count))
    return "cuda" if not error_code and device_count.value else "cpu"


def detect_gpu_model() -> str | None:
    """Return the name of the first visible GPU. The driver must already be initialized."""
    name, device = ctypes.create_string_buffer(256), ctypes.c_int()
    if not (driver := _load_cuda_driver()) or driver.cuDeviceGet(ctypes.byref(device), 0):
        return None
    return None if driver.cuDeviceGetName(name, len(name), device) else name.value.decode()


def detect_processor() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:  # the whole file is slow to read
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def is_cuda_driver_initialized() -> bool:
    """If it is, a process forked from this one cannot use CUDA."""
    if not (driver := _load_cuda_driver()):
        return False
    return driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0


@cache
def _load_cuda_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
