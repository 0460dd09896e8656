"""Assignment of a table's columns to the roles frame, agent, x, y and scene. Ambiguity is an error."""

from dataclasses import dataclass

import pyarrow.compute as pc

from ....common.errors import DataError
from .cells import NUMERIC_REGEX, replace_missing_with_null
from .column_names import BOX_ROLES, CORNER_ROLES, find_columns_by_name, find_columns_by_role
from .table import ROLES, ReadOptions, Table, match_regex, to_numpy_mask

COLUMN_KEYS = "data.frame_column, agent_column, x_column and y_column"
NO_AGENT_COLUMN_HINT = "If each file has one agent and no id column, set data.agent_column: false."
OBSMAT_COLUMN_COUNT = 8  # frame id x z y vx vz vy
PIXEL_POS_LAYOUT = "pixel_pos"  # a transposed file with this in its name has the lines frame, id, y, x


@dataclass(frozen=True)
class ColumnMapping:
    index_by_role: dict[str, int]
    scene_indices: list[int]
    uses_default_order: bool = False  # neither a header nor an option identifies the frame or the agent
    layout: str = ""


def resolve_columns(table: Table, options: ReadOptions) -> ColumnMapping:
    has_box = any(role not in (*ROLES, "scene") for role, _ in options.columns)
    explicit = {}
    for role, column in options.columns:
        is_box_role = has_box and role not in ("frame", "agent", "scene")
        setting = f"data.box_columns has {column!r}" if is_box_role else f"data.{role}_column is {column!r}"
        explicit[role] = resolve_column(table, setting, column)
    scene_indices = [explicit.pop("scene")] if "scene" in explicit else []
    assigned = [*explicit.values(), *scene_indices]
    if len(set(assigned)) < len(assigned):
        duplicate = next(index for index in assigned if assigned.count(index) > 1)
        raise table.locations.make_error(
            0, f"the column options must be distinct, but two refer to column {duplicate + 1}."
        )
    if table.header:
        return _resolve_by_header(table, explicit, scene_indices, options)
    if options.fixed_columns:
        return ColumnMapping({role: index for index, role in enumerate(ROLES)}, [])
    return _resolve_by_position(table, explicit, scene_indices, options)


def format_column(table: Table, index: int) -> str:
    if table.header and table.header.names[index]:
        return repr(table.header.names[index])
    return f"{'line' if table.is_transposed else 'column'} {index + 1}"


def describe_columns(table: Table, mapping: ColumnMapping) -> str:
    used = [*mapping.index_by_role.items(), *(("scene", index) for index in mapping.scene_indices)]
    used_indices = {index for _, index in used}
    unused = [format_column(table, index) for index in range(table.column_count) if index not in used_indices]
    description = ", ".join(f"{role} = {format_column(table, index)}" for role, index in used)
    if unused:
        suffix = f" and {len(unused) - 6} more" if unused[6:] else ""
        description += f"; unused: {', '.join(unused[:6])}{suffix}"
    return description


def resolve_column(table: Table, setting: str, column: str | int) -> int:
    """Return the index for a name or a 1-based number. `setting` starts each error message."""
    if isinstance(column, int):
        if column > table.column_count:
            raise table.locations.make_error(0, f"{setting}, but the table has {table.column_count} columns.")
        return column - 1
    if not table.header:
        raise table.locations.make_error(
            0, f"{setting}, but the table has no header. Use a 1-based column number."
        )
    matches = find_columns_by_name(column, table.header.names)
    if not matches:
        raise _make_header_error(table, f"{setting}, but the header has no such column.")
    if len(matches) > 1:
        raise _make_header_error(
            table, f"{setting}, which matches {len(matches)} columns. Use a 1-based column number."
        )
    return matches[0]


