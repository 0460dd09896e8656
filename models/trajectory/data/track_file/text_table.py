"""Parser for delimited text: detects the separator, the header and the first data row."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....common.errors import DataError
from .column_names import BRACKETED_UNIT_REGEX, count_matched_roles
from .columns import COLUMN_KEYS, NO_AGENT_COLUMN_HINT
from .separators import SEPARATOR_NAMES, count_numeric_cells, detect_separator, split_line, split_lines
from .table import COMMENT_PATTERN, Header, ReadOptions, RowLocations, Table, match_comments, to_numpy_mask

TRAILING_COMMENT_PATTERN = r'(\S) +# [^"\t;,|]*$'
SAMPLE_LINE_COUNT = 40
MAX_PREAMBLE_LINES = 200  # titles, comments and the header
MAX_TRANSPOSED_LINES = 12


def parse_text_table(lines: pa.Array, locations: RowLocations, options: ReadOptions) -> Table:
    """Parse `lines`, the non-empty lines of a file."""
    is_comment = match_comments(lines)
    content_indices = np.flatnonzero(~is_comment)
    if not len(content_indices):
        raise DataError(f"{locations.path}: the file contains no rows, only comments.")
    if len(content_indices) <= MAX_TRANSPOSED_LINES and (
        table := _parse_transposed(
            lines.take(content_indices), locations.select_rows(content_indices), options
        )
    ):
        return table

    lines = pc.replace_substring_regex(lines, TRAILING_COMMENT_PATTERN, r"\1")
    sample_lines = _sample_lines(lines, content_indices)
    separator, sample_rows = detect_separator(
        sample_lines, _get_candidate_separators(options), len(options.roles)
    )
    if not sample_rows:
        last_index = int(content_indices[-1])
        raise _make_no_table_error(lines[last_index].as_py(), locations, last_index, options)
    data_start, header_index, names = _find_data_start(
        lines, is_comment, separator, sample_rows, locations, options
    )

    data_indices = content_indices[content_indices >= data_start]
    skipped_line_count = len(content_indices) - len(data_indices)
    if header_index is not None:
        skipped_line_count -= int(not is_comment[header_index])
        data_indices = data_indices[~to_numpy_mask(pc.equal(lines, lines[header_index]))[data_indices]]
    rows, row_locations = split_lines(
        lines.take(data_indices), separator, locations.select_rows(data_indices)
    )

    column_count = len(options.fixed_columns) or max(map(_get_trimmed_length, sample_rows))
    header = None
    if header_index is not None:
        header_location = locations.select_rows(np.array([header_index]))
        header = _align_header(Header(names, header_location), column_count, rows, options)
    if header:
        column_count = len(header.names)
    flat_cells, offsets = rows.values, rows.offsets.to_numpy()
    expected_names = header.names if header else list(options.fixed_columns)
    _validate_row_lengths(flat_cells, offsets, column_count, expected_names, row_locations)
    return Table(
        format=f"separated by {SEPARATOR_NAMES[separator]}",
        locations=row_locations,
        column_count=column_count,
        get_column=lambda index: pc.utf8_trim_whitespace(flat_cells.take(offsets[:-1] + index)),
        header=header,
        skipped_line_count=skipped_line_count,
    )


def _get_candidate_separators(options: ReadOptions) -> list[str]:
    return [" "] if options.fixed_columns else list(SEPARATOR_NAMES)


def _sample_lines(lines: pa.Array, content_indices: np.ndarray) -> list[str]:
    """Return evenly spaced lines. A line with an unclosed quote is joined with the next line."""
    sample_indices = np.unique(np.linspace(0, len(content_indices) - 1, SAMPLE_LINE_COUNT).astype(int))
    pairs = (lines[index : index + 2].to_pylist() for index in content_indices[sample_indices])
    return [" ".join(pair) if pair[0].count('"') % 2 else pair[0] for pair in pairs]


def _find_data_start(
    lines: pa.Array,
    is_comment: np.ndarray,
    separator: str,
    sample_rows: list[list[str]],
    locations: RowLocations,
    options: ReadOptions,
) -> tuple[int, int | None, list[str]]:
    """Return the line index of the first data row, and the header's line index and names, if any."""
    row_length, trimmed_length = len(sample_rows[0]), max(map(_get_trimmed_length, sample_rows))
    header_index, names, header_role_count, data_start = None, [], 0, None
    for index, line in enumerate(lines[:MAX_PREAMBLE_LINES].to_pylist()):
        if is_comment[index]:
            # Some writers, such as `numpy.savetxt`, emit the header as a comment.
            cells = _parse_commented_header(line, trimmed_length)
            role_count = 0 if count_numeric_cells(cells) else count_matched_roles(cells, options)
            if role_count > max(header_role_count, 1):
                header_index, names, header_role_count, data_start = index, cells, role_count, None
            continue
        cells = split_line(line, separator)
        numeric_count = count_numeric_cells(cells)
        if data_start is None and _is_pandas_default_header(cells, sample_rows):
            continue
        if numeric_count >= 2 and (
            numeric_count == _get_trimmed_length(cells) or (len(cells) == row_length and numeric_count >= 3)
        ):
            return (index if data_start is None else data_start), header_index, names
        if separator == " ":
            cells = split_line(BRACKETED_UNIT_REGEX.sub("", line), separator)
        role_count = count_matched_roles(cells, options)
        if role_count > max(header_role_count, 2) or (
            not numeric_count
            and role_count >= header_role_count
            and data_start is None
            and _has_header_shape(cells, trimmed_length, options)
        ):
            header_index, names, header_role_count, data_start = index, cells, role_count, None
        elif data_start is None and numeric_count and (header_role_count > 2 or len(cells) == row_length):
            data_start = index  # a data row with strings or missing values, unless a header follows
        if header_role_count == len(options.roles) and data_start is not None:
            break
    if data_start is None:
        raise locations.make_error(0, f"expected a numeric row within {MAX_PREAMBLE_LINES} lines, got none.")
    return data_start, header_index, names


