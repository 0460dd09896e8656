"""Python imports this at start-up in every process that a trial starts: its directory is on PYTHONPATH.

The script bootstrap executes it in an interpreter that ignores PYTHONPATH. Only `os` and `sys` are imported
at module level, since a module on PYTHONPATH may shadow any other.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STARTUP_DIRECTORY = os.path.dirname(__file__)  # noqa: PTH120
MIN_PYTHON_VERSION = (3, 8)


def _load_module(name: str) -> "Any":
    """Load a module of the parent directory without its package, which requires Python 3.10."""
    from importlib.util import module_from_spec, spec_from_file_location
    from pathlib import Path

    spec = spec_from_file_location("_orchestrator_" + name, Path(STARTUP_DIRECTORY).with_name(name + ".py"))
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _configure_interpreter() -> None:
    search_path, preloaded_names = list(sys.path), set(sys.modules)
    python_path = list(map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    sys.path.sort(key=python_path.__contains__)  # the standard library first
    snapshot_import, main_file = _load_module("snapshot_import"), _load_module("main_file")
    snapshot_import.configure_interpreter()
    sys.path[:] = search_path
    main_file.startup_module_names.update(set(sys.modules) - preloaded_names)
    main_file.prepare_main_module(snapshot_import.find_main_source)


def _run_shadowed_sitecustomize() -> None:
    """The environment may have a module of the same name, later on sys.path."""
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != STARTUP_DIRECTORY])
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


def _exit_after_failure() -> None:
    """`site` would print one line and continue, and the script would run without the snapshot."""
    sys.__excepthook__(*sys.exc_info())
    print("orchestrator: cannot set up this Python process for the job.", file=sys.stderr, flush=True)
    os._exit(1)


if sys.version_info[:2] < MIN_PYTHON_VERSION:
    print("orchestrator: the code snapshot requires Python 3.8; modules are read from disk.", file=sys.stderr)
else:
    try:
        _configure_interpreter()
    except BaseException:
        _exit_after_failure()
if __name__ == "sitecustomize":
    _run_shadowed_sitecustomize()
