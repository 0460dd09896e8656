"""Reads a training run's example_scores.csv, and sums its scores over each group of examples."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from orchestrator.base.example_scores import GROUP_COLUMN, WEIGHT_COLUMN, format_weight_column
from orchestrator.base.formatting import nearest_hint

ARROW_LOCATION = re.compile(r"(?:In CSV column #(\d+): |CSV parse error: )Row #(\d+): (.*)", re.DOTALL)


class MalformedFileError(Exception):
    def __init__(self, line_number: int, cause: str) -> None:
        super().__init__(f"{line_number}: {cause}")


@dataclass(frozen=True)
class Grouping:
    labels: pa.Array | None  # sorted; None if each example is a group, and is identified by its index
    sizes: np.ndarray

    def has_same_examples(self, other: Grouping) -> bool:
        return self.labels == other.labels and np.array_equal(self.sizes, other.sizes)


@dataclass(frozen=True)
class GroupSums:
    totals: np.ndarray  # of the weighted scores
    weights: np.ndarray
    example_count: int


def read_example_scores(path: Path, metrics: Collection[str]) -> tuple[Grouping, dict[str, GroupSums]]:
    """`metrics` has the names that a column of scores may have."""
    table = _read_table(path, metrics)
    labels, indices = None, np.arange(len(table))
    if GROUP_COLUMN in table.column_names:
        groups = pc.utf8_trim_whitespace(table[GROUP_COLUMN])
        _validate_rows(path, pc.not_equal(groups, "").to_numpy(), f"{GROUP_COLUMN} is empty")
        labels = pc.unique(groups).sort()
        indices = pc.index_in(groups, labels).to_numpy()
    sums = {}
    for metric in (name for name in table.column_names if name in metrics):
        scores = table[metric].to_numpy()
        weights = (is_included := ~np.isnan(scores)).astype(float)
        for name in (format_weight_column(metric), WEIGHT_COLUMN):
            if name in table.column_names:
                weights = np.where(is_included, table[name].to_numpy(), 0)
                _validate_rows(path, np.isfinite(weights) & (weights >= 0), f"{name} must be finite and >= 0")
                break
        totals = np.bincount(indices, np.where(weights > 0, scores, 0) * weights)
        sums[metric] = GroupSums(totals, np.bincount(indices, weights), int(np.count_nonzero(weights)))
    return Grouping(labels, np.bincount(indices)), sums


def _read_table(path: Path, metrics: Collection[str]) -> pa.Table:
    line_number, header = next(_iter_rows(path), (1, []))
    names = [name if name in metrics else name.strip() for name in header]
    known_names = [*metrics, GROUP_COLUMN, WEIGHT_COLUMN, *map(format_weight_column, metrics)]
    for name, count in Counter(names).items():
        if count > 1:
            raise MalformedFileError(line_number, f"the column '{name}' is repeated")
        if name not in known_names and (separator := re.search("[;\t]", name)):
            raise MalformedFileError(
                line_number, f"expected commas between the columns, got {separator[0]!r}"
            )
        if name not in known_names:  # ignoring a misspelled group column would narrow the interval
            hint = nearest_hint(name, known_names).removesuffix(".")
            raise MalformedFileError(line_number, f"the column '{name}' is not a test metric. {hint}")
    if not any(name in metrics for name in names):
        raise MalformedFileError(line_number, "expected a header that names a test metric")
    types = {
        raw_name: pa.string() if name == GROUP_COLUMN else pa.float64()
        for raw_name, name in zip(header, names, strict=True)
    }
    try:
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(use_threads=False),  # with threads, an error lacks its row number
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=types),
        )
    except pa.ArrowInvalid as error:
        if not (match := ARROW_LOCATION.search(str(error))):
            raise MalformedFileError(line_number, str(error)) from None
        column, row, cause = match.groups()
        prefix = f"column '{names[int(column)]}': " if column else ""
        raise MalformedFileError(_find_line(path, int(row) - 1), prefix + cause) from None
    if not len(table):
        raise MalformedFileError(line_number, "expected a row for each example after the header")
    return table.rename_columns(names)


def _iter_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with its line number."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        reader = csv.reader(file)
        try:
            yield from ((reader.line_num, row) for row in reader if row)
        except csv.Error as error:
            raise MalformedFileError(reader.line_num, str(error)) from None


def _find_line(path: Path, row_index: int) -> int:
    """The header has the index 0."""
    return max(line_number for line_number, _ in islice(_iter_rows(path), row_index + 1))


def _validate_rows(path: Path, is_valid: np.ndarray, cause: str) -> None:
    if not is_valid.all():
        raise MalformedFileError(_find_line(path, int(is_valid.argmin()) + 1), cause)
