"""Expresses a config value in the syntax of one argparse action."""

import argparse
import json
import re
from typing import Any

from orchestrator.tasks.script_task.runtime.parser_hooks.observed_parse import (
    ObservedParse,
    Option,
    abort_parse,
    format_item,
    print_adaptation,
)
from orchestrator.tasks.script_task.runtime.parser_hooks.values import (
    BOOLEAN_WORDS,
    is_disabled,
    read_boolean_word,
)

NEGATION_PREFIXES = ("--no-", "--no_", "--no")
NEGATIVE_NAME = re.compile(r"-*(no[nt]?[-_]|dont|disable|without|skip)", re.IGNORECASE)
UNSET: Any = object()


def find_action(parser: Any, option: Option) -> Any:
    actions = parser._option_string_actions
    for name in option.list_spellings():
        if name in actions:
            return actions[name]
    if option.value is False:
        negations = [prefix + name[2:] for name in option.list_spellings() for prefix in ("--no-", "--no_")]
        if action := next((actions[name] for name in negations if name in actions), None):
            return action if action.nargs == 0 else None
    matches = {action for name, action in actions.items() if name.startswith(option.name)}
    if parser.allow_abbrev and len(matches) == 1:
        action = matches.pop()
        return action if option.arguments or (option.value is False and action.nargs == 0) else None
    return None


def get_destination(action: Any) -> str | None:
    replacing_types = (argparse._StoreAction, argparse._StoreConstAction, argparse.BooleanOptionalAction)
    return action.dest if isinstance(action, replacing_types) else None


