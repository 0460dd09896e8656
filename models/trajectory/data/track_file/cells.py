"""Parsers that convert columns of strings to numbers, timestamps and ids."""

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .table import RowLocations, match_regex, to_numpy_mask

MISSING_VALUES = ["", "?", "-", "--", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none"]
FLOAT_PATTERN = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?"
NUMERIC_REGEX = re.compile(r"[+\-−]?[.,]?[0-9][0-9.,]*([eE][+-]?[0-9]+)?")  # either decimal separator
ISO_DATE_PATTERN = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}"
TIME_OF_DAY_PATTERN = r"^[0-9]+:[0-5][0-9]:[0-5][0-9]([.,][0-9]+)?$"


def replace_missing_with_null(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_VALUES, cells.type)), None, cells)


def is_timestamp_column(cells: pa.Array) -> bool:
    first_cell = cells.drop_null()[:1]
    return bool(match_regex(first_cell, f"{ISO_DATE_PATTERN}|{TIME_OF_DAY_PATTERN}").any())


def detect_decimal_separator(columns: Mapping[str, pa.Array], locations: RowLocations) -> str:
    """Return the majority decimal separator. `parse_numbers` rejects the cells that use the other one."""
    has_comma, has_point = (
        {role: to_numpy_mask(pc.match_substring(cells, separator)) for role, cells in columns.items()}
        for separator in ",."
    )
    if sum(map(np.sum, has_comma.values())) <= sum(map(np.sum, has_point.values())):
        return "."
    thousands_pattern = _make_thousands_pattern(",")
    if any(
        (has_comma[role] & ~match_regex(cells, thousands_pattern)).any() for role, cells in columns.items()
    ):
        return ","
    role = next(role for role in columns if has_comma[role].any())
    row = has_comma[role].argmax()
    raise locations.make_error(
        row,
        f"{role}: {columns[role][row].as_py()!r} is ambiguous, since every comma in a number could be a "
        "decimal or a thousands separator. Set data.decimal to ',' or '.'.",
    )


