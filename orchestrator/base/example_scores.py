"""Writes the CSV file that has a row for each test example, with its scores, its group and its weights."""

import csv
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from orchestrator.base.metrics import convert_metrics

FILE_NAME = "example_scores.csv"
PATH_VARIABLE = "ORCHESTRATOR_EXAMPLE_SCORES"  # set only while the test split is evaluated
GROUP_COLUMN = "example_group"
WEIGHT_COLUMN = "example_weight"
SOURCE_NAME = "orchestrator.log_examples"
ROW_BATCH_SIZE = 4096


def format_weight_column(metric: str) -> str:
    return f"{WEIGHT_COLUMN}:{metric}"


@contextmanager
def export_example_path(directory: Path) -> Iterator[None]:
    """Make `log_examples` write to `directory`."""
    os.environ[PATH_VARIABLE] = str(directory.absolute() / FILE_NAME)
    try:
        yield
    finally:
        os.environ.pop(PATH_VARIABLE, None)


def build_columns(scores: Mapping[str, Any], groups: Any, weights: Any) -> dict[str, Any]:
    """Validate in constant time, so that a call during validation reveals an error early and cheaply."""
    if not isinstance(scores, Mapping) or not scores:
        raise TypeError(f"{SOURCE_NAME}: scores must be a non-empty mapping of metric names to sequences.")
    columns = ({} if groups is None else {GROUP_COLUMN: groups}) | dict(scores)
    if isinstance(weights, Mapping):
        if unknown_names := [name for name in weights if name not in scores]:
            raise ValueError(f"{SOURCE_NAME}: weights has the keys {unknown_names}, which scores lacks.")
        columns |= {format_weight_column(name): values for name, values in weights.items()}
    elif weights is not None:
        columns[WEIGHT_COLUMN] = weights
    for name, values in columns.items():
        is_sequence = hasattr(values, "__len__") and hasattr(values, "__getitem__")
        if not is_sequence or isinstance(values, str | Mapping) or getattr(values, "ndim", 1) != 1:
            shape_suffix = f" of shape {tuple(values.shape)}" if hasattr(values, "shape") else ""
            raise TypeError(
                f"{SOURCE_NAME}: '{name}' must be a one-dimensional sequence with a value for each example, "
                f"got {type(values).__name__}{shape_suffix}."
            )
        _format_values(name, values[:1])  # raises TypeError unless a score is a number
    lengths = {name: len(values) for name, values in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"{SOURCE_NAME}: expected sequences of equal length, got the lengths {lengths}.")
    return columns


def write_columns(path: Path, columns: Mapping[str, Any]) -> None:
    """Replace `path` atomically."""
    temporary_path = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with temporary_path.open("x", encoding="utf-8", errors="backslashreplace", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(columns)
            for start in range(0, len(next(iter(columns.values()))), ROW_BATCH_SIZE):
                batch = (
                    _format_values(name, values[start : start + ROW_BATCH_SIZE])
                    for name, values in columns.items()
                )
                writer.writerows(zip(*batch, strict=True))
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _format_values(name: str, values: Any) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if name == GROUP_COLUMN:
        return [value.item() if hasattr(value, "item") else value for value in values]
    numbers = (
        value if type(value) in (float, int, bool) else convert_metrics({name: value}, SOURCE_NAME)[name]
        for value in values
    )
    # Nine digits represent a float32 exactly.
    return ["" if number is None or number != number else f"{number:.9g}" for number in numbers]
