"""Selection of rows by cell values, and detection of flag columns that require such a selection."""

import re
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa

from .cells import NUMERIC_REGEX, fold_string
from .column_names import normalise_name
from .columns import ColumnMapping, format_column, resolve_column
from .table import CellValue, ReadOptions, Table, match_regex

BOOLEANS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# By header name, the value that marks a row without a valid position. A number applies to binary columns.
FLAG_VALUES: dict[str, float | str] = {
    "(is)?(lost|ignored?|outside|outofview|invalid|missing|dontcare|crowd)(flag)?": 1.0,
    "(is)?(valid|tracked|detected|visible|present|consider|conf|confidence)(flag)?": 0.0,
    "(track|tracking)?(status|state)": "lost",
    "(object)?(type|class|label|category)": "dontcare",
}


class CategoricalColumn:
    """A column whose cells are compared by value: `1`, `1.0` and `True` are equal, and case is ignored."""

    def __init__(self, cells: pa.Array) -> None:
        encoded = cells.dictionary_encode(null_encoding="encode")
        self.strings = [string or "" for string in encoded.dictionary.to_pylist()]
        self._values = [_normalise_value(string) for string in self.strings]
        self._indices = encoded.indices.to_numpy()

    @property
    def is_binary(self) -> bool:
        return set(self._values) <= {0.0, 1.0, ""}

    def match_values(self, values: Iterable[CellValue]) -> np.ndarray:
        requested = set(map(_normalise_value, values))
        return np.array([value in requested for value in self._values], dtype=bool)[self._indices]


def iter_filter_masks(table: Table, options: ReadOptions) -> Iterator[tuple[int, str, np.ndarray]]:
    """Yield the column index, the drop reason and the mask of rejected rows for each `keep_rows` entry."""
    for column, values in options.keep_rows:
        index = resolve_column(table, f"data.keep_rows has the key {column!r}", column)
        reason = f"rows in which {format_column(table, index)} is not {' or '.join(map(str, values))}"
        yield index, reason, ~CategoricalColumn(table.get_column(index)).match_values(values)


def reject_flagged_rows(
    table: Table, mapping: ColumnMapping, is_used: np.ndarray, filtered_indices: Collection[int]
) -> None:
    """Raise `DataError` if a used row is flagged as invalid in a column that `keep_rows` does not cover."""
    for index, flag_value, meaning in _iter_flag_columns(table, mapping):
        if index in filtered_indices:
            continue
        column = CategoricalColumn(table.get_column(index))
        is_flagged = column.match_values([flag_value])
        if (is_flagged & is_used).any() and (column.is_binary or isinstance(flag_value, str)):
            row = (is_flagged & is_used).argmax()
            key = table.header.names[index] if table.header else index + 1
            other_values = [string for string in column.strings if _normalise_value(string) != flag_value]
            raise table.locations.make_error(
                row,
                f"{format_column(table, index)}{meaning} is {table.get_column(index)[row].as_py()}, which "
                f"marks a row without a valid position. To drop such rows, set data.keep_rows: "
                f"{{{key}: {other_values[:10]}}}. To use them, add that value to the list.",
            )


def _iter_flag_columns(table: Table, mapping: ColumnMapping) -> Iterator[tuple[int, float | str, str]]:
    """Yield the index of each possible flag column, its flag value and, without a header, its meaning."""
    if table.header:
        for index, name in enumerate(map(normalise_name, table.header.names)):
            for pattern, flag_value in FLAG_VALUES.items():
                if re.fullmatch(pattern, name):
                    yield index, flag_value, ""
        return
    layout = (table.column_count, mapping.index_by_role["frame"], mapping.index_by_role.get("agent"))
    match layout:
        case (9 | 10, 5, 0):
            yield 6, 1.0, " (Stanford Drone's 'lost')"
        case (9 | 10, 0, 1) if _has_mot_boxes(table):
            yield 6, 0.0, " (MOT's 'consider')"
        case (17 | 18, 0, 1):
            yield 2, "dontcare", " (KITTI's 'type')"


def _has_mot_boxes(table: Table) -> bool:
    """Return whether columns 5 and 6 are sizes, not velocities, and column 7 is ever 1."""
    is_negative = any(match_regex(table.get_column(index), "^[-−]").mean() > 0.1 for index in (4, 5))
    return not is_negative and bool(CategoricalColumn(table.get_column(6)).match_values([1]).any())


def _normalise_value(value: CellValue) -> float | str:
    string = fold_string(str(value))
    if NUMERIC_REGEX.fullmatch(string):
        try:
            number = float(string.replace(",", ".").replace("−", "-"))
        except ValueError:
            return string
        return number if abs(number) < 2**53 else string  # a long id must not be rounded
    return BOOLEANS.get(string, string)
