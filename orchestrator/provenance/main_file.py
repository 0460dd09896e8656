"""Runs an interpreter's main file from the code snapshot, with the state that `python FILE` gives it.

`startup/sitecustomize.py` loads this file by path, in the script's interpreter, so it imports only the
standard library.
"""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType

startup_module_names: set[str] = set()  # the modules that a direct run would not have imported yet


def prepare_main_module(find_source: Callable[[str], str | None]) -> None:
    """Call this during start-up, before Python adds the main module's directory to sys.path."""
    _unload_shadowed_modules()
    if find_source(sys.argv[0]) is not None:
        sys.path_hooks.insert(0, _MainFileImporter)


def run_main_module() -> None:
    """Run `sys.argv`, which begins with FILE or with `-m MODULE`, as the interpreter would."""
    _unload_shadowed_modules()
    sys.path[:0] = _get_main_directories()
    namespace = vars(sys.modules["__main__"])
    try:
        if sys.argv[0] == "-m":
            runpy._run_module_as_main(sys.argv.pop(1))  # type: ignore[attr-defined]
        else:
            loader = SourceFileLoader("__main__", os.path.join(Path.cwd(), sys.argv[0]))  # noqa: PTH118
            namespace.update(__file__=loader.path, __loader__=loader, __spec__=None, __package__=None)
            # Unlike the loader's own, this code is never read from or written to __pycache__.
            exec(loader.source_to_code(loader.get_source("__main__") or "", loader.path), namespace)
    except Exception as error:
        with suppress(Exception):
            sys.stdout.flush()
        traceback = error.__traceback__ and error.__traceback__.tb_next  # without this function's frame
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        raise SystemExit(1) from None


class _MainFileImporter:
    """CPython asks sys.path_hooks for an importer of the main file, and runs that importer's `__main__`."""

    def __init__(self, path: str) -> None:
        if os.path.realpath(path) != os.path.realpath(sys.argv[0]):
            raise ImportError
        sys.path_hooks.remove(_MainFileImporter)
        self._path = path

    def find_spec(self, name: str, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "__main__" else None  # type: ignore[arg-type]

    def get_code(self, name: str) -> CodeType:
        return compile("__loader__.run_file()", "<main file>", "exec", dont_inherit=True)

    def run_file(self) -> None:
        sys.path.remove(self._path)
        del sys.path_importer_cache[self._path]
        run_main_module()


def _get_main_directories() -> list[str]:
    """Return the entries that Python prepends to sys.path for `sys.argv`."""
    if getattr(sys.flags, "safe_path", sys.flags.isolated):
        return []
    is_file = sys.argv[0] not in ("", "-", "-c", "-m")
    return [str(Path(sys.argv[0]).resolve().parent if is_file else Path.cwd())]


def _unload_shadowed_modules() -> None:
    """Let the script import its own module where start-up has imported another one of the same name."""
    directories = _get_main_directories()
    shadowed_names = {name for name in startup_module_names if _is_shadowed(name, directories)}
    for name in [name for name in startup_module_names if name.partition(".")[0] in shadowed_names]:
        startup_module_names.remove(name)
        del sys.modules[name]


def _is_shadowed(name: str, main_directories: list[str]) -> bool:
    loaded_spec = getattr(sys.modules.get(name), "__spec__", None)
    if "." in name or loaded_spec is None or not loaded_spec.has_location:
        return False  # built-in and frozen modules take precedence over sys.path
    search_path = main_directories + sys.path
    if name == "orchestrator":
        # Only an unrelated module beside the script replaces the job's package, never another version of it.
        search_path = [item for item in main_directories if not Path(item, name, "lightning.py").exists()]
    spec = PathFinder.find_spec(name, search_path)
    return spec is not None and spec.origin not in (None, loaded_spec.origin)
