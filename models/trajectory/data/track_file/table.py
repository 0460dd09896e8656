"""A table of unparsed string cells, with the source location of each row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....common.errors import DataError

COMMENT_PATTERN = r"^\s*(#|%|//)"
SPREADSHEET_ERROR_PATTERN = r"^\s*#(N/A|[A-Z/0]+[!?])"
ROLES = ("frame", "agent", "x", "y")

CellValue = str | float | bool
MissingPosition = float | tuple[float, ...]  # either coordinate, or the pair (x, y)


@dataclass(frozen=True)
class ReadOptions:
    """Settings that cannot always be inferred from the file."""

    columns: tuple[tuple[str, str | int], ...] = ()  # (role, column name or 1-based number) pairs
    has_agent_column: bool = True
    detect_scene_columns: bool = True
    keep_rows: tuple[tuple[str | int, tuple[CellValue, ...]], ...] = ()  # (column, accepted values) pairs
    missing_ids: tuple[CellValue, ...] = ()
    missing_positions: tuple[MissingPosition, ...] = ()
    detect_placeholders: bool = False
    decimal: str | None = None
    ignore_case: bool | None = None
    encoding: str = "utf-8"
    # The column names of a fixed format, which allows no missing values and has no user options.
    fixed_columns: tuple[str, ...] = ()

    @property
    def roles(self) -> tuple[str, ...]:
        """The roles that need a column. With bounding boxes, x and y are the left and the top."""
        return tuple(role for role in ROLES if role != "agent" or self.has_agent_column)

    @property
    def has_filter(self) -> bool:
        return bool(self.keep_rows or self.missing_ids or self.missing_positions)


@dataclass(frozen=True)
class RowLocations:
    """The 1-based line number of each row in `path`, or its column number if the file is transposed."""

    path: Path
    numbers: np.ndarray
    axis: str = "line"
    row_paths: np.ndarray | None = None  # if the rows come from several files

    @classmethod
    def concatenate(cls, parts: list[RowLocations]) -> RowLocations:
        paths = np.array([part.path for part in parts], dtype=object)
        return replace(
            parts[0],
            numbers=np.concatenate([part.numbers for part in parts]),
            row_paths=paths.repeat([len(part.numbers) for part in parts]),
        )

    def format_location(self, row: int | np.integer) -> str:
        return f"{self.axis} {self.numbers[row]}"

    def make_error(self, row: int | np.integer, message: str) -> DataError:
        path = self.path if self.row_paths is None else self.row_paths[row]
        return DataError(f"{path}, {self.format_location(row)}: {message}")

    def select_rows(self, rows: np.ndarray) -> RowLocations:
        row_paths = None if self.row_paths is None else self.row_paths[rows]
        return RowLocations(self.path, self.numbers[rows], self.axis, row_paths)


@dataclass(frozen=True)
class Header:
    names: list[str]
    location: RowLocations  # row 0 is the header


@dataclass(frozen=True)
class Table:
    format: str
    locations: RowLocations
    column_count: int
    get_column: Callable[[int], pa.Array]  # lazy, since most columns of a wide table are never read
    header: Header | None
    skipped_line_count: int = 0  # above the table, other than comments and the header

    @property
    def row_count(self) -> int:
        return len(self.locations.numbers)

    @property
    def is_transposed(self) -> bool:
        return self.locations.axis == "column"


def match_comments(lines: pa.Array) -> np.ndarray:
    return match_regex(lines, COMMENT_PATTERN) & ~match_regex(lines, SPREADSHEET_ERROR_PATTERN)


def match_regex(strings: pa.Array, pattern: str) -> np.ndarray:
    return to_numpy_mask(pc.match_substring_regex(strings, pattern))


def to_numpy_mask(flags: pa.Array) -> np.ndarray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)
