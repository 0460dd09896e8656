"""Print tables to standard output: formatted by rich on a TTY, and as Markdown otherwise."""

import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from orchestrator.base.formatting import to_single_line
from orchestrator.report import markdown
from orchestrator.report.table import Entry, Table


def print_tables(tables: Sequence[Table]) -> None:
    if not sys.stdout.isatty():
        sys.stdout.write(markdown.render_tables(tables))
        return
    console = Console(highlight=False)
    for table in tables:
        rich_table = RichTable(box=box.HORIZONTALS, pad_edge=False)
        for heading in [*table.label_headings, *map(markdown.format_heading, table.columns)]:
            rich_table.add_column(Text(to_single_line(heading)), overflow="fold")  # never truncate
        for row_index, arm in enumerate(table.arms):
            entries = (_render_entry(column.entries[row_index]) for column in table.columns)
            labels = (Text(to_single_line(label)) for label in markdown.pad_labels(table, arm))
            rich_table.add_row(*labels, *entries)
        console.print(rich_table, Text(to_single_line(" ".join(table.caption)), "dim"))
        for warning in table.warnings:
            console.print(Text(to_single_line(warning), "yellow"))


def _render_entry(entry: Entry | None) -> Text:
    if entry is None:
        return Text("–")
    return Text.assemble(
        (to_single_line(markdown.format_entry_value(entry)), "bold" if entry.is_best else ""),
        markdown.format_markers(entry),
    )
