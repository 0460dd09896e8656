"""Detection of a table's column separator, and splitting of lines into cells."""

import csv
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import NUMERIC_REGEX
from .table import RowLocations, to_numpy_mask

# In priority order: a semicolon-separated line may contain decimal commas, and any line may contain spaces.
SEPARATOR_NAMES = {"\t": "tabs", ";": "semicolons", "|": "pipes", ",": "commas", " ": "spaces"}
ROW_BATCH_SIZE = 2**12


def split_line(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = " ".join(line.split())
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a cell exceeds `csv.field_size_limit`, so `separator` is wrong
        return [line]
    return [cell.strip() for cell in cells]


def count_numeric_cells(cells: list[str]) -> int:
    return sum(bool(NUMERIC_REGEX.fullmatch(cell)) for cell in cells)


def detect_separator(
    sample_lines: list[str], candidates: list[str], min_length: int
) -> tuple[str, list[list[str]]]:
    """Return the candidate that gives the most numeric rows of equal length, and those rows, if any."""

    def split_modal_rows(separator: str) -> list[list[str]]:
        rows = [split_line(line, separator) for line in sample_lines]
        rows = [cells for cells in rows if len(cells) >= min_length and count_numeric_cells(cells) >= 2]
        length_counts = Counter(map(len, rows))
        modal_length = max(length_counts, key=length_counts.__getitem__, default=0)
        return [cells for cells in rows if len(cells) == modal_length]

    rows_by_separator = {}
    for separator in candidates:
        rows_by_separator[separator] = split_modal_rows(separator)
        if len(rows_by_separator[separator]) == len(sample_lines):
            break
    return max(rows_by_separator.items(), key=lambda item: len(item[1]))


def split_lines(lines: pa.Array, separator: str, locations: RowLocations) -> tuple[pa.Array, RowLocations]:
    """Return the list of cells of each row, and the location of each row's first line."""
    if separator == " ":
        lines = pc.utf8_trim_whitespace(lines)
    if not to_numpy_mask(pc.match_substring(lines, '"')).any():
        cells = pc.utf8_split_whitespace(lines) if separator == " " else pc.split_pattern(lines, separator)
        return cells, locations

    if separator == " ":
        lines = pc.replace_substring(lines, "\t", " ")
    else:
        lines = pc.replace_substring_regex(lines, f'" +([{separator}]|$)', r'"\1')
    start_lines = [0]
    rows = _iter_quoted_rows(lines, separator, locations, start_lines)
    batches = iter(lambda: list(islice(rows, ROW_BATCH_SIZE)), [])
    cells = pa.concat_arrays([pa.array(batch, pa.list_(lines.type)) for batch in batches])
    return cells, locations.select_rows(np.array(start_lines[:-1]))


def _iter_lines(lines: pa.Array) -> Iterator[str]:
    for start in range(0, len(lines), ROW_BATCH_SIZE):
        yield from lines[start : start + ROW_BATCH_SIZE].to_pylist()


def _iter_quoted_rows(
    lines: pa.Array, separator: str, locations: RowLocations, start_lines: list[int]
) -> Iterator[list[str]]:
    """Yield each row, and append the next row's line index to `start_lines`: a quoted cell may span lines."""
    reader = csv.reader(_iter_lines(lines), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            start_lines.append(reader.line_num)
            yield cells
    except csv.Error as error:
        raise locations.make_error(
            start_lines[-1], f"expected a closing quote at the end of the quoted cell ({error})."
        ) from None
