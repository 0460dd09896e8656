"""JSON and Parquet input, and an in-process cache for data that many scenes share."""

import functools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ....common.cache import get_file_version
from .errors import wrap_read_errors

MAX_CACHE_ENTRIES = 8


def cache_by_file_version[T](parse: Callable[..., T]) -> Callable[..., T]:
    """Memoize `parse` in this process until a file among its `Path` arguments changes on disk."""
    parse_cached = functools.lru_cache(MAX_CACHE_ENTRIES)(lambda versions, *arguments: parse(*arguments))

    @functools.wraps(parse)
    def wrapper(*arguments: object) -> T:
        versions = [get_file_version(path) for path in arguments if isinstance(path, Path) and path.exists()]
        return parse_cached(tuple(versions), *arguments)

    return wrapper


def list_visible_entries(directory: Path) -> list[str]:
    """Return the sorted entry names, excluding hidden files such as those that macOS creates."""
    with wrap_read_errors(directory), os.scandir(directory) as entries:
        return sorted(entry.name for entry in entries if not entry.name.startswith("."))


def read_json(file: Path, object_hook: Callable[[dict[str, Any]], object] | None = None) -> Any:
    return json.loads(file.read_text(encoding="utf-8-sig"), object_hook=object_hook)


def read_parquet(file: Path, columns: Sequence[str]) -> pa.Table:
    with pq.ParquetFile(file) as parquet:
        _require_columns(columns, parquet)
        return parquet.read(columns, use_threads=False)


@cache_by_file_version
def read_index(file: Path, columns: tuple[str, ...], name_format: str) -> dict[str, dict[str, Any]]:
    """Read a table of scenes, sorted by its `scene` column and keyed by `name_format` applied to each row."""
    with wrap_read_errors(file):
        entries = read_parquet(file, ["scene", *columns]).sort_by("scene").to_pylist()
        index = {name_format.format_map(entry): entry for entry in entries}
        if not len(entries) == len(index) == len({entry["scene"] for entry in entries}):
            raise ValueError("expected unique scene IDs and names, got a duplicate.")
    return index


def read_scene_rows(
    file: Path, columns: Sequence[str], scene_ids: Sequence[int]
) -> Iterator[tuple[int, pa.Table]]:
    """Yield each of `scene_ids` that occurs, with its rows. Decode only the row groups that may match."""
    with pq.ParquetFile(file) as parquet:
        _require_columns(["scene", *columns], parquet)
    filters = [
        ("scene", ">=", min(scene_ids)),
        ("scene", "<=", max(scene_ids)),
        ("scene", "in", list(scene_ids)),
    ]
    table = pq.read_table(file, columns=["scene", *columns], filters=filters, use_threads=False)
    table = table.take(np.argsort(table["scene"].to_numpy(), kind="stable"))
    for scene_id, start, row_count in zip(
        *np.unique(table["scene"].to_numpy(), return_index=True, return_counts=True), strict=True
    ):
        yield int(scene_id), table.slice(start, row_count)


def _require_columns(columns: Sequence[str], parquet: pq.ParquetFile) -> None:
    if missing := [column for column in columns if column not in parquet.schema_arrow.names]:
        raise ValueError(f"missing required columns: {', '.join(missing)}.")
