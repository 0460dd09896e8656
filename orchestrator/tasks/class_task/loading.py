"""Imports the class that `task` names: from its files in the command, from the snapshot in a job."""

import importlib
import inspect
import multiprocessing
import sys
import traceback
from annotationlib import Format
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, reduce
from importlib.metadata import entry_points
from importlib.util import decode_source, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from orchestrator.base.errors import InputError
from orchestrator.base.formatting import nearest_hint
from orchestrator.provenance.code_snapshot import SourceTextLoader, read_snapshot
from orchestrator.provenance.import_graph import get_spec_path
from orchestrator.provenance.snapshot_import import (
    PACKAGE_DIRECTORY,
    default_to_fork,
    export_snapshot,
    is_local,
)
from orchestrator.study.loader import LoadedStudy
from orchestrator.tasks.rng_state import IMPORT_SEED, RngState

REQUIRED_METHODS = ("train_epoch", "evaluate", "state_dict", "load_state_dict")
_active_imports: list[str] = []


class _InvalidTaskError(Exception):
    pass


@dataclass(frozen=True)
class ImportedTask:
    cls: Any
    module: str
    qualname: str


def get_class_reference(cls: type) -> str:
    """Return the value of `task` that names `cls` in a study file."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if file is None or "<locals>" in cls.__qualname__:
        raise InputError(
            f"task: workers cannot import {cls.__qualname__}. Define it at the top level of a file."
        )
    return f"{Path(file).resolve() if cls.__module__ == '__main__' else cls.__module__}:{cls.__qualname__}"


@cache
def import_snapshot_class(code_file: Path) -> Any:
    """Import the task from its snapshot, and configure this process's children to do the same."""
    code = read_snapshot(code_file)
    export_snapshot(code_file)
    default_to_fork()
    sys.argv = [code.module]  # a task that calls `parse_args()` gets its defaults
    RngState("cpu").seed(IMPORT_SEED)
    return code.import_class()


@contextmanager
def import_task(loaded: LoadedStudy, *, keep_modules: bool = False) -> Iterator[ImportedTask]:
    """Import the task as a job would, and restore this process's state on exit.

    With `keep_modules`, the task's modules and directory stay importable, for later use of the task.
    """
    if _active_imports:
        raise InputError(
            "The task's file starts a study when it is imported. Put that under `if __name__ == '__main__':`."
        )
    saved_path, saved_modules, saved_argv = list(sys.path), dict(sys.modules), sys.argv
    saved_bytecode_flag = sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # cached bytecode can hide an edit made within the same second
    sys.argv = sys.argv[:1]
    importlib.invalidate_caches()
    reference = str(loaded.study.task)
    _active_imports.append(reference)
    saved_start_method = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method(None, force=True)  # or a call at the task's module level would raise
    restore_default_start_method = default_to_fork()
    try:
        with (rng_state := RngState("cpu")).preserve():
            rng_state.seed(IMPORT_SEED)
            try:
                task = _import_reference(reference, loaded.directory)
            except _InvalidTaskError as error:
                raise loaded.root.entries["task"].build_error(("task",), str(error)) from None
            yield task
    finally:
        restore_default_start_method()
        multiprocessing.set_start_method(saved_start_method, force=True)
        _active_imports.clear()
        sys.dont_write_bytecode, sys.argv = saved_bytecode_flag, saved_argv
        added_directories = [directory for directory in sys.path if directory not in saved_path]
        if not keep_modules:
            _unload_modules([*added_directories, str(Path.cwd())], saved_modules)
        sys.path[:] = [*dict.fromkeys(added_directories if keep_modules else []), *saved_path]


def _unload_modules(directories: list[str], saved_modules: dict[str, ModuleType]) -> None:
    """Remove the new modules under `directories`, so that the next import reads their current source."""
    added = {name: module for name, module in sys.modules.items() if name not in saved_modules}
    local_packages = {
        name for name, module in added.items() if "." not in name and _is_under(module, directories)
    }
    for name in added:
        if name.partition(".")[0] in local_packages:
            del sys.modules[name]
    sys.modules.update(saved_modules)  # the task's file may have shadowed one of them


