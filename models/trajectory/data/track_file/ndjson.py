"""Parser for TrajNet++ ndjson: one JSON object per line, describing a scene or a single position."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....common.errors import DataError
from .separators import ROW_BATCH_SIZE
from .table import Header, RowLocations, Table, match_comments

TRACK_KEYS = ["f", "p", "x", "y"]
TRACK_SCHEMA = '{"track": {"f": frame, "p": agent, "x": x, "y": y}}'

# Numbers are decoded as strings, so they get the same validation as the cells of a text table.
DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def parse_ndjson(lines: pa.Array, locations: RowLocations) -> Table:
    is_comment = match_comments(lines)
    lines, locations = lines.filter(~is_comment), locations.select_rows(~is_comment)
    batches, is_track = [], np.zeros(len(lines), dtype=bool)
    for start in range(0, len(lines), ROW_BATCH_SIZE):
        cells: list[str] = []
        for row, line in enumerate(lines[start : start + ROW_BATCH_SIZE].to_pylist(), start):
            try:
                values = _parse_line(line)
            except ValueError as error:
                raise locations.make_error(row, str(error)) from None
            is_track[row] = bool(values)
            cells += values
        batches.append(pa.array(cells, lines.type))
    if not is_track.any():
        raise DataError(f"{locations.path}: expected lines of the form {TRACK_SCHEMA}, got none.")
    flat_cells, track_locations = pa.concat_arrays(batches), locations.select_rows(is_track)
    return Table(
        format="TrajNet++",
        locations=track_locations,
        column_count=len(TRACK_KEYS),
        get_column=lambda index: pc.utf8_trim_whitespace(flat_cells[index :: len(TRACK_KEYS)]),
        header=Header(TRACK_KEYS, track_locations),
    )


def _parse_line(line: str) -> list[str]:
    """Return the values of `TRACK_KEYS`, or an empty list for a scene line."""
    try:
        entry = _lowercase_keys(DECODER.decode(line))
    except json.JSONDecodeError as error:
        raise ValueError(f"expected one JSON object per line: {error.msg} at column {error.colno}.") from None
    except RecursionError:
        raise ValueError(f"expected {TRACK_SCHEMA}, got deeply nested JSON.") from None
    if "track" not in entry and "scene" in entry:
        return []
    track = _lowercase_keys(entry.get("track"))
    if track.get("prediction_number") is not None:
        raise ValueError("expected a recorded position, got a model's forecast (prediction_number is set).")
    values = ["" if (value := track.get(key, False)) is None else value for key in TRACK_KEYS]
    if not all(isinstance(value, str) and value.isprintable() for value in values):
        raise ValueError(f"expected {TRACK_SCHEMA}, got {line[:80]!r}.")
    return values


def _lowercase_keys(entry: object) -> dict:
    return {key.lower(): value for key, value in entry.items()} if isinstance(entry, dict) else {}