class ActionAdapter:
    def __init__(self, parse: ObservedParse, parser: Any, option: Option, action: Any) -> None:
        self._parse, self._parser, self._option, self._action = parse, parser, option, action
        self._default = parser.get_default(action.dest)
        names = [name for name in option.list_spellings() if name in action.option_strings]
        names += [name for name in action.option_strings if name.startswith(option.name)]
        self._name = names[0] if names else None  # None if the parser has only the negated flag
        self._assigned_value = UNSET  # a value that no argument expresses

    def adapt_arguments(self) -> None:
        value = self._option.value
        if self._name is None:
            self._replace_arguments(self._action.option_strings[:1])
        elif value is None:
            self._adapt_null()
        elif isinstance(value, bool) and self._action.nargs == 0:
            self._adapt_flag(self._name)
        elif isinstance(value, bool) and get_destination(self._action):
            self._adapt_boolean()
        elif isinstance(value, list):
            self._adapt_list(self._name)

    def complete_namespace(self, namespace: Any) -> None:
        """Assign the value that no argument expresses, and validate the parsed value."""
        option, action = self._option, self._action
        parsed = getattr(namespace, action.dest, None)
        if self._assigned_value is not UNSET:
            self._assign_value(namespace, self._assigned_value)
        elif self._name is None or parsed is None:
            return
        elif action.nargs != 0:
            self._parse.validate_value(option, parsed)
        elif isinstance(option.value, bool) and isinstance(action, argparse._StoreConstAction):
            self._complete_flag(namespace, parsed)
        elif isinstance(action, argparse.BooleanOptionalAction) and not NEGATIVE_NAME.match(option.name):
            self._parse.validate_value(option, parsed)

    def _complete_flag(self, namespace: Any, parsed: Any) -> None:
        option, action = self._option, self._action
        is_own_key = str(option.key).replace("-", "_") == action.dest
        if action.const is False and is_own_key and not NEGATIVE_NAME.match(option.name):
            fix = (
                f"{option.name} is a store_false flag. To state whether the flag is given, name the key "
                f"'{option.name}'."
            )
            abort_parse(option, not option.value, fix)
        if (parsed == action.const) == option.value:
            return
        if option.value:
            abort_parse(option, parsed, "A later option of the command overrides it. Remove one of them.")
        if isinstance(action.const, bool):
            self._assign_value(namespace, not action.const)
        else:
            abort_parse(option, parsed, "That is the script's default. Use the flag of the intended value.")

    def _assign_value(self, namespace: Any, value: Any) -> None:
        setattr(namespace, self._action.dest, value)
        print_adaptation(self._option, f"assigned {value!r} to the parsed option")

    def _replace_arguments(self, arguments: list[str]) -> None:
        self._parse.replace_arguments(self._option, arguments)

    def _convert_text(self, text: str) -> Any:
        try:
            return self._parser._get_value(self._action, text)
        except (Exception, SystemExit):  # a script's `type` may raise anything
            return UNSET

    def _adapt_null(self) -> None:
        handles_null = "null" in (self._default, *(self._action.choices or ()))
        if self._option.arguments and not handles_null and self._convert_text("null") is not None:
            self._parse.remove_arguments(self._option)
            self._assigned_value = None

    def _adapt_flag(self, name: str) -> None:
        option, action = self._option, self._action
        if option.value:
            if option.texts:
                self._replace_arguments([name])
            return
        is_negative = any(
            name == prefix + other[2:] for other in action.option_strings for prefix in NEGATION_PREFIXES
        )
        opposite_names = [
            other
            for other in action.option_strings
            for prefix in NEGATION_PREFIXES
            if other == prefix + name[2:] or name == prefix + other[2:]
        ]
        omitted_value = is_negative
        if isinstance(action.const, bool):
            omitted_value = not action.const
            opposite_names = [
                other.option_strings[0]
                for other in self._parser._actions
                if other.dest == action.dest and other.nargs == 0 and other.const is omitted_value
            ]
        needs_opposite = self._default is not omitted_value or option.aliases
        self._replace_arguments(opposite_names[:1] if needs_opposite else [])

    def _adapt_boolean(self) -> None:
        option, action, default = self._option, self._action, self._default
        if option.arguments and not option.texts and action.nargs is not None:
            return  # the option's value is optional
        parsed_default = self._convert_text(default) if isinstance(default, str) else default
        if (
            not option.arguments
            and default is not None
            and is_disabled(parsed_default)
            and not option.aliases
        ):
            return
        words = [*option.texts, *BOOLEAN_WORDS[option.value], ""]
        if action.type not in (None, str):
            accepts_integers = default in (0, 1) or (default is None and bool(option.arguments))
            for word in words:
                result = self._convert_text(word)
                if result is option.value or (
                    accepts_integers and type(result) is int and result == option.value
                ):
                    self._replace_arguments([f"{self._name}={word}"])
                    return
        elif isinstance(default, bool):
            self._parse.remove_arguments(option)
            self._assigned_value = option.value
        elif choices := [item for item in action.choices or () if read_boolean_word(item) is option.value]:
            self._replace_arguments([f"{self._name}={choices[0]}"])
        elif str(default).lower() in ("true", "false"):
            word = str(option.value)
            self._replace_arguments([f"{self._name}={word.lower() if default.islower() else word}"])
        elif option.texts == ["false"]:
            fix = "Give the script's option a boolean type. If it expects a string, write 'false' in quotes."
            abort_parse(option, "false", fix)

    def _adapt_list(self, name: str) -> None:
        option, action = self._option, self._action
        items = [format_item(item) for item in option.value]
        is_json = option.texts == [json.dumps(option.value, ensure_ascii=False)]
        takes_several = action.nargs not in (None, argparse.OPTIONAL)
        is_appending = isinstance(action, argparse._AppendAction)
        if not (takes_several or is_appending):
            if get_destination(action):
                self._adapt_single_argument(name, items, is_json)
        elif is_json and isinstance(self._convert_text(option.texts[0]), list):
            return  # the option's type parses the whole list
        elif not items and (is_appending or action.nargs == argparse.ONE_OR_MORE):
            self._parse.remove_arguments(option)
            self._assigned_value = []
        elif not takes_several:
            self._replace_arguments([f"{name}={item}" for item in items])
        elif is_appending and all(isinstance(item, list) for item in option.value):
            self._replace_arguments(
                [text for item in option.value for text in (name, *map(format_item, item))]
            )
        elif isinstance(action.nargs, int) and action.nargs != len(items):
            abort_parse(option, items[: action.nargs], f"The option takes {action.nargs} values.")
        elif is_json:
            self._replace_arguments([name, *items])

    def _adapt_single_argument(self, name: str, items: list[str], is_json: bool) -> None:
        """Find the text that the option's `type` converts to the list."""
        option = self._option
        sent_texts = option.texts if len(option.texts) == 1 else []
        for text in [*sent_texts, ",".join(items), json.dumps(option.value), " ".join(items)]:
            result = self._convert_text(text)
            if isinstance(result, list | tuple) and (list(result) in (option.value, items)):
                self._replace_arguments([f"{name}={text}"])
                return
        result = self._convert_text(option.texts[0]) if option.texts else None
        first_item = result[0] if isinstance(result, list | tuple) and result else None
        if len(option.texts) > 1 or (is_json and isinstance(first_item, str) and first_item.startswith("[")):
            fix = "The option takes one value. Give it nargs='+', or write the list as a string."
            abort_parse(option, option.texts[0] if result is UNSET else result, fix)
