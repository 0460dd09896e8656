"""Finds the options in a command template, and rejects a value that the script would not receive."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.base.config_values import format_value, iter_leaves, lookup_key, to_canonical_json
from orchestrator.study.schema import ArgumentStyle
from orchestrator.tasks.script_task.arguments import (
    format_arguments,
    format_option_name,
    normalize_option_name,
)
from orchestrator.tasks.script_task.launchers import find_script_index
from orchestrator.tasks.script_task.placeholders import get_example_placeholders
from orchestrator.tasks.script_task.substitution import Substitution
from orchestrator.tasks.script_task.template import (
    ARGS_PLACEHOLDER,
    PLACEHOLDER,
    TemplateError,
    find_placeholders,
    has_placeholder,
)

OPTION_NAME = re.compile(r"--?[^\W\d][^\s=]*")
HYDRA_KEY = re.compile(r"[^\s=-][^\s=]*(?==)")


@dataclass(frozen=True)
class Option:
    """An option of the script, from {args} or written in the template."""

    name: str
    index: int  # the index in the template of the option, or of {args}
    arguments: list[str]  # the expanded name and value; empty if {args} omits the value
    key: str | None = None  # the config key whose value the option has
    value: Any = None
    template: str | None = None  # None for an option from {args}


class CommandOptions:
    def __init__(self, substitution: Substitution) -> None:
        self._substitution, self._remaining_values = substitution, substitution.remaining_values
        self._argv, self._style = substitution.argv, substitution.style

    def validate_options(self) -> None:
        """Reject a value that the script would not receive."""
        if (
            not self._substitution.is_test
            and not self._substitution.placeholders & {"args", "config"}
            and self._remaining_values
        ):
            key = next(iter(self._remaining_values))
            raise TemplateError(f"never passes {key} to the script. Add {{args}}, {{config}} or {{{key}}}.")
        for first, second in self.list_duplicates():
            if _has_same_value(first, second) or not (first.arguments or second.arguments):
                continue
            if first.template is None and second.template is None:
                raise TemplateError(
                    f"the config keys '{first.key}' and '{second.key}' are the same option. Remove one."
                )
            if first.template is None:
                if not self._substitution.is_test and first.value is not None:
                    raise TemplateError(
                        f"'{second.template}' follows {{args}}, so it overrides the config's {first.key}: "
                        f"{format_value(first.value)}. Remove one of them, or move the option before "
                        "{args} to make it a default."
                    )
            elif second.arguments and find_placeholders([first.template]):
                fix = "Move the option after {args}" if self._substitution.is_test else "Remove one of them"
                raise _build_override_error(first, second, fix)

    def list_effective_options(self) -> list[Option]:
        """Return the options in order, without those from {args} that the template overrides."""
        overridden_options = [
            first if first.template is None else second
            for first, second in self.list_duplicates()
            if (first.template is None and second.template is not None)
            or (not second.arguments and find_placeholders([first.template or ""]))
        ]
        return [option for option in self._list_options() if option not in overridden_options]

    def list_duplicates(self) -> list[tuple[Option, Option]]:
        """Return the ordered pairs of equally named options of which at least one is from {args}."""
        options_by_name: dict[str, list[Option]] = {}
        pairs = []
        for option in self._list_options():
            earlier_options = options_by_name.setdefault(normalize_option_name(option.name, self._style), [])
            pairs += [
                (first, option) for first in earlier_options if None in (first.template, option.template)
            ]
            earlier_options.append(option)
        return pairs

    def _list_options(self) -> list[Option]:
        options = []
        for index, argument in enumerate(self._argv):
            if argument == ARGS_PLACEHOLDER:
                options += [
                    Option(
                        format_option_name(key, self._style),
                        index,
                        format_arguments(key, value, self._style),
                        key,
                        value,
                    )
                    for key, value in self._remaining_values.items()
                ]
            elif index > self._substitution.script_index and (name := self._match_option_name(argument)):
                options.append(self._read_option(name, index))
        return options

    def _match_option_name(self, argument: str) -> str | None:
        match = (HYDRA_KEY if self._style == "hydra" else OPTION_NAME).match(argument)
        return match[0] if match and not find_placeholders([match[0]]) else None

    def _read_option(self, name: str, index: int) -> Option:
        end_index = index + 1
        while (
            self._argv[index] == name
            and end_index < len(self._argv)
            and self._argv[end_index] != ARGS_PLACEHOLDER
            and not OPTION_NAME.match(self._argv[end_index])
        ):
            end_index += 1
        template = " ".join(self._argv[index:end_index])
        arguments = [
            part
            for position in range(index, end_index)
            for part in self._substitution.expand_argument(position)
        ]
        match = PLACEHOLDER.fullmatch(template[len(name) + 1 :])
        if match and match[1] and (values := lookup_key(self._substitution.config, match[1])):
            return Option(name, index, arguments, match[1], values[0], template)
        return Option(name, index, arguments, template=template)


def validate_distinct_configs(
    argv: Sequence[str], configs: Iterable[dict[str, Any]], style: ArgumentStyle
) -> None:
    """Reject two configs that differ only in omitted values, unless the command names a Python script."""
    script_index, placeholders = find_script_index(argv), find_placeholders(argv)
    is_python = argv[script_index].endswith(".py") or argv[script_index - 1] in ("-m", "--module")
    if is_python or placeholders & {"config", "arm"}:
        return
    disabled_keys_by_values: dict[str, set[str]] = {}
    for config in configs:
        leaves = dict(iter_leaves(config))
        passed_values = {
            key: value
            for key, value in leaves.items()
            if format_arguments(key, value, style) or has_placeholder(key, placeholders)
        }
        disabled_keys = {key for key, value in leaves.items() if value is False and key not in passed_values}
        other_keys = disabled_keys_by_values.setdefault(to_canonical_json(passed_values), disabled_keys)
        if key := min(disabled_keys ^ other_keys, default=None):
            raise TemplateError(
                f"{{args}} omits {key}: false, so {argv[script_index]} receives the same arguments as for a "
                f"configuration in which {key} is null or absent. Use style: equals, or a negated flag."
            )


def validate_test_options(
    train_argv: Sequence[str], test_argv: Sequence[str], config: dict[str, Any], style: ArgumentStyle
) -> None:
    """Reject an option that only the test command has, such as `--split test`, if {args} overrides it."""
    substitution = Substitution(
        test_argv, config, get_example_placeholders(is_test=True), style, is_test=True
    )
    for first, second in CommandOptions(substitution).list_duplicates():
        is_overridden = second.arguments and not _has_same_value(first, second)
        if first.template and is_overridden and f" {first.template} " not in f" {' '.join(train_argv)} ":
            raise _build_override_error(first, second, "Move the option after {args}")


def _build_override_error(first: Option, second: Option, fix: str) -> TemplateError:
    return TemplateError(
        f"'{first.template}' has no effect, because {{args}} follows it and repeats the option with the "
        f"config's {second.key}: {format_value(second.value)}. {fix}."
    )


def _has_same_value(first: Option, second: Option) -> bool:
    def list_values(option: Option) -> list[str]:
        inline_value = option.arguments[0].partition("=")[2]
        return [inline_value] if inline_value else option.arguments[1:]

    return bool(first.arguments and second.arguments) and list_values(first) == list_values(second)