def _resolve_by_header(
    table: Table, explicit: dict[str, int], scene_indices: list[int], options: ReadOptions
) -> ColumnMapping:
    assert table.header
    assigned = [*explicit.values(), *scene_indices]
    names = ["" if index in assigned else name for index, name in enumerate(table.header.names)]
    index_by_role = dict(explicit)
    if not explicit.keys() & CORNER_ROLES and not find_columns_by_role("x", names):
        index_by_role |= _find_box_columns(names)
    for role in [role for role in options.roles if role not in index_by_role]:
        matches = find_columns_by_role(role, names)
        if role == "agent" and len(matches) > 1:  # alongside `track_id`, `id` may be a row index
            matches = [index for index in matches if not _is_row_index(table, index)] or matches
        if len(matches) != 1:
            candidates = " and ".join(repr(names[index]) for index in matches)
            raise _make_header_error(
                table,
                f"expected one column with a recognised name for {role}, got {candidates or 'none'}. "
                f"Set data.{role}_column to a column name or a 1-based number."
                + (f" {NO_AGENT_COLUMN_HINT}" if role == "agent" and not matches else ""),
            )
        index_by_role[role] = matches[0]
    z_indices = find_columns_by_role("z", names)
    if (
        z_indices
        and "y" not in explicit
        and _is_constant(table, index_by_role["y"])
        and not _is_constant(table, z_indices[0])
    ):
        raise _make_header_error(
            table, "y is constant but z is not, so y may be the vertical axis. Set data.y_column."
        )
    if not scene_indices and options.detect_scene_columns:
        scene_indices = find_columns_by_role("scene", names)
    return ColumnMapping(index_by_role, scene_indices)


def _find_box_columns(names: list[str]) -> dict[str, int]:
    for box_roles in BOX_ROLES.values():
        matches = {
            role: find_columns_by_role(CORNER_ROLES.get(role, role), names)
            for role in (*CORNER_ROLES, *box_roles)
        }
        if all(len(indices) == 1 for indices in matches.values()):
            return {role: indices[0] for role, indices in matches.items()}
    return {}


def _resolve_by_position(
    table: Table, explicit: dict[str, int], scene_indices: list[int], options: ReadOptions
) -> ColumnMapping:
    roles = [role for role in options.roles if role not in explicit]
    if not roles:
        return ColumnMapping(explicit, scene_indices)
    assigned = [*explicit.values(), *scene_indices]
    candidates = [index for index in range(table.column_count) if index not in assigned]
    layout = ""
    if len(candidates) > len(roles):
        candidates = [index for index in candidates if not _is_empty(table, index)]
    # The frame numbers of a single agent look like a row index.
    if len(candidates) > len(roles) and options.has_agent_column and _is_row_index(table, candidates[0]):
        candidates = candidates[1:]
    if (
        len(roles) == len(ROLES)
        and len(candidates) == OBSMAT_COLUMN_COUNT
        and _is_all_zero(table, candidates[3])
        and _is_all_zero(table, candidates[6])
    ):
        candidates, layout = [*candidates[:3], candidates[4]], "ETH obsmat"
    while len(candidates) > len(roles) and (
        _is_constant(table, candidates[-1]) or not _has_numbers(table, candidates[-1])
    ):
        candidates.pop()
    if len(candidates) != len(roles):
        raise table.locations.make_error(
            0,
            f"cannot identify frame, agent, x and y among {table.column_count} columns without a header. "
            f"Set {COLUMN_KEYS} to 1-based column numbers, or box_columns for bounding boxes.",
        )
    file_name = table.locations.path.name.lower()
    if table.is_transposed and PIXEL_POS_LAYOUT in file_name and roles[-2:] == ["x", "y"]:
        roles, layout = [*roles[:-2], "y", "x"], PIXEL_POS_LAYOUT
    index_by_role = {**explicit, **dict(zip(roles, candidates, strict=True))}
    uses_default_order = "frame" in roles and "agent" in roles
    return ColumnMapping(index_by_role, scene_indices, uses_default_order, layout)


def _make_header_error(table: Table, message: str) -> DataError:
    assert table.header
    return table.header.location.make_error(0, f"{message} Header: {', '.join(table.header.names)[:300]}.")


def _is_empty(table: Table, index: int) -> bool:
    return replace_missing_with_null(table.get_column(index)).null_count >= table.row_count


def _is_row_index(table: Table, index: int) -> bool:
    cells = table.get_column(index)
    return bool(to_numpy_mask(pc.ascii_is_decimal(cells)).all()) and len(cells.unique()) == len(cells)


def _is_constant(table: Table, index: int) -> bool:
    return len(replace_missing_with_null(table.get_column(index)).drop_null().unique()) <= 1


def _is_all_zero(table: Table, index: int) -> bool:
    cells = replace_missing_with_null(table.get_column(index)).drop_null()
    return bool(match_regex(cells, r"^[+-]?0[.,]?0*([eE][+-]?0+)?$").all())


def _has_numbers(table: Table, index: int) -> bool:
    return bool(match_regex(table.get_column(index), f"^{NUMERIC_REGEX.pattern}$").any())
