"""Read a file into `Tracks`, recording its detected format and the number of dropped rows."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....common.errors import DataError
from .cells import (
    NUMERIC_REGEX,
    IdColumn,
    detect_decimal_separator,
    is_timestamp_column,
    parse_numbers,
    parse_timestamps,
    replace_missing_with_null,
)
from .column_names import BOX_ROLES
from .column_order import validate_column_order
from .columns import COLUMN_KEYS, PIXEL_POS_LAYOUT, ColumnMapping, describe_columns, resolve_columns
from .ndjson import parse_ndjson
from .placeholders import PLACEHOLDER_ID, match_position, reject_placeholder_id, reject_placeholder_positions
from .row_filter import CategoricalColumn, iter_filter_masks, reject_flagged_rows
from .table import ReadOptions, RowLocations, Table, match_regex, to_numpy_mask
from .text_table import parse_text_table
from .tracks import Tracks

# Also matches a spreadsheet's empty row and a horizontal rule.
EMPTY_LINE_PATTERN = r'^(""|[\s\x{a0},;|:=+`\x{1a}-])*$'
MAX_MAGNITUDE = {"frame": 1e19, "position": 1e15}  # nanoseconds since 1970, and a square that fits float32
MIN_FRAME_MAGNITUDE = 1e-100  # other than 0; a ratio of intervals must not overflow


@dataclass(frozen=True)
class TrackFile:
    tracks: Tracks  # in file order; `frames` has the file's frame numbers or times
    locations: RowLocations
    format: str
    column_description: str
    has_image_units: bool
    has_boxes: bool
    scene_ids: list[tuple[str, ...]]  # by recording index, with one id per scene column
    start_time: int | None  # in microseconds, if `frames` has the seconds since a date or a time of day
    drop_counts: Counter[str]  # by reason


def read_tracks(path: Path, extra_columns: tuple[str, ...] = ()) -> Tracks:
    """Read a fixed-format file with the columns `frame id x y`, then the unparsed `extra_columns`."""
    return read_track_file(path, ReadOptions(fixed_columns=("frame", "id", "x", "y", *extra_columns))).tracks


def read_track_file(path: Path, options: ReadOptions) -> TrackFile:
    table = _read_table(path, options)
    mapping, locations = resolve_columns(table, options), table.locations
    cells, is_filtered, filtered_indices, drop_counts = _read_cells(table, mapping, options)
    scene_columns = [replace_missing_with_null(table.get_column(index)) for index in mapping.scene_indices]
    scene_columns = [column for column in scene_columns if column.null_count < len(column)]
    hint = ""
    if mapping.uses_default_order:
        hint = f" Without a header the column order is frame, agent, x, y; to change it, set {COLUMN_KEYS}."

    values, decimal, start_time = _parse_numeric_columns(cells, locations, options, hint)
    agent_ids = IdColumn(cells["agent"], locations, options.ignore_case)
    if mapping.uses_default_order or options.fixed_columns:
        _validate_agent_ids(agent_ids, locations, hint, allow_strings=not options.fixed_columns)
    is_complete = np.logical_and.reduce([to_numpy_mask(column.is_valid()) for column in cells.values()])
    if options.fixed_columns:
        _validate_fixed_format_rows(values["frame"], is_complete, locations)
    if not is_complete.any() and not is_filtered.any():
        raise locations.make_error(0, "every row has a missing value for frame, agent, x or y.")
    drop_counts["rows with a missing value"] = int((~is_complete & ~is_filtered).sum())

    positions, is_inverted_box = _compute_positions(values)
    is_used = is_complete
    for position in options.missing_positions:
        is_used = is_used & ~match_position(positions, position)
    drop_counts["rows with a placeholder position"] = int(is_complete.sum() - is_used.sum())
    if not options.fixed_columns:
        reject_flagged_rows(table, mapping, is_used, filtered_indices)
        hint += (
            " If the file contains several recordings, set data.scene_column to their id column. If the id "
            "marks rows without an identity, add it to data.missing_ids."
        )

    recordings, scene_ids = _index_recordings(scene_columns, is_used, locations, options)
    tracks = Tracks(recordings, values["frame"], agent_ids.codes, positions)
    _validate_magnitudes(tracks, is_used, locations)
    if options.detect_placeholders:
        is_suspect = is_used & CategoricalColumn(cells["agent"]).match_values([PLACEHOLDER_ID])
        if is_suspect.any():
            reject_placeholder_id(tracks.select_rows(is_suspect), locations.select_rows(is_suspect))
    rows, has_next = _deduplicate_rows(
        tracks, np.flatnonzero(is_used), agent_ids, cells["frame"], locations, hint
    )
    drop_counts["duplicate rows"] = int(is_used.sum()) - len(rows)
    if mapping.uses_default_order and len(rows):
        validate_column_order(tracks.select_rows(rows), table, mapping)
    if options.detect_placeholders:
        reject_placeholder_positions(tracks.select_rows(rows), has_next, locations.select_rows(rows))
    if (is_inverted_box & is_used).any():
        raise locations.make_error(
            (is_inverted_box & is_used).argmax(),
            "the bounding box has a negative width or height. Check data.box_columns and data.box_format.",
        )

    rows = np.sort(rows)
    format_parts = [mapping.layout, table.format, "decimal commas" if decimal == "," else ""]
    return TrackFile(
        tracks=tracks.select_rows(rows),
        locations=locations.select_rows(rows),
        format=", ".join(filter(None, format_parts)),
        column_description=describe_columns(table, mapping),
        has_image_units=mapping.layout == PIXEL_POS_LAYOUT,
        has_boxes=any(roles[0] in values for roles in BOX_ROLES.values()),
        scene_ids=scene_ids,
        start_time=start_time,
        drop_counts=+drop_counts,
    )


def _read_table(path: Path, options: ReadOptions) -> Table:
    try:
        text = pa.array([path.read_text(encoding=options.encoding).removeprefix("\ufeff")], pa.large_string())
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{path}, line {line_number}: cannot decode the file as {options.encoding}. Save it as UTF-8 CSV"
            + ("." if options.fixed_columns else ", or set data.encoding, for example to cp1252 or utf-16.")
        ) from None
    except (OSError, UnicodeError) as error:
        raise DataError(f"{path}: cannot read the file: {error}") from None
    lines = pc.split_pattern(text, "\n").values
    del text
    has_content = ~match_regex(lines, EMPTY_LINE_PATTERN)
    if not has_content.any():
        raise DataError(f"{path}: the file contains no rows.")
    lines, locations = lines.filter(has_content), RowLocations(path, np.flatnonzero(has_content) + 1)
    if path.suffix.lower() in (".ndjson", ".jsonl") or lines[0].as_py().lstrip().startswith("{"):
        return parse_ndjson(lines, locations)
    return parse_text_table(lines, locations, options)


def _read_cells(
    table: Table, mapping: ColumnMapping, options: ReadOptions
) -> tuple[dict[str, pa.Array], np.ndarray, list[int], Counter[str]]:
    """Return the cells by role, the mask of filtered rows, the filter's column indices and the drop counts.

    The cells of a filtered row are null, so they need not be valid.
    """
    cells = {role: table.get_column(index) for role, index in mapping.index_by_role.items()}
    cells.setdefault("agent", pa.repeat("0", table.row_count))
    filters = list(iter_filter_masks(table, options))
    masks = [(reason, mask) for _, reason, mask in filters]
    if options.missing_ids:
        reason = f"rows with the id {' or '.join(map(str, options.missing_ids))}"
        masks.append((reason, CategoricalColumn(cells["agent"]).match_values(options.missing_ids)))
    is_filtered = np.zeros(table.row_count, dtype=bool)
    drop_counts = Counter({"lines above the table": table.skipped_line_count})
    for reason, mask in masks:
        drop_counts[reason] += int((mask & ~is_filtered).sum())
        is_filtered |= mask
    for role, column in cells.items():
        cells[role] = replace_missing_with_null(pc.if_else(is_filtered, "", column) if masks else column)
    return cells, is_filtered, [index for index, _, _ in filters], drop_counts


def _compute_positions(values: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the points or the centres of the boxes, and the mask of the boxes with a negative size."""
    corners = np.stack([values["x"], values["y"]], axis=1)
    for box_format, roles in BOX_ROLES.items():
        if roles[0] in values:
            half_sizes = np.stack([values[role] for role in roles], axis=1) / 2
            if box_format == "xyxy":
                half_sizes -= corners / 2
            # A placeholder box, such as four times -1, keeps its corner.
            return corners + half_sizes.clip(min=0), (half_sizes < 0).any(axis=1)
    return corners, np.zeros(len(corners), dtype=bool)


