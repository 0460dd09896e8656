"""Logs the version of one process's interpreter, and those of the libraries that the task imports."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from orchestrator.provenance.runtime.audit_events import Handlers, get_calling_frame
from orchestrator.provenance.runtime.input_log import LogWriter
from orchestrator.provenance.snapshot_import import PACKAGE_DIRECTORY, is_local

PYTHON = "Python"
PYTHON_VERSION = sys.version.split()[0]
# These compute the results even if the task imports them only through another library.
FRAMEWORKS = {"torch", "jax", "jaxlib", "tensorflow"}
LIBRARY_FILE = re.compile(r"(.*/(?:site|dist)-packages)/((\w+).*)")  # a directory, a file and its package
METADATA_DIRECTORY = re.compile(r"([^-]+)-([^-]+)(?:-py[^-]+)?\.(?:dist|egg)-info")


class VersionRecorder:
    def __init__(self, log: LogWriter, package_names: Iterable[str]) -> None:
        self._log, self._package_names = log, FRAMEWORKS.union(package_names)
        self.is_paused = False
        self._seen_packages = {"orchestrator"}
        self._distributions_by_directory: dict[str, dict[str, tuple[str, str]]] = {}
        # A launcher such as conda is a Python program too, so nothing is logged until a process trains.
        self._pending_files: list[str] | None = []

    @property
    def handlers(self) -> Handlers:
        return {"exec": self._handle_execution, "import": self._handle_import}

    def record_imported_modules(self) -> None:
        """For a process that runs the task, and has imported libraries before this recorder existed."""
        self._start_logging()
        for name in sorted(self._package_names):
            if file := getattr(sys.modules.get(name), "__dict__", {}).get("__file__"):
                self._handle_file(file)

    def _handle_execution(self, code: Any) -> None:
        self._handle_file(code.co_filename)

    def _handle_import(self, name: str, extension_file: str | None, *search_state: Any) -> None:
        if extension_file:
            self._handle_file(extension_file)

    def _handle_file(self, file: str) -> None:
        if not (match := LIBRARY_FILE.fullmatch(file)):
            if self._pending_files is not None and file.endswith(".py") and _is_task_code(file):
                self._start_logging()
        elif (package := match[3]) not in self._seen_packages and not self.is_paused:
            self._seen_packages.add(package)
            if package in FRAMEWORKS or package == "numpy":
                self._start_logging()
            if package in self._package_names or _is_imported_by_task():
                self._log_library(file)

    def _start_logging(self) -> None:
        if (files := self._pending_files) is not None:
            self._pending_files = None
            self._log.append("version", f"{PYTHON}={PYTHON_VERSION}", sys.executable)
            for file in files:
                self._log_library(file)

    def _log_library(self, file: str) -> None:
        if self._pending_files is not None:
            self._pending_files.append(file)
            return
        directory, relative_path, package = LIBRARY_FILE.fullmatch(file).groups()  # type: ignore[union-attr]
        if directory not in self._distributions_by_directory:
            self._distributions_by_directory[directory] = list_distributions(directory)
        distributions = self._distributions_by_directory[directory]
        name = _normalize_name(package)
        if name in distributions or (name := _find_owner(directory, relative_path, package, distributions)):
            self._log.append("version", f"{name}={distributions[name][0]}", directory)


def list_distributions(directory: str) -> dict[str, tuple[str, str]]:
    """Return each distribution's version and metadata directory. `importlib.metadata` is slower."""
    with suppress(OSError):
        matches = filter(None, map(METADATA_DIRECTORY.fullmatch, sorted(os.listdir(directory))))  # noqa: PTH208
        return {_normalize_name(match[1]): (match[2], match[0]) for match in matches}
    return {}


def _find_owner(
    directory: str, relative_path: str, package: str, distributions: dict[str, tuple[str, str]]
) -> str:
    """Return the distribution of a package that has another name, such as scikit-learn for sklearn."""
    entry = os.fsencode(f"\n{relative_path},")
    bigrams = list(map("".join, pairwise(package.lower())))
    for name in sorted(distributions, key=lambda name: -sum(map(name.count, bigrams))):  # similar names first
        with suppress(OSError):
            if entry in b"\n" + Path(directory, distributions[name][1], "RECORD").read_bytes():
                return name
    return ""


def _normalize_name(name: str) -> str:
    return name.replace("_", "-").replace(".", "-").lower()


def _is_task_code(file: str) -> bool:
    return not file.startswith(("<", f"{PACKAGE_DIRECTORY}/")) and is_local(file)


def _is_imported_by_task() -> bool:
    """Match an import by a module that the snapshot lacks, by a program's entry point, or by `python -m`."""
    frame = get_calling_frame()
    while frame and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib")):
        frame = frame.f_back
    return bool(frame) and (
        frame.f_globals.get("__name__") == "runpy" or _is_task_code(frame.f_code.co_filename)
    )