def parse_numbers(
    cells: pa.Array, role: str, locations: RowLocations, decimal: str, *, allow_thousands: bool, hint: str
) -> np.ndarray:
    """Parse `cells` as float64, with NaN for null. `allow_thousands` accepts thousands separators."""
    strings = pc.replace_substring(cells, "−", "-")
    non_decimal = "," if decimal == "." else "."
    if allow_thousands:
        separators = f"[{non_decimal} '\u00a0\u202f]"
        has_thousands = match_regex(strings, _make_thousands_pattern(separators, rf"([{decimal}][0-9]*)?"))
        strings = pc.if_else(has_thousands, pc.replace_substring_regex(strings, separators, ""), strings)
    has_non_decimal = to_numpy_mask(pc.match_substring(strings, non_decimal))
    if decimal == ",":
        strings = pc.replace_substring(strings, ",", ".")
    is_parsable = match_regex(strings, f"^{FLOAT_PATTERN}$") & ~has_non_decimal
    values = pc.if_else(is_parsable, strings, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    is_invalid = to_numpy_mask(cells.is_valid()) & ~np.isfinite(values)
    if is_invalid.any():
        row = is_invalid.argmax()
        cell = cells[row].as_py()
        if has_non_decimal[row] and NUMERIC_REGEX.fullmatch(cell):
            hint = (
                f" The decimal separator in use is '{decimal}'. If this value has thousands separators, set "
                "data.decimal to the decimal separator."
            )
        raise locations.make_error(row, f"{role}: expected a finite number, got {cell[:40]!r}.{hint}")
    return values


def parse_timestamps(cells: pa.Array, locations: RowLocations) -> tuple[np.ndarray, int]:
    """Parse ISO 8601 dates or `hh:mm:ss` times.

    Return the seconds since the earliest value, and that value in microseconds since the epoch or midnight.
    """
    strings = pc.replace_substring(cells, ",", ".").to_pandas()
    times: pd.Series = (
        pd.to_timedelta(strings.where(match_regex(cells, TIME_OF_DAY_PATTERN)), errors="coerce")
        if match_regex(cells.drop_null()[:1], TIME_OF_DAY_PATTERN).any()
        else pd.to_datetime(strings, format="ISO8601", utc=True, errors="coerce")
    )
    is_invalid = times.isna().to_numpy() & to_numpy_mask(cells.is_valid())
    if is_invalid.any():
        row = is_invalid.argmax()
        raise locations.make_error(
            row,
            f"frame: expected a timestamp in the format of the first row, got {cells[row].as_py()[:40]!r}.",
        )
    start_time = int(times.min().asm8.astype(f"{times.dtype.kind}8[us]").astype(np.int64))
    return (times - times.min()).dt.total_seconds().to_numpy(), start_time


class IdColumn:
    """A column of ids, encoded as integer `codes` in natural sort order, independent of the row order.

    Integer ids are compared by value, so `7`, `07` and `7.0` are the same id.
    """

    def __init__(self, cells: pa.Array, locations: RowLocations, ignore_case: bool | None) -> None:
        encoded = cells.dictionary_encode()
        string_indices = encoded.indices.fill_null(len(encoded.dictionary)).to_numpy()
        strings = [unicodedata.normalize("NFC", string) for string in encoded.dictionary.to_pylist()]
        integers = [_parse_integer(string) for string in strings]
        # If any id is not an integer, as with 1.1 and 1.10, all are compared as strings, even 1.0.
        is_integer_column = None not in integers
        ids: list = (
            integers if is_integer_column else _normalise_ids(strings, ignore_case, string_indices, locations)
        )
        if is_integer_column and all(abs(integer) < 2**62 for integer in ids):
            codes = ids
        else:
            unique_ids = sorted(set(ids), key=None if is_integer_column else make_natural_sort_key)
            ranks = {value: rank for rank, value in enumerate(unique_ids)}
            codes = [ranks[value] for value in ids]
        self._cells, self._ids, self._string_indices = cells, ids, string_indices
        self.codes = np.array([*codes, 0], dtype=np.int64)[string_indices]
        self.is_non_integer = np.array([*(integer is None for integer in integers), False])[string_indices]

    def __getitem__(self, row: int | np.integer) -> str:
        return self._cells[row].as_py()

    def get_normalised_id(self, row: int | np.integer) -> str:
        return str(self._ids[self._string_indices[row]])


def _normalise_ids(
    strings: list[str], ignore_case: bool | None, string_indices: np.ndarray, locations: RowLocations
) -> list[str]:
    """Case-fold `strings` unless `ignore_case` is False.

    If it is None, reject ids that collide: 'A' and 'a' may be a typo or two case-sensitive ids.
    """
    if ignore_case is False:
        return strings
    keys = list(map(fold_string, strings))
    string_by_key: dict[str, str] = {}
    for index, (string, key) in enumerate(zip(strings, keys, strict=True)):
        if (previous := string_by_key.setdefault(key, string)) != string and not ignore_case:
            raise locations.make_error(
                (string_indices == index).argmax(),
                f"ids {string!r} and {previous!r} differ only in case, Unicode form or a trailing period. "
                "Set data.ignore_case to true if they are the same id, or to false if they are distinct.",
            )
    return keys


def fold_string(string: str) -> str:
    """Remove differences in case, Unicode form and trailing periods."""
    return unicodedata.normalize("NFKC", string).casefold().rstrip(".\0")


def make_natural_sort_key(string: str) -> tuple[list[str | int], str]:
    """Return a key that sorts 'ped2' before 'ped10'."""
    parts = re.split(r"([0-9]{1,100})", string.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], string


def _parse_integer(string: str) -> int | None:
    # The exponent requires a sign: '1e3' is more likely a hexadecimal id than 1000.
    if not re.fullmatch(r"[+\-−]?[0-9]{1,40}([.,][0-9]*)?([eE][+-][0-9]{1,2})?", string):
        return None
    number = Decimal(string.replace(",", ".").replace("−", "-"))
    return int(number) if number == int(number) else None


def _make_thousands_pattern(separator: str, fraction_pattern: str = "") -> str:
    return rf"^[+\-−]?[1-9][0-9]{{0,2}}({separator}[0-9]{{3}})+{fraction_pattern}$"
