"""The directories that a training run has listed and read completely. It would read a new entry too."""

# A data set may have a million files, for which pathlib is too slow.
# ruff: noqa: PTH118, PTH120, PTH122

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

from pydantic import BaseModel, Field

from orchestrator.provenance.data_paths import to_portable_path
from orchestrator.provenance.runtime.input_log import Entry


class Listings(BaseModel):
    patterns: set[tuple[str, str]] = Field(default_factory=set)  # a directory, and the suffix of its files
    subdirectories: dict[str, set[str]] = Field(default_factory=dict)  # by directory, as for image classes

    def covers(self, path: str) -> bool:
        return _get_pattern(path) in self.patterns

    def add_training_run(
        self, entries: list[Entry], is_input: Callable[[str], bool], is_output: Callable[[str], bool]
    ) -> None:
        if not (directories := {to_portable_path(path) for kind, _, path in entries if kind == "list"}):
            return
        paths_by_pattern = defaultdict(set)
        for path in filter(is_input, (to_portable_path(path) for kind, _, path in entries if kind == "read")):
            paths_by_pattern[_get_pattern(path)].add(path)
        read_directories = set()
        for (directory, suffix), paths in paths_by_pattern.items():
            if directory in directories and all(
                path in paths or is_output(path) for path in _list_files(directory, suffix)
            ):
                self.patterns.add((directory, suffix))
            while directory not in read_directories:
                read_directories.add(directory)
                directory = os.path.dirname(directory) or "."
        for directory in (directories & read_directories) - self.subdirectories.keys():
            if (children := _list_subdirectories(directory)) and children <= read_directories:
                self.subdirectories[directory] = children

    def iter_files(self) -> Iterator[str]:
        for pattern in sorted(self.patterns):
            yield from _list_files(*pattern)

    def find_new_directories(self, *, adopt: bool) -> list[str]:
        new_paths = []
        for directory, known_children in self.subdirectories.items():
            new_paths += sorted(new_children := _list_subdirectories(directory) - known_children)
            if adopt:
                known_children |= new_children
        return new_paths

    def merge(self, other: Listings) -> None:
        self.patterns |= other.patterns
        self.subdirectories = other.subdirectories | self.subdirectories


def _get_pattern(path: str) -> tuple[str, str]:
    return os.path.dirname(path) or ".", os.path.splitext(path)[1]


def _list_entries(directory: str, is_included: Callable[[os.DirEntry[str]], bool]) -> list[str]:
    with suppress(OSError), os.scandir(directory) as entries:
        names = [entry.name for entry in entries if entry.name[0] != "." and is_included(entry)]
        return [os.path.join(directory, name).removeprefix("./") for name in names]
    return []


def _list_files(directory: str, suffix: str) -> list[str]:
    return _list_entries(
        directory, lambda entry: os.path.splitext(entry.name)[1] == suffix and entry.is_file()
    )


def _list_subdirectories(directory: str) -> set[str]:
    return set(_list_entries(directory, lambda entry: entry.name != "__pycache__" and entry.is_dir()))
