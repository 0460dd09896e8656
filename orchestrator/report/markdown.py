"""Render tables as Markdown, with columns aligned for reading as plain text."""

import re
from collections.abc import Sequence

from rich.cells import cell_len

from orchestrator.base.formatting import to_single_line
from orchestrator.report.table import Column, Entry, Table

DIRECTION_ARROWS = {"min": " ↓", "max": " ↑", None: ""}
# An underscore inside a word, and a "<" or "&" before a space, need no escaping.
SPECIAL_CHARACTER_PATTERN = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|[<&](?=\S)")


def escape_text(text: str) -> str:
    return SPECIAL_CHARACTER_PATTERN.sub(
        lambda match: {"<": "&lt;", "&": "&amp;"}.get(match[0], f"\\{match[0]}"), to_single_line(text)
    )


def format_heading(column: Column) -> str:
    scale_factor = f" (×1e{column.exponent})" if column.exponent else ""
    prefix = f"{column.group}: " if column.group else ""
    return f"{prefix}{column.metric}{scale_factor}{DIRECTION_ARROWS[column.direction]}"


def format_entry_value(entry: Entry) -> str:
    return entry.mean if entry.std is None else f"{entry.mean} ± {entry.std}"


def format_markers(entry: Entry) -> str:
    return f" {entry.markers}" if entry.markers else ""


def pad_labels(table: Table, arm: str) -> list[str]:
    """Return a label for each of `table.label_headings`, for a format in which no cell can span columns."""
    labels = table.format_labels(arm)
    return labels + [""] * (len(table.label_headings) - len(labels))


def render_tables(tables: Sequence[Table]) -> str:
    return "\n".join(map(_render_table, tables))


def _render_table(table: Table) -> str:
    label_rows = [table.label_headings, *(pad_labels(table, arm) for arm in table.arms)]
    columns = [list(map(escape_text, labels)) for labels in zip(*label_rows, strict=True)]
    columns += [
        [escape_text(format_heading(column)), *map(_render_entry, column.entries)] for column in table.columns
    ]
    widths = [max(3, *map(cell_len, column)) for column in columns]
    rows = [
        [text + " " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True)]
        for row in zip(*columns, strict=True)
    ]
    rows.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    paragraphs = [
        "\n".join(lines),
        f"**{escape_text(table.name).strip()}.** {escape_text(' '.join(table.caption))}",
    ]
    if table.warnings:
        paragraphs.append(f"**Note.** {escape_text(' '.join(table.warnings))}")
    return "\n\n".join(paragraphs) + "\n"


def _render_entry(entry: Entry | None) -> str:
    if entry is None:
        return "–"
    text = escape_text(format_entry_value(entry))
    return (f"**{text}**" if entry.is_best else text) + escape_text(format_markers(entry))
