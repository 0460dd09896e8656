"""Distinguishes the script's processes from launchers and unrelated subprocesses."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.tasks.script_task.runtime import channel


def get_description() -> dict[str, Any]:
    """Return the result of `expansion.describe_arguments`."""
    return channel.read_settings()["arguments"]


def find_sequence(arguments: Sequence[str], sequence: list[str]) -> int | None:
    """Return the index of the last occurrence of `sequence` in `arguments`."""
    indices = range(len(arguments) - len(sequence), -1, -1)
    return next((index for index in indices if arguments[index : index + len(sequence)] == sequence), None)


def is_script_process() -> bool:
    description = get_description()
    script, suffix = description["script"], description["suffix"]
    # A script may edit sys.argv, and multiprocessing restores sys.argv but not sys.orig_argv.
    has_suffix = any(find_sequence(argv, suffix) is not None for argv in (sys.argv, sys.orig_argv))
    if not has_suffix or script in sys.argv[1:]:
        return False
    program = Path(sys.argv[0])
    module_path = f"/{script.replace('.', '/')}"
    return (
        program.name == Path(script).name
        or f"/{program}".endswith((f"{module_path}.py", f"{module_path}/__main__.py"))
        or any(option["key"] and option["arguments"] for option in description["options"])
        or (bool(suffix) and not script.endswith(".py"))
    )


def is_called_by_library() -> bool:
    """Return whether an installed package called the function that calls this one."""
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(sys._getframe(2).f_code.co_filename).parts)
