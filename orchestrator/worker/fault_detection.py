"""Distinguishes a fault of the machine from an error of the task.

A script, a subprocess or a native library reports such a fault only as text, so the text is matched.
"""

import os
import re
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

from orchestrator.store.attempt import Fault
from orchestrator.tasks.trainable import TerminatedError, TrialError

MIN_FREE_BYTES = 64 * 1024
# If other programs hold more of a memory than this fraction, they may be why a job does not fit.
MAX_FOREIGN_MEMORY_FRACTION = 0.25
EXTERNAL_SIGNALS = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGKILL,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
# By precedence, since one fault can cause the message of a later one.
FAULT_PATTERNS: dict[Fault, str] = {
    "disk_full": (
        r"No space left on device|[Dd]isk quota exceeded|File too large|disk is full"
        r"|File size limit exceeded"
        r"|Not enough (free|disk) space|No usable temporary directory|\S+ requested and \S+ written"
        r"|PytorchStreamWriter failed writing|\] \. unexpected pos \S+ vs|insufficient shared memory"
        r"|out of shared memory|unable to (write to|resize) file </torch_"
    ),
    "storage": r"Input/output error|Remote I/O error|Stale (NFS )?file handle|disk I/O error",
    "gpu": (
        r"uncorrectable (ECC|NVLink) error|busy or unavailable|no CUDA-capable device"
        r"|No CUDA GPUs are available"
        r"|CUDA (driver initialization failed|unknown error|driver version is insufficient)|GPU is lost"
        r"|Found no NVIDIA driver|CUDA error: (unknown error|system not yet initialized)"
    ),
    "gpu_memory": (
        r"(CUDA|HIP)( error:)? out of memory|OutOfMemoryError|CUDA_ERROR_OUT_OF_MEMORY|_STATUS_ALLOC_FAILED"
        r"|OOM when allocating|RESOURCE_EXHAUSTED: Out of memory"
    ),
    "memory": r"MemoryError\b|[Cc]an(no|')t allocate memory|bad_alloc|can't start new thread",
    "kill": (
        r"killed by signal: (Killed|Terminated)|\(SIGKILL\) received|with signal SIGKILL|Signals\.SIGKILL"
        r"|SIGKILL\(-|Bus error(?!:)|\(SIGBUS\) received"
    ),
    "crash": r"DataLoader worker .* exited unexpectedly|BrokenProcessPool",
}
# In the message of torch: the capacity, the free memory, and the two parts of the memory of the job.
GPU_MEMORY_USAGE = re.compile(
    r"capacity of ([\d.]+ \w+) of which ([\d.]+ \w+) is free.* ([\d.]+ \w+) is allocated by PyTorch"
    r".* ([\d.]+ \w+) is reserved"
)
TRACEBACK_HEADING = "Traceback (most recent call last):"
BYTE_UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


class DeviceUnavailableError(Exception):
    pass


def classify_error(error: BaseException, *, has_gpu: bool) -> Fault | None:
    """Return None if nothing in `error` or its causes suggests a fault of the machine."""
    if isinstance(error, DeviceUnavailableError):
        return "gpu"
    text = "\n".join(line for line in _list_messages(error) if not re.search("(?i)warn", line))
    for fault, pattern in FAULT_PATTERNS.items():
        if re.search(pattern, text) and (has_gpu or fault not in ("gpu", "gpu_memory")):
            return "gpu_occupied" if fault == "gpu_memory" and _is_gpu_occupied(text) else fault
    return "kill" if isinstance(error, TerminatedError) else None


def classify_exit(exit_code: int | None) -> Fault:
    """Classify the death of a job's process. `exit_code` is None if its fork server or its node died."""
    # SIGBUS is raised by a mapped file whose storage is full or has failed.
    return "kill" if exit_code is None or -exit_code in {*EXTERNAL_SIGNALS, signal.SIGBUS} else "crash"


def find_full_directory(run_directory: Path) -> Path | None:
    """Return a directory that jobs write to and whose file system has no free block or inode."""
    for path in (
        run_directory,
        os.environ.get("TMPDIR") or tempfile.tempdir or "/tmp",
        "/tmp",
        "/dev/shm",
        ".",
    ):
        with suppress(OSError):
            usage = os.statvfs(path)
            lacks_blocks = usage.f_blocks and usage.f_bavail * usage.f_frsize < MIN_FREE_BYTES
            if (lacks_blocks or (usage.f_files and not usage.f_favail)) and not usage.f_flag & os.ST_RDONLY:
                return Path(path).absolute()
    return None


def _list_messages(error: BaseException) -> list[str]:
    chain, lines = [error], []
    for item in chain:
        if isinstance(item, TrialError) and item.detail:
            # If a script has raised an exception, the output before its traceback is not the cause.
            output = item.detail[max(item.detail.find(TRACEBACK_HEADING), 0) :]
            lines += [str(item).partition("Last output:")[0], *output.splitlines()]
        elif isinstance(item, OSError) and item.errno and item.errno > 0:
            lines += [os.strerror(item.errno), str(item)]
        else:
            lines += f"{type(item).__name__}: {item}".splitlines()
        causes = [
            item.__cause__,
            item.__context__,
            *(item.exceptions if isinstance(item, ExceptionGroup) else ()),
        ]
        chain.extend(cause for cause in causes if cause is not None and cause not in chain)
    return lines


def _is_gpu_occupied(text: str) -> bool:
    if not (match := GPU_MEMORY_USAGE.search(text)):
        return False
    capacity, *parts = (
        float(size) * BYTE_UNITS.get(unit, 1) for size, unit in map(str.split, match.groups())
    )
    return capacity - sum(parts) > MAX_FOREIGN_MEMORY_FRACTION * capacity
