"""Validates the executor options, and creates the executor that they select."""

import os
from collections.abc import Callable
from pathlib import Path

from orchestrator.base.errors import InputError
from orchestrator.base.formatting import nearest_hint
from orchestrator.execution.executor import Executor, ExecutorOptions
from orchestrator.execution.local import LocalExecutor
from orchestrator.execution.ray.executor import RayExecutor

EXECUTOR_VARIABLE = "ORCHESTRATOR_EXECUTOR"
DEFAULT_EXECUTOR = "ray"
EXECUTORS: dict[str, Callable[[ExecutorOptions, Path], Executor]] = {
    "ray": RayExecutor,
    "local": LocalExecutor,
}


def create_executor(options: ExecutorOptions, run_directory: Path) -> Executor:
    if options.slots is not None and options.slots < 1:
        raise InputError(f"--slots must be at least 1, got {options.slots}.")
    source, name = "--executor", options.name
    if name is None and options.address is None:  # an explicit --address takes precedence over the variable
        source, name = EXECUTOR_VARIABLE, os.environ.get(EXECUTOR_VARIABLE) or None
    name = DEFAULT_EXECUTOR if name is None else name
    if name.lower() not in EXECUTORS:
        raise InputError(f"{source}: unknown executor '{name}'. {nearest_hint(name, EXECUTORS)}")
    return EXECUTORS[name.lower()](options, run_directory)