def _validate_magnitudes(tracks: Tracks, is_used: np.ndarray, locations: RowLocations) -> None:
    if (is_invalid := is_used & (tracks.frames != 0) & (np.abs(tracks.frames) < MIN_FRAME_MAGNITUDE)).any():
        row = is_invalid.argmax()
        raise locations.make_error(
            row, f"frame: expected 0 or a magnitude above {MIN_FRAME_MAGNITUDE:g}, got {tracks.frames[row]}."
        )
    for name, values in (("frame", tracks.frames), *(("position", column) for column in tracks.positions.T)):
        if (is_invalid := is_used & (np.abs(values) > MAX_MAGNITUDE[name])).any():
            hint = " If it marks a missing detection, add it to data.missing_positions."
            raise locations.make_error(
                is_invalid.argmax(),
                f"{name}: expected a magnitude of at most {MAX_MAGNITUDE[name]:g}, got "
                f"{values[is_invalid.argmax()]}.{hint if name == 'position' else ''}",
            )


def _parse_numeric_columns(
    cells: dict[str, pa.Array], locations: RowLocations, options: ReadOptions, hint: str
) -> tuple[dict[str, np.ndarray], str, int | None]:
    """Return the numbers by role, the decimal separator and, for timestamps, the earliest one."""
    values, start_time = {}, None
    if is_timestamp_column(cells["frame"]):
        values["frame"], start_time = parse_timestamps(cells["frame"], locations)
    columns = {role: column for role, column in cells.items() if role != "agent" and role not in values}
    decimal = (
        "." if options.fixed_columns else options.decimal or detect_decimal_separator(columns, locations)
    )
    for role, column in columns.items():
        date_hint = (
            " A date must be in ISO 8601 format, such as 2024-03-15 10:00:00.4." if role == "frame" else ""
        )
        values[role] = parse_numbers(
            column, role, locations, decimal, allow_thousands=bool(options.decimal), hint=hint or date_hint
        )
    return values, decimal, start_time


