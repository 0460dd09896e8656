"""Replaces the placeholders in each argument of a command template with their values."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.base.config_values import iter_leaves, lookup_key
from orchestrator.base.formatting import nearest_hint
from orchestrator.study.schema import ArgumentStyle
from orchestrator.tasks.script_task.arguments import (
    format_argument_value,
    format_arguments,
    format_hydra_value,
)
from orchestrator.tasks.script_task.launchers import find_script_index
from orchestrator.tasks.script_task.placeholders import OVERRIDABLE_PLACEHOLDERS
from orchestrator.tasks.script_task.template import (
    ARGS_PLACEHOLDER,
    PLACEHOLDER,
    TemplateError,
    find_placeholders,
)

TEST_PLACEHOLDERS = ("best_epoch", "split")
HYDRA_LIST_DELIMITER = re.compile(r"(\[\s*|\s*\]|\s*,\s*)")
# Quotes, a function call or a mapping, which the template's author has to quote.
HYDRA_SYNTAX = re.compile(r"""['"(\\]|(?<!\$)\{\{""")
HYDRA_PLAIN_TEXT = re.compile(r"[\w/.+-]*", re.ASCII)


class Substitution:
    def __init__(
        self,
        argv: Sequence[str],
        config: dict[str, Any],
        builtin_values: Mapping[str, object],
        style: ArgumentStyle,
        is_test: bool,
    ) -> None:
        self.argv, self.config, self._builtin_values = argv, config, builtin_values
        self.style: ArgumentStyle = style
        self.is_test = is_test
        self.placeholders = find_placeholders(argv)
        self.script_index = find_script_index(argv)
        # The placeholder of a group expands to its value only, without its nested keys.
        passed_keys = {
            key
            for name in self.placeholders - {"args"}
            for value in lookup_key(config, name)
            for key, _ in iter_leaves(value, name)
        }
        self.remaining_values = {key: value for key, value in iter_leaves(config) if key not in passed_keys}

    def expand_from(self, start_index: int) -> list[str]:
        return [part for index in range(start_index, len(self.argv)) for part in self.expand_argument(index)]

    def expand_argument(self, index: int) -> list[str]:
        argument = self.argv[index]
        if argument == ARGS_PLACEHOLDER:
            return [
                part
                for key, value in self.remaining_values.items()
                for part in format_arguments(key, value, self.style)
            ]
        key, separator, value = argument.partition("=")
        if self.style != "hydra" or index <= self.script_index or not separator or argument.startswith("-"):
            return [self._substitute_placeholders(argument)]
        return [f"{self._substitute_placeholders(key)}={self._expand_hydra_value(value)}"]

    def _expand_hydra_value(self, text: str) -> str:
        """Quote a substituted value, because Hydra would parse = or , in a path as override syntax."""
        if (match := PLACEHOLDER.match(text)) and match[1]:
            is_whole_value = match[0] == text
            return format_hydra_value(
                self._resolve_placeholder(match[1]) if is_whole_value else self._substitute_placeholders(text)
            )
        if HYDRA_SYNTAX.search(text):
            return self._substitute_placeholders(text)
        items = HYDRA_LIST_DELIMITER.split(text) if text.startswith("[") else [text]
        return "".join(map(self._expand_hydra_item, items))

    def _expand_hydra_item(self, text: str) -> str:
        values = [self._resolve_placeholder(name) for name in find_placeholders([text])]
        needs_quotes = any(
            isinstance(value, str) and not HYDRA_PLAIN_TEXT.fullmatch(value) for value in values
        )
        expanded_text = self._substitute_placeholders(text)
        return format_hydra_value(expanded_text) if needs_quotes else expanded_text

    def _substitute_placeholders(self, text: str) -> str:
        return PLACEHOLDER.sub(
            lambda match: (
                match[0][0]
                if match[1] is None
                else format_argument_value(self._resolve_placeholder(match[1]))
            ),
            text,
        )

    def _resolve_placeholder(self, name: str) -> Any:
        config_matches = lookup_key(self.config, name)
        if name in self._builtin_values and config_matches:
            if name not in OVERRIDABLE_PLACEHOLDERS:
                raise TemplateError(
                    f"{{{name}}} is built in, but the config also has a key '{name}'. Remove one of them."
                )
            if name == "split":
                raise TemplateError(
                    "{split} is ambiguous: it is the split to evaluate, but the config also has a key "
                    "'split'. Rename the config key."
                )
        if name == "args":
            raise TemplateError("{args} expands to several arguments, so it must be a separate argument.")
        if config_matches:
            return config_matches[0]
        if name in self._builtin_values:
            return self._builtin_values[name]
        if name in TEST_PLACEHOLDERS and not self.is_test:
            raise TemplateError(
                f"{{{name}}} is available only in task.test, because it has no value during training."
            )
        hint = nearest_hint(name, ["args", *self._builtin_values, *dict(iter_leaves(self.config))])
        raise TemplateError(f"{{{name}}} has no value. {hint} For a literal brace, write it twice.")