def _is_under(module: ModuleType, directories: list[str]) -> bool:
    spec = getattr(module, "__dict__", {}).get("__spec__")
    path = spec and get_spec_path(spec)
    if not path or not Path(path).is_absolute() or not is_local(path):
        return False
    return any(Path(path).resolve().is_relative_to(Path(directory).resolve()) for directory in directories)


def _import_reference(reference: str, study_directory: Path) -> ImportedTask:
    if ":" in reference:
        sys.path[:0] = [str(study_directory.resolve()), str(Path.cwd())]
        return _import_class(reference, study_directory)
    builtin_tasks = {entry.name: entry.value for entry in entry_points(group="orchestrator.tasks")}
    if reference not in builtin_tasks:
        hint = (
            f"Name its class too, as in {reference}:MyTask."
            if "." in reference
            else f"{nearest_hint(reference, builtin_tasks)} A custom one is file.py:Class or module:Class."
        )
        raise _InvalidTaskError(f"there is no built-in task '{reference}'. {hint}")
    return _import_class(builtin_tasks[reference], study_directory)


def _import_class(reference: str, study_directory: Path) -> ImportedTask:
    source, _, qualname = (part.strip() for part in reference.rpartition(":"))
    try:
        is_file = source.endswith(".py")
        module = _import_file(study_directory / source) if is_file else importlib.import_module(source)
    except _InvalidTaskError, InputError:
        raise
    except (Exception, SystemExit) as error:
        raise _InvalidTaskError(f"cannot import {source}: {summarize_exception(error)}") from None
    try:
        cls = reduce(getattr, qualname.split("."), module)
    except AttributeError:
        class_names = [name for name, value in vars(module).items() if inspect.isclass(value)]
        hint = nearest_hint(qualname, class_names)
        raise _InvalidTaskError(f"{source} has no class '{qualname}'. {hint}") from None
    if missing := [name for name in REQUIRED_METHODS if not callable(getattr(cls, name, None))]:
        raise _InvalidTaskError(
            f"{qualname} lacks {', '.join(missing)}. A task needs {', '.join(REQUIRED_METHODS)}."
        )
    try:
        _get_signature(cls).bind("config", "context")
    except TypeError:
        raise _InvalidTaskError(f"{qualname} must be callable as {qualname}(config, context).") from None
    return ImportedTask(cls, module.__name__, qualname)


def has_hook(cls: Any, name: str) -> bool:
    """An instance method, such as the `validate(self)` of much training code, is not a hook."""
    member = getattr(cls, name, None)
    return callable(member) and next(iter(_get_signature(member).parameters), None) != "self"


def _get_signature(function: Any) -> inspect.Signature:
    """Annotations may use names that are imported only under TYPE_CHECKING, so they are not evaluated."""
    return inspect.signature(function, annotation_format=Format.STRING)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        sibling_names = sorted(sibling.name for sibling in path.parent.glob("*.py"))
        hint = nearest_hint(path.name, sibling_names) if sibling_names else ""
        raise _InvalidTaskError(
            f"there is no file {path}; the path is relative to the study's directory. {hint}".strip()
        )
    path = path.resolve()
    name = path.stem.replace(".", "_")
    if name in sys.stdlib_module_names or name in ("orchestrator", "__main__", "__init__"):
        name = f"task_{name}"
    sys.path.insert(0, str(path.parent))
    loader = SourceTextLoader(str(path), decode_source(path.read_bytes()))
    spec = spec_from_file_location(name, path, loader=loader, submodule_search_locations=None)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    loader.exec_module(module)
    return module


def summarize_exception(error: BaseException) -> str:
    """Format `error` on one line, with the innermost source location in the user's code."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}"
    user_frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(("<", str(PACKAGE_DIRECTORY))) and is_local(frame.filename)
    ]
    location = f"{user_frames[-1].filename}:{user_frames[-1].lineno}: " if user_frames else ""
    return f"{location}{type(error).__name__}: {error}"