def _has_header_shape(cells: list[str], trimmed_length: int, options: ReadOptions) -> bool:
    """Return whether `cells` has one cell per column, which identifies a header in any language."""
    return sum(map(bool, cells)) >= len(options.roles) and _get_trimmed_length(cells) == trimmed_length


def _parse_commented_header(line: str, trimmed_length: int) -> list[str]:
    text = BRACKETED_UNIT_REGEX.sub("", re.sub(rf"{COMMENT_PATTERN}+ *([\w ]+:)?", "", line))
    candidates = (split_line(text, separator) for separator in SEPARATOR_NAMES)
    return next((cells for cells in candidates if _get_trimmed_length(cells) == trimmed_length), [])


def _is_pandas_default_header(cells: list[str], sample_rows: list[list[str]]) -> bool:
    """Return whether `cells` is 0, 1, 2, ..., the header that pandas writes for unnamed columns.

    Without an index column, it is a data row if any other row of `sample_rows` also has only integers.
    """
    names = cells[1:] if cells[:1] == [""] else cells
    if len(cells) != len(sample_rows[0]) or names != [str(index) for index in range(len(names))]:
        return False
    return names != cells or all(
        row == cells or not "".join(row).replace("-", "").isdigit() for row in sample_rows
    )


def _align_header(header: Header, column_count: int, rows: pa.Array, options: ReadOptions) -> Header | None:
    """Return `header` with one name per column, or None if it is too short and `options` replace it."""
    names = header.names[: max(_get_trimmed_length(header.names), column_count)]
    if len(names) >= column_count:
        return replace(header, names=names)
    if len(names) == column_count - 1 and len(pc.list_element(rows, 0).unique()) == len(rows):
        return replace(header, names=["", *names])  # R's `write.table` has no header cell for the row names
    numbered_roles = {role for role, column in options.columns if isinstance(column, int)}
    if numbered_roles.issuperset(options.roles):
        return None
    raise header.location.make_error(
        0,
        f"the header has {len(names)} columns, but the rows have {column_count}. Quote any name or number "
        f"that contains the separator. To ignore the header, set {COLUMN_KEYS} to 1-based column numbers.",
    )


