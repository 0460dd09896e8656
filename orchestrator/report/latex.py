"""Render tables as LaTeX that requires only the booktabs package."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from orchestrator.base.formatting import to_single_line
from orchestrator.report.table import Column, Entry, Table

DIRECTION_ARROWS = {"min": r" $\downarrow$", "max": r" $\uparrow$", None: ""}
# At the start of a row, "[" and "*" would be parsed as arguments of the preceding line break.
CUSTOM_ESCAPES = {
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "|": r"\textbar",
    '"': "''",
    "±": r"$\pm$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
}
ENCODER = UnicodeToLatexEncoder(
    conversion_rules=[
        UnicodeToLatexConversionRule(RULE_DICT, {ord(char): macro for char, macro in CUSTOM_ESCAPES.items()}),
        "defaults",
    ],
    unknown_char_warning=False,
)


def escape_text(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", ENCODER.unicode_to_latex(to_single_line(text)))


def render_tables(tables: Sequence[Table], labels: Mapping[str, str]) -> str:
    return "% Needs \\usepackage{booktabs}\n" + "\n".join(_render_table(table, labels) for table in tables)


def _render_table(table: Table, labels: Mapping[str, str]) -> str:
    def format_label(name: str) -> str:
        if name not in labels and name.startswith("Δ ") and (metric := name.removeprefix("Δ ")) in labels:
            return rf"$\Delta$ {labels[metric]}"
        return labels[name] if name in labels else escape_text(name)

    # The label of an arm replaces its varied values.
    varied_values = {arm: values for arm, values in table.varied_values.items() if arm not in labels}
    table = replace(table, varied_values=varied_values)
    label_count = len(table.label_headings)

    def render_labels(arm: str) -> str:
        row_labels = table.get_labels(arm)
        text = " & ".join(map(format_label, row_labels)) + _render_arm_suffix(table, arm)
        return text if len(row_labels) == label_count else rf"\multicolumn{{{label_count}}}{{l}}{{{text}}}"

    rows = [
        _render_row([render_labels(arm), *(_render_entry(column.entries[index]) for column in table.columns)])
        for index, arm in enumerate(table.arms)
    ]
    groups = table.column_groups
    lines = [
        r"\begin{table}[t]",
        r"\centering",
        rf"\caption{{{escape_text(' '.join(table.caption + table.warnings))}}}",
        rf"\label{{tab:{re.sub(r'[^a-z0-9]+', '-', table.name.lower()).strip('-')}}}",
        rf"\begin{{tabular}}{{{'l' * label_count}{'c' * len(table.columns)}}}",
        r"\toprule",
        *(
            _render_group_header(
                [(format_label(group), column_count) for group, column_count in groups], label_count
            )
            if groups[0][0]
            else []
        ),
        _render_row(
            [
                *(list(map(format_label, table.varied_keys)) or [""]),
                *(
                    format_label(column.metric)
                    + _render_scale_factor(column)
                    + DIRECTION_ARROWS[column.direction]
                    for column in table.columns
                ),
            ]
        ),
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _render_arm_suffix(table: Table, arm: str) -> str:
    citation = rf"~\cite{{{key}}}" if (key := table.citation_keys.get(arm)) else ""
    return (
        citation
        + r"$^\S$" * (arm in table.citation_keys)
        + r"$^\dagger$" * (arm in table.best_validation_arms)
    )


def _render_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _render_group_header(groups: Sequence[tuple[str, int]], label_count: int) -> list[str]:
    rules, start_column = [], label_count + 1
    for _, column_count in groups:
        rules.append(rf"\cmidrule(lr){{{start_column}-{start_column + column_count - 1}}}")
        start_column += column_count
    return [
        _render_row(
            [
                *[""] * label_count,
                *(rf"\multicolumn{{{column_count}}}{{c}}{{{name}}}" for name, column_count in groups),
            ]
        ),
        " ".join(rules),
    ]


def _render_scale_factor(column: Column) -> str:
    return rf" ($\times 10^{{{column.exponent}}}$)" if column.exponent else ""


def _render_entry(entry: Entry | None) -> str:
    if entry is None:
        return "--"
    text = re.sub(r"^-", "$-$", escape_text(entry.mean)) + (
        "" if entry.std is None else rf" $\pm$ {entry.std}"
    )
    markers = entry.markers.replace("†", r"\dagger").replace("‡", r"\ddagger")
    return (rf"\textbf{{{text}}}" if entry.is_best else text) + (
        rf"\rlap{{$^{{{markers}}}$}}" if markers else ""
    )
