"""The versions of the libraries that a run's training runs have imported, and the changes to them."""

import sys
from collections.abc import Iterable
from functools import cache
from os.path import realpath
from typing import NamedTuple

from orchestrator.provenance.runtime.input_log import Entry
from orchestrator.provenance.runtime.library_versions import PYTHON, list_distributions


class Library(NamedTuple):
    name: str
    version: str
    directory: str | None  # None if it is in the orchestrator's own environment, wherever that is now


def parse_libraries(entries: Iterable[Entry]) -> set[Library]:
    libraries = set()
    for kind, value, directory in entries:
        name, _, version = value.partition("=")
        if kind == "version" and name != PYTHON:
            is_own = realpath(directory) in map(realpath, sys.path)
            libraries.add(Library(name, version, None if is_own else directory))
    return libraries


def find_installed_libraries(libraries: Iterable[Library]) -> set[Library]:
    """Return the versions that are now installed in place of `libraries`, as far as this machine has them."""
    list_cached = cache(list_distributions)
    installed = set()
    for name, _, directory in libraries:
        directories = [directory] if directory else sys.path
        if found := next((found for item in directories if (found := list_cached(item).get(name))), None):
            installed.add(Library(name, found[0], directory))
    return installed


def diff_libraries(known: set[Library], current: set[Library]) -> list[str]:
    changes = set()
    for name, version, _ in current:
        versions = sorted({library.version for library in known if library.name == name})
        if versions and version not in versions:
            changes.add(f"library: {name} was {' or '.join(versions)}, now {version}")
    return sorted(changes)