def _validate_row_lengths(
    flat_cells: pa.Array, offsets: np.ndarray, column_count: int, names: list[str], locations: RowLocations
) -> None:
    """Require `column_count` cells per row. Empty cells after the last column are allowed."""
    lengths = np.diff(offsets)
    is_invalid = lengths < column_count
    if (lengths > column_count).any():
        is_non_empty = to_numpy_mask(pc.not_equal(pc.utf8_trim_whitespace(flat_cells), ""))
        cumulative_counts = np.append(0, is_non_empty.cumsum())
        expected_ends = np.minimum(offsets[:-1] + column_count, offsets[1:])
        is_invalid |= cumulative_counts[offsets[1:]] > cumulative_counts[expected_ends]
    if is_invalid.any():
        row = is_invalid.argmax()
        expected = f"'{' '.join(names)}'" if names else "as in the other rows"
        actual = flat_cells[offsets[row] : offsets[row + 1]][:12].to_pylist()
        raise locations.make_error(
            row, f"expected {column_count} columns ({expected}), got {lengths[row]}: {str(actual)[:100]}."
        )


def _parse_transposed(lines: pa.Array, locations: RowLocations, options: ReadOptions) -> Table | None:
    """Parse a table with one long line per column, or return None if `lines` is not transposed.

    Social-LSTM and its successors store ETH/UCY in this layout.
    """
    prefixes = [line[:1000] for line in lines.to_pylist()]
    separator = max(
        SEPARATOR_NAMES,
        key=lambda candidate: sum(count_numeric_cells(split_line(prefix, candidate)) for prefix in prefixes),
    )
    prefix_cells = [split_line(prefix, separator) for prefix in prefixes]
    long_lines = np.flatnonzero([_get_trimmed_length(cells) > MAX_TRANSPOSED_LINES for cells in prefix_cells])
    if len(long_lines) < len(options.roles) or count_matched_roles(prefix_cells[long_lines[0]], options) > 1:
        return None
    columns, locations = split_lines(lines.take(long_lines), separator, locations.select_rows(long_lines))
    lengths = pc.list_value_length(columns).to_numpy()
    if (lengths != lengths[0]).any():
        index = (lengths != lengths[0]).argmax()
        raise locations.make_error(
            index,
            f"expected {lengths[0]} values as in the transposed table's first line, got {lengths[index]}.",
        )
    rows = pc.binary_join_element_wise(*(column.values for column in columns), pa.scalar("\t", lines.type))
    is_non_empty = to_numpy_mask(pc.not_equal(pc.utf8_trim_whitespace(rows), ""))
    row_locations = RowLocations(locations.path, np.arange(1, len(rows) + 1), "column")
    table = parse_text_table(rows.filter(is_non_empty), row_locations.select_rows(is_non_empty), options)
    return replace(table, format=f"transposed, separated by {SEPARATOR_NAMES[separator]}")


def _make_no_table_error(line: str, locations: RowLocations, index: int, options: ReadOptions) -> DataError:
    role_counts = (count_matched_roles(split_line(line, separator), options) for separator in SEPARATOR_NAMES)
    if len(options.roles) in role_counts:
        return locations.make_error(index, "the file contains no rows after the header.")
    separators = " or ".join(SEPARATOR_NAMES[separator] for separator in _get_candidate_separators(options))
    columns = f"{', '.join(options.roles[:-1])} and y"
    hint = f" {NO_AGENT_COLUMN_HINT}" if options.has_agent_column and not options.fixed_columns else ""
    return locations.make_error(
        index, f"expected the columns {columns}, separated by {separators}, got {line[:60]!r}.{hint}"
    )


def _get_trimmed_length(cells: list[str]) -> int:
    """Return the number of cells, excluding trailing empty ones."""
    return max((length for length, cell in enumerate(cells, start=1) if cell), default=0)
