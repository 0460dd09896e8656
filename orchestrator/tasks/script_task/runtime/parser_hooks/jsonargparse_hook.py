"""Observes jsonargparse, which LightningCLI uses."""

import json
import sys
from contextvars import ContextVar
from functools import wraps
from typing import Any

from orchestrator.tasks.script_task.runtime.parser_hooks.observed_parse import (
    ObservedParse,
    Option,
    format_item,
)
from orchestrator.tasks.script_task.runtime.parser_hooks.values import is_disabled

# The segments that the parsed config adds for the arguments of a class.
IMPLICIT_SEGMENTS = ("init_args", "dict_kwargs")

_is_parsing = ContextVar("is_parsing", default=False)


def patch_module(module: Any) -> None:
    parse_args = module.ArgumentParser.parse_args

    @wraps(parse_args)
    def parse_and_validate(parser: Any, args: Any = None, *other_args: Any, **kwargs: Any) -> Any:
        if _is_parsing.get():  # a subcommand, or the arguments of a class
            return parse_args(parser, args, *other_args, **kwargs)
        parse = ObservedParse(sys.argv[1:] if args is None else args)
        options = [option for option in parse.options if option.key is not None]
        token = _is_parsing.set(True)
        try:
            with parse.tolerate_errors():
                for option in options:
                    if option.arguments:
                        _adapt_option(parse, parser, option)
            arguments = parse.arguments
            config = parse_args(parser, arguments, *other_args, **kwargs)
            # The defaults depend on the classes and files that the arguments select.
            with parse.tolerate_errors():
                for option in options:
                    values = _lookup_option(config, option)
                    if option.arguments or not values:
                        continue
                    if option.value is False and values[0] is not False:
                        _adapt_option(parse, parser, option)
                    elif option.value is None and not is_disabled(values[0]):
                        parse.replace_arguments(option, [f"{option.name}=null"])
            if parse.arguments != arguments:
                config = parse_args(parser, parse.arguments, *other_args, **kwargs)
        finally:
            _is_parsing.reset(token)
        with parse.tolerate_errors():
            for option in parse.bind_options(lambda option: option, _get_destination):
                for value in _lookup_option(config, option):
                    parse.validate_value(option, value)
            parse.record_consumption(
                lambda option: bool(
                    option.arguments or _find_action(parser, option) or _lookup_option(config, option)
                )
            )
        return config

    module.ArgumentParser.parse_args = parse_and_validate


def _get_destination(option: Option) -> str | None:
    return None if option.name.endswith("+") or option.name in ("-c", "--config") else option.name


def _adapt_option(parse: ObservedParse, parser: Any, option: Option) -> None:
    value, action = option.value, _find_action(parser, option)
    nargs = action.nargs if action else None
    if isinstance(value, bool) and nargs == 0:
        negations = [
            name for name in action.option_strings if name.startswith("--no") and name != option.name
        ]
        parse.replace_arguments(option, [option.name] if value else negations[:1])
    elif isinstance(value, list) and nargs not in (None, "?"):
        parse.replace_arguments(option, [option.name, *map(format_item, value)])
    elif isinstance(value, bool | list) and (option.texts or nargs is None or not value):
        parse.replace_arguments(option, [f"{option.name}={json.dumps(value, ensure_ascii=False)}"])


def _find_action(parser: Any, option: Option) -> Any:
    if action := parser._option_string_actions.get(option.name):
        return action
    subcommands = getattr(parser, "_subcommands_action", None)
    subparsers = subcommands.choices.values() if subcommands else ()
    return next(filter(None, (_find_action(subparser, option) for subparser in subparsers)), None)


def _lookup_option(config: Any, option: Option) -> list[Any]:
    """Return `[value]` for the parsed value of `option`, or [] if `config` has none."""
    return _lookup_path(config, option.name.lstrip("-").replace("-", "_").split("."))


def _lookup_path(config: Any, segments: list[str]) -> list[Any]:
    if not segments:
        return [config]
    entries = config if isinstance(config, dict) else getattr(config, "__dict__", {})
    if segments[0] in entries:
        return _lookup_path(entries[segments[0]], segments[1:])
    for name in (*IMPLICIT_SEGMENTS, entries.get("subcommand")):
        if name in entries and (values := _lookup_path(entries[name], segments)):
            return values
    return []