def _validate_agent_ids(agent_ids: IdColumn, locations: RowLocations, hint: str, allow_strings: bool) -> None:
    """Reject fractional ids: without a header, such a column is more likely a coordinate or a time."""
    if agent_ids.is_non_integer.any():
        row = agent_ids.is_non_integer.argmax()
        if not allow_strings or NUMERIC_REGEX.fullmatch(agent_ids[row]):
            raise locations.make_error(row, f"id: expected an integer, got {agent_ids[row][:40]!r}.{hint}")


def _validate_fixed_format_rows(frames: np.ndarray, is_complete: np.ndarray, locations: RowLocations) -> None:
    if not is_complete.all():
        raise locations.make_error(
            is_complete.argmin(), "a value is missing, which this format does not allow."
        )
    if (is_fractional := frames % 1 != 0).any():
        row = is_fractional.argmax()
        raise locations.make_error(
            row, f"frame: expected an integer, got '{frames[row]}'. A row must start with 'frame id x y'."
        )


def _index_recordings(
    scene_columns: list[pa.Array], is_used: np.ndarray, locations: RowLocations, options: ReadOptions
) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """Return each row's 0-based recording index, in the natural sort order of the scene ids, and the ids."""
    recordings = np.zeros(len(is_used), dtype=np.int64)
    id_columns, first_rows = [], np.zeros(1, dtype=np.int64)
    for cells in scene_columns:
        if (is_missing := is_used & to_numpy_mask(cells.is_null())).any():
            raise locations.make_error(
                is_missing.argmax(), "the scene id is missing. Add it, or set data.scene_column: false."
            )
        id_columns.append(IdColumn(cells, locations, options.ignore_case))
        ranks = np.unique(id_columns[-1].codes[is_used], return_inverse=True)[1]
        _, first_rows, recordings[is_used] = np.unique(
            recordings[is_used] * len(ranks) + ranks, return_index=True, return_inverse=True
        )
        first_rows = np.flatnonzero(is_used)[first_rows]
    return recordings, [tuple(ids.get_normalised_id(row) for ids in id_columns) for row in first_rows]


def _deduplicate_rows(
    tracks: Tracks,
    rows: np.ndarray,
    agent_ids: IdColumn,
    frame_cells: pa.Array,
    locations: RowLocations,
    hint: str,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `rows` without exact duplicates and sorted by agent, and their `has_next` mask.

    Raise `DataError` if an agent has two positions in a frame.
    """
    order, has_next = tracks.select_rows(rows).argsort_by_agent()
    rows = rows[order]
    duplicate_indices = np.flatnonzero(has_next & (np.diff(tracks.frames[rows]) == 0))
    earlier_rows, later_rows = rows[duplicate_indices], rows[duplicate_indices + 1]
    is_conflict = (tracks.positions[earlier_rows] != tracks.positions[later_rows]).any(axis=1)
    if is_conflict.any():
        first_conflict = later_rows[is_conflict].argmin()
        row, earlier_row = later_rows[is_conflict][first_conflict], earlier_rows[is_conflict][first_conflict]
        raise locations.make_error(
            row,
            f"the position of id {agent_ids[row]} in frame {frame_cells[row].as_py()} conflicts with "
            f"{locations.format_location(earlier_row)}.{hint}",
        )
    return np.delete(rows, duplicate_indices + 1), np.delete(has_next, duplicate_indices)
