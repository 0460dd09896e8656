"""Observes argparse, and the parsers that are built on it, such as HfArgumentParser."""

import argparse
import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

from orchestrator.tasks.script_task.runtime.parser_hooks import consumption, option_reads
from orchestrator.tasks.script_task.runtime.parser_hooks.argparse_actions import (
    ActionAdapter,
    find_action,
    get_destination,
)
from orchestrator.tasks.script_task.runtime.parser_hooks.observed_parse import ObservedParse
from orchestrator.tasks.script_task.runtime.parser_hooks.processes import (
    get_description,
    is_called_by_library,
)

_parent_parse: ContextVar[ObservedParse | None] = ContextVar("parent_parse", default=None)


def patch_module(module: Any) -> None:
    for name in ("parse_known_args", "parse_known_intermixed_args"):
        setattr(module.ArgumentParser, name, _wrap_method(getattr(module.ArgumentParser, name)))


def _wrap_method(parse_known_args: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(parse_known_args)
    def parse_and_validate(parser: Any, args: Any = None, namespace: Any = None) -> Any:
        if any(base.__module__.startswith("jsonargparse") for base in type(parser).__mro__):
            return parse_known_args(parser, args, namespace)
        parent, is_remainder = _parent_parse.get(), isinstance(args, consumption.UnknownArguments)
        arguments = sys.argv[1:] if args is None else list.copy(args) if is_remainder else list(args)
        parse = ObservedParse(
            arguments,
            is_command_line=is_remainder or (parent is not None and parent.is_command_line),
            subcommands=[
                name
                for action in parser._actions
                if action.nargs == argparse.PARSER
                for name in action.choices or ()
            ],
        )
        actions, adapters = {}, []
        with parse.tolerate_errors():
            if parse.options and _is_launcher(parser, arguments, parse):
                for launcher_parse in filter(None, (parse, parent)):
                    launcher_parse.options = []
                consumption.discard_states()
            actions = parse.bind_options(lambda option: find_action(parser, option), get_destination)
            adapters = [ActionAdapter(parse, parser, option, action) for option, action in actions.items()]
            for adapter in adapters:
                adapter.adapt_arguments()
        token = _parent_parse.set(parse)
        try:
            namespace, unknown_arguments = parse_known_args(parser, parse.arguments, namespace)
        finally:
            _parent_parse.reset(token)
        with parse.tolerate_errors():
            for adapter in adapters if parse.options else ():
                adapter.complete_namespace(namespace)
            for option, action in actions.items() if parse.options else ():
                if option.key and get_destination(action) and type(namespace) is argparse.Namespace:
                    must_be_read = option.must_be_parsed and not get_description()["test_reads_config"]
                    option_reads.observe_option(action.dest, option.key, must_be_read=must_be_read)
            parse.record_consumption(
                lambda option: find_action(parser, option) is not None, is_library=is_called_by_library()
            )
        if parent is None and parse.is_command_line:
            unknown_arguments = consumption.UnknownArguments(unknown_arguments)
        return namespace, unknown_arguments

    return parse_and_validate


def _is_launcher(parser: Any, arguments: list[str], parse: ObservedParse) -> bool:
    """Return whether `parser` collects the options in a remainder that follows the name of a program."""
    if not any(
        action.nargs == argparse.REMAINDER and not action.option_strings for action in parser._actions
    ):
        return False
    remaining_count = 0  # of the values of the preceding option
    for argument in arguments[: parse.options[0].index]:
        if argument.startswith("-"):
            action = parser._option_string_actions.get(argument)
            nargs = 0 if action is None else action.nargs
            remaining_count = nargs if isinstance(nargs, int) else 1
        elif remaining_count:
            remaining_count -= 1
        else:
            return True
    return False
