"""Selects the adapter for a task. This is the only branch on a task's type."""

from orchestrator.provenance.code_snapshot import TaskCode
from orchestrator.study.schema import Command
from orchestrator.tasks.adapter import TaskAdapter
from orchestrator.tasks.class_task.adapter import ClassAdapter
from orchestrator.tasks.class_task.loading import get_class_reference
from orchestrator.tasks.script_task.adapter import ScriptAdapter


def get_adapter(task: str | Command) -> TaskAdapter:
    return ClassAdapter(task) if isinstance(task, str) else ScriptAdapter(task)


def get_snapshot_adapter(code: TaskCode) -> TaskAdapter:
    return get_adapter(code.command or f"{code.module}:{code.qualname}")


def convert_task_object(task: object) -> object:
    """Convert a `task` passed through the Python API to the value that a study file would have."""
    return get_class_reference(task) if isinstance(task, type) else task
