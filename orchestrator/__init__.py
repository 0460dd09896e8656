"""From one YAML study to the paper's table."""

from typing import TYPE_CHECKING, Any

from orchestrator.base.errors import InputError, RunError
from orchestrator.base.formatting import nearest_hint
from orchestrator.base.task_types import ConfigError, Context, Split, Task
from orchestrator.tasks.script_task.runtime.log_client import log, log_examples

if TYPE_CHECKING:
    from orchestrator.api import Results, run
    from orchestrator.commands.load_model import load

__all__ = [
    "ConfigError",
    "Context",
    "InputError",
    "Results",
    "RunError",
    "Split",
    "Task",
    "load",
    "log",
    "log_examples",
    "nearest_hint",
    "run",
]


def __getattr__(name: str) -> Any:
    # Imported lazily, so that a task or script that needs only the names above loads no third-party library.
    if name in ("Results", "run"):
        from orchestrator import api

        return getattr(api, name)
    if name == "load":
        from orchestrator.commands.load_model import load

        return load
    raise AttributeError(f"module 'orchestrator' has no attribute {name!r}")
