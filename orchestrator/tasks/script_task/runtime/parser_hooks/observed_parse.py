"""One call of a parser: the options that it receives, and the changes to its arguments."""

import json
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from orchestrator.tasks.script_task.runtime import channel
from orchestrator.tasks.script_task.runtime.parser_hooks import consumption
from orchestrator.tasks.script_task.runtime.parser_hooks.processes import (
    find_sequence,
    get_description,
    is_script_process,
)
from orchestrator.tasks.script_task.runtime.parser_hooks.values import is_disabled, is_misparsed


class Option:
    """An option of the command. `key` is None unless the option's value is a value of the config."""

    def __init__(self, fields: dict[str, Any], index: int) -> None:
        self.name: str = fields["name"]
        self.arguments: list[str] = fields["arguments"]  # empty if {args} omits the value
        self.key: str | None = fields["key"]
        self.value: Any = fields["value"]
        self.has_placeholder: bool = fields["has_placeholder"]
        self.must_be_parsed: bool = fields["must_be_parsed"]
        self.index = index  # in the parser's arguments
        self.aliases: list[Option] = []  # the other options that set the same destination

    @property
    def texts(self) -> list[str]:
        """The unparsed values."""
        first_argument = self.arguments[0] if self.arguments else self.name
        return self.arguments[1:] if first_argument == self.name else [first_argument[len(self.name) + 1 :]]

    def list_spellings(self) -> list[str]:
        """Return the names that may denote this option. Only an omitted option can be respelled."""
        if self.arguments:
            return [self.name]
        return [self.name, self.name.replace("_", "-"), self.name[:2] + self.name[2:].replace("-", "_")]


class ObservedParse:
    def __init__(
        self, arguments: Sequence[str], *, is_command_line: bool = False, subcommands: Collection[str] = ()
    ) -> None:
        """`is_command_line` states that `arguments` derive from the command line, even if they are empty."""
        self._arguments = arguments = list(arguments)
        self._replacements: dict[Option, list[str]] = {}
        self.options: list[Option] = []
        self.is_command_line = False
        if not is_script_process():
            return
        suffix = get_description()["suffix"]
        self.is_command_line = (
            is_command_line
            or arguments == sys.argv[1:]
            or (bool(suffix) and find_sequence(arguments, suffix) is not None)
        )
        end_index = next(
            (
                index
                for index, argument in enumerate(arguments)
                if argument in subcommands or argument == "--"
            ),
            len(arguments),
        )
        next_index = len(arguments)
        for fields in reversed(get_description()["options"]):
            if not fields["arguments"]:
                if self.is_command_line:
                    self.options.insert(0, Option(fields, min(next_index, end_index)))
            elif (index := find_sequence(arguments[:next_index], fields["arguments"])) is not None:
                next_index = index
                if index < end_index:
                    self.options.insert(0, Option(fields, index))

    @property
    def arguments(self) -> list[str]:
        """The arguments to parse."""
        arguments = list(self._arguments)
        for option in reversed(self.options):
            if option in self._replacements:
                arguments[option.index : option.index + len(option.arguments)] = self._replacements[option]
        return arguments

    @contextmanager
    def tolerate_errors(self) -> Iterator[None]:
        """Stop observing this parse if the library's internals are not as expected."""
        try:
            yield
        except Exception as error:
            print(f"orchestrator: cannot inspect the script's parser: {error!r}", file=sys.stderr)
            self.record_consumption(lambda _: True)
            self.options = []

    def bind_options(
        self, find_target: Callable[[Option], Any], get_destination: Callable[[Any], Any]
    ) -> dict[Option, Any]:
        """Return the parser's definition of each config option whose value the script must receive.

        `get_destination` returns None for a definition that accumulates its values.
        """
        targets = {option: target for option in self.options if (target := find_target(option)) is not None}
        options_by_destination: dict[Any, list[Option]] = {}
        for option, target in targets.items():
            options_by_destination.setdefault(get_destination(target), []).append(option)
        options_by_destination.pop(None, None)
        overridden_options = set()
        for options in options_by_destination.values():
            for index, option in enumerate(options):
                option.aliases = [alias for alias in options if alias is not option]
                for later_option in options[index + 1 :]:
                    if get_description()["is_test"] and later_option.key is None:
                        overridden_options.add(option)
                    else:
                        _validate_precedence(option, later_option)
        return {
            option: target
            for option, target in targets.items()
            if option.key is not None
            and option not in overridden_options
            and (option.arguments or not any(alias.key for alias in option.aliases))
        }

    def replace_arguments(self, option: Option, arguments: list[str]) -> None:
        if arguments != option.arguments:
            self._replacements[option] = arguments
            print_adaptation(option, f"passed {' '.join(arguments)!r}" if arguments else "omitted the option")

    def remove_arguments(self, option: Option) -> None:
        """Remove an option whose value the caller assigns after the parse."""
        self._replacements[option] = []

    def record_consumption(self, is_consumed: Callable[[Option], bool], *, is_library: bool = False) -> None:
        """A library's partial parser that knows none of the options is not one of the script's parsers."""
        if is_library and not any(map(is_consumed, self.options)):
            return
        if states := {
            option.key: (consumption.CONSUMED if is_consumed(option) else consumption.IGNORED, option.value)
            for option in self.options
            if option.key and option.must_be_parsed
        }:
            consumption.record_states(states)

    def validate_value(self, option: Option, parsed: Any) -> None:
        """Stop the run if `parsed` contradicts the config's value."""
        if option.arguments or option in self._replacements:
            if is_misparsed(option.value, parsed):
                abort_parse(option, parsed, "Correct the type of the script's option, or the config's value.")
        elif not is_disabled(parsed):
            abort_parse(
                option,
                parsed,
                "{args} omits null, so the script uses its default. To pass None, add "
                f"{option.name}={{{option.key}}} to the command. To use the default, write its value in the "
                "config, or remove the key."
                if option.value is None
                else "The option cannot be set to false. Write the value that disables it in the config.",
            )


def _validate_precedence(option: Option, later_option: Option) -> None:
    if (
        option.arguments
        and later_option.arguments
        and (option.has_placeholder or option.key)
        and (option.key or later_option.key)
        and option.texts != later_option.texts
        and option.texts
    ):
        channel.abort_run(
            f"'{' '.join(option.arguments)}' has no effect, because the command continues with "
            f"'{' '.join(later_option.arguments)}', which is the same option. Remove one of them."
        )


def print_adaptation(option: Option, action: str) -> None:
    if channel.read_settings().get("forbids_adaptation"):
        channel.abort_run(
            f"this run has results from an earlier release, whose script did not receive {option.key}: "
            f"{json.dumps(option.value)}. Use --fresh to archive them and start again."
        )
    print(f"orchestrator: {action}, because '{option.key}' is {json.dumps(option.value)}", file=sys.stderr)


def abort_parse(option: Option, parsed: Any, fix: str) -> NoReturn:
    sent = f"sent as '{' '.join(option.arguments)}'" if option.arguments else "sent by omitting the option"
    channel.abort_run(
        f"the config has {option.key}: {json.dumps(option.value)}, {sent}, but the script parsed it as "
        f"{parsed!r}. {fix}"
    )


def format_item(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
