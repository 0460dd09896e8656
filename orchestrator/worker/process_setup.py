"""Configures a job's process, which is forked for that job and exits with it."""

import atexit
import faulthandler
import gc
import io
import logging
import multiprocessing
import os
import sys
import weakref
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from orchestrator.planning.jobs import Trial
from orchestrator.study.model import format_cell_label
from orchestrator.tasks.lazy_torch import configure_torch
from orchestrator.worker.process_tree import become_subreaper, set_parent_death_signal


def detach_job_process() -> None:
    """Start a process group, and make `multiprocessing` behave as it does in a main process."""
    os.setpgid(0, 0)  # a signal that the task sends to its group must not reach other jobs
    become_subreaper()
    set_parent_death_signal()
    multiprocessing.set_start_method(None, force=True)  # or the task's own call would raise
    process: Any = multiprocessing.current_process()
    process._identity = ()  # the prefix of each child's worker number; it counts the server's earlier jobs
    # multiprocessing has cleared the exit handlers. Those that tasks rely on are restored, but not the
    # server's own finalizers, whose resources the other jobs share.
    atexit.register(logging.shutdown)
    finalize: Any = weakref.finalize
    finalize._registry.clear()
    finalize._registered_with_atexit = False


def finalize_task_objects() -> None:
    """Run finalizers and flush open files, since `multiprocessing` exits without an interpreter shutdown."""
    for value in gc.get_objects():  # excludes the fork server's frozen objects
        if issubclass(type(value), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with suppress(OSError, ValueError):
                value.flush()
    gc.collect()


def redirect_output(path: Path) -> None:
    """Append all output to `path`, including that of native code and of child processes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        for stream in (sys.stdout, sys.stderr):
            assert isinstance(stream, io.TextIOWrapper)
            stream.reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")
            os.dup2(file.fileno(), stream.fileno())
    faulthandler.enable()


def export_wandb_names(run_name: str, trial: Trial) -> None:
    """Set the defaults of `wandb.init` in this process and its children, unless the user has set them."""
    os.environ.setdefault("WANDB_NAME", f"{run_name}: {trial.label}")
    os.environ.setdefault("WANDB_RUN_GROUP", f"{run_name}: {format_cell_label(trial.arm, trial.dataset)}")
    os.environ.setdefault("WANDB_JOB_TYPE", trial.phase)


def limit_torch_resources(thread_count: int, gpu_fraction: float) -> None:
    """The memory limit makes a job that exceeds `gpu_fraction` fail itself, not another job on its GPU."""

    def apply_limits(torch: ModuleType) -> None:
        torch.set_num_threads(thread_count)
        if gpu_fraction and torch.cuda.is_available():  # an exception in a late import would break torch
            torch.cuda.set_per_process_memory_fraction(min(gpu_fraction, 1.0))

    configure_torch("resource_limits", apply_limits)
