"""Runs a Python script from the run's snapshot: launcher.py SNAPSHOT (FILE | -m MODULE) ARGUMENT...

The script's own interpreter runs this file, so it imports the standard library alone.
`startup/sitecustomize.py` also loads it, in every Python process that a trial starts.
"""

from __future__ import annotations

import hashlib
import io
import json
import multiprocessing
import os
import runpy
import socket
import sys
import sysconfig
import tokenize
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from tempfile import gettempdir
from types import ModuleType
from typing import Any

IN_STEP_VARIABLE = "ORCHESTRATOR_IN_STEP"
MET_VARIABLE = "ORCHESTRATOR_MET"  # the folder of the modules that the snapshot did not foresee
KEEP_VARIABLE = "ORCHESTRATOR_KEEP"  # whether to add to it
SNAPSHOT_VARIABLE = "ORCHESTRATOR_SNAPSHOT"  # the snapshot's file, for child processes
START_DIRECTORY_VARIABLE = "ORCHESTRATOR_START_DIRECTORY"  # the base of the paths under MET_VARIABLE
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
MIN_PYTHON_VERSION = (3, 10)  # for `import orchestrator`
STARTUP_DIRECTORY = Path(__file__).resolve().with_name("startup")


def is_local(path: str) -> bool:
    installed = {"site-packages", "dist-packages"} & set(Path(path).parts)
    return not installed and STANDARD_LIBRARY not in (Path(path), *Path(path).parents)


def _as_first_met(path: Path, home: Path) -> str | None:
    """A module that shows only at run time, as through Hydra, is kept as it was first imported."""
    if MET_VARIABLE not in os.environ:
        return None
    # Code that a library generates, in a temporary or a hidden folder, is not the user's.
    is_generated = Path(gettempdir()) in path.parents and home.parent not in path.parents
    hidden = any(part.startswith(".") and part != ".." for part in Path(os.path.relpath(path, home)).parts)
    if is_generated or hidden or PACKAGE_DIRECTORY in path.parents:
        return None
    name = os.path.relpath(path, home)
    kept = Path(os.environ[MET_VARIABLE], f"{hashlib.sha256(os.fsencode(name)).hexdigest()[:24]}.json")
    if not kept.exists() and KEEP_VARIABLE in os.environ:
        draft = kept.with_suffix(f".{os.urandom(8).hex()}")
        draft.write_text(json.dumps({"path": name, "source": decode_source(path.read_bytes())}))
        with suppress(FileExistsError):
            os.link(draft, kept)
        draft.unlink()
    return json.loads(kept.read_bytes())["source"] if kept.exists() else None


def default_to_fork() -> Callable[[], None]:
    """On Linux, make multiprocessing fork unless a task selects a start method. Return the undo function.

    Python's default, forkserver, makes each DataLoader or Pool worker import the task again, which takes
    seconds and loses the globals that were set at run time. The public `set_start_method` is not used, since
    a task's own call to it would then raise.
    """
    context: Any = multiprocessing.context._default_context
    previous = context._default_context
    # A new instance, so that the cached default can be told from an explicit set_start_method("fork").
    default = multiprocessing.context.ForkContext() if sys.platform == "linux" else copy(previous)
    context._default_context = default

    def restore_default() -> None:
        context._default_context = previous
        if context._actual_context is default:
            context._actual_context = None

    return restore_default


def build_python_path() -> str:
    """Return PYTHONPATH with STARTUP_DIRECTORY as its first entry."""
    entries = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    return os.pathsep.join(dict.fromkeys([str(STARTUP_DIRECTORY), *entries]))


def export_snapshot(snapshot: Path) -> None:
    """Make every Python process that this one starts import from `snapshot`."""
    os.environ["PYTHONPATH"] = build_python_path()
    os.environ[SNAPSHOT_VARIABLE] = str(snapshot.absolute())
    os.environ[START_DIRECTORY_VARIABLE] = str(Path.cwd())


def configure_interpreter() -> None:
    """Default to fork, make `orchestrator` importable, and import from the exported snapshot, if any."""
    default_to_fork()
    modules = {}
    if SNAPSHOT_VARIABLE in os.environ:
        modules = json.loads(Path(os.environ[SNAPSHOT_VARIABLE]).read_bytes())["modules"]
        sources = {Path(module["path"]).resolve(): module["source"] for module in modules.values()}
        _patch_source_loading(sources, Path(os.environ[START_DIRECTORY_VARIABLE]))
    if sys.version_info[:2] >= MIN_PYTHON_VERSION:
        package_file = PACKAGE_DIRECTORY / "__init__.py"
        modules["orchestrator"] = {"path": str(package_file), "locations": [str(PACKAGE_DIRECTORY)]}
    sys.meta_path.append(_FallbackFinder(modules))


class _FallbackFinder:
    """Finds the modules that sys.path lacks, as on a node that does not have the task's files."""

    def __init__(self, modules: dict[str, Any]) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if module := self._modules.get(name):
            return spec_from_file_location(
                name, module["path"], submodule_search_locations=module["locations"]
            )
        return None


def _patch_source_loading(sources: dict[Path, str], home: Path) -> None:
    get_code_from_disk, open_code_from_disk = SourceFileLoader.get_code, io.open_code

    def get_code(loader: SourceFileLoader, name: str) -> Any:
        if is_local(loader.path):
            path = Path(loader.path).resolve()
            source = sources[path] if path in sources else _as_first_met(path, home)
            if source is not None:
                return compile(source, loader.path, "exec", dont_inherit=True)
        return get_code_from_disk(loader, name)

    def open_code(path: str) -> Any:
        """`runpy.run_path` calls this, when multiprocessing loads the main script in a spawned process."""
        if (source := sources.get(Path(path).resolve())) is None:
            return open_code_from_disk(path)
        encoding, _ = tokenize.detect_encoding(io.BytesIO(source.encode()).readline)
        return io.BytesIO(source.encode(encoding))

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    io.open_code = open_code


def _wait_after_each_line(stream: Any, address: str) -> None:
    """The study answers once it has read the line, so it can stop the script at that very line."""
    write = stream.write

    def write_and_wait(text: str) -> int:
        count = write(text)
        if "\n" in text:
            stream.flush()
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(address)
                connection.sendall(b"{}\n")
                connection.recv(1)
        return count

    stream.write = write_and_wait


def _print_error(kind: Any, error: BaseException, trace: Any) -> None:
    """Without this file's own frame."""
    own = trace and trace.tb_next
    sys.__excepthook__(kind, error.with_traceback(own), own)


if __name__ == "__main__":
    sys.excepthook = _print_error
    export_snapshot(Path(sys.argv[1]))
    configure_interpreter()
    del sys.argv[:2]
    for stream in (sys.stdout, sys.stderr) if os.environ.pop(IN_STEP_VARIABLE, "") else ():
        _wait_after_each_line(stream, os.environ["ORCHESTRATOR_LOG"])
    if sys.argv[0] == "-m":
        sys.path[0] = str(Path.cwd())
        runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
    else:
        file = Path(sys.argv[0]).absolute()
        sys.path[0] = str(file.resolve().parent)
        script = sys.modules["__main__"] = ModuleType("__main__")
        script.__file__ = str(file)
        exec(SourceFileLoader("__main__", str(file)).get_code("__main__") or "", vars(script))
