"""Collects the data paths that a run fingerprints."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from orchestrator.provenance.data_fingerprint import DataPaths
from orchestrator.study.loader import LoadedStudy

MAX_PATH_LENGTH = 4096


def collect_data_paths(
    loaded_study: LoadedStudy, declared_paths: Iterable[str], config_strings: Iterable[str]
) -> DataPaths:
    """Collect the data paths. Any of `config_strings` may be a path, unless the study sets `watch`."""
    guessed_paths = (
        []
        if loaded_study.study.watch
        else sorted({path for value in config_strings if (path := _parse_path(value))})
    )
    excluded = [
        to_portable_path(directory / expand_user(pattern))
        for pattern in loaded_study.study.watch_exclude
        for directory in (Path(), loaded_study.directory)
    ]
    declared = sorted({*_iter_watched_paths(loaded_study), *declared_paths})
    return DataPaths(declared, guessed_paths, loaded_study.file, excluded)


def expand_user(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser rejects an unknown user)


def to_portable_path(path: str | os.PathLike[str]) -> str:
    """Make `path` relative if it is under the working directory, so that a project and its runs can move."""
    # These take a tenth of pathlib's time, and `resolve` would follow symlinks.
    absolute_path = os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111
    prefix = os.getcwd().rstrip("/") + "/"  # noqa: PTH109
    return "." if f"{absolute_path}/" == prefix else absolute_path.removeprefix(prefix)


def _iter_watched_paths(loaded_study: LoadedStudy) -> Iterator[str]:
    for entry in loaded_study.study.watch:
        path = expand_user(entry)
        existing_path = next(
            (candidate for candidate in (path, loaded_study.directory / path) if candidate.exists()), None
        )
        if existing_path is None:
            raise loaded_study.root.entries["watch"].build_error(
                ("watch",), f"no such file or directory: {entry}."
            )
        yield to_portable_path(existing_path)


def _parse_path(value: str) -> str | None:
    # A lone "/" or "." is more often a separator or an output directory than a data path.
    if not value.strip("/.~ ") or "\0" in value or len(value) > MAX_PATH_LENGTH:
        return None
    return to_portable_path(value)
