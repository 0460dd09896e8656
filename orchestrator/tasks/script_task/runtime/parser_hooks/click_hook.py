"""Observes click, and the copy of it that typer contains."""

from functools import wraps
from typing import Any

from orchestrator.tasks.script_task.runtime.parser_hooks.observed_parse import (
    ObservedParse,
    Option,
    format_item,
    print_adaptation,
)


def patch_module(module: Any) -> None:
    parse_args = module.Command.parse_args

    @wraps(parse_args)
    def parse_and_validate(command: Any, context: Any, args: list[str]) -> Any:
        def find_parameter(option: Option) -> Any:
            matches = (
                parameter
                for name in option.list_spellings()
                for parameter in command.params
                if name in (*parameter.opts, *parameter.secondary_opts)
            )
            return next(matches, None)

        parse = ObservedParse(
            args, is_command_line=context.parent is not None, subcommands=getattr(command, "commands", ())
        )
        parameters = {}
        with parse.tolerate_errors():
            parameters = parse.bind_options(
                find_parameter, lambda parameter: None if parameter.multiple else parameter.name
            )
            for option, parameter in parameters.items():
                _adapt_option(parse, option, parameter)
        remaining_arguments = parse_args(command, context, parse.arguments)
        with parse.tolerate_errors():
            for option, parameter in parameters.items() if parse.options else ():
                if parameter.name in context.params:
                    _complete_value(parse, option, parameter, context.params)
            if not context.ignore_unknown_options:
                parse.record_consumption(lambda option: find_parameter(option) is not None)
        return remaining_arguments

    module.Command.parse_args = parse_and_validate


def _needs_assignment(option: Option, parameter: Any) -> bool:
    """Return whether no argument expresses the option's value."""
    return (option.value is None and bool(option.arguments) and parameter.default != "null") or (
        option.value == [] and parameter.multiple
    )


def _is_negation(option: Option, parameter: Any) -> bool:
    return not set(option.list_spellings()).isdisjoint(parameter.secondary_opts)


def _adapt_option(parse: ObservedParse, option: Option, parameter: Any) -> None:
    value, name = option.value, option.name if option.arguments else parameter.opts[0]
    if _needs_assignment(option, parameter):
        parse.remove_arguments(option)
    elif isinstance(value, bool) and parameter.is_flag:
        is_negation = _is_negation(option, parameter)
        opposite_names = parameter.opts if is_negation else parameter.secondary_opts
        needs_opposite = parameter.default is not is_negation or option.aliases
        parse.replace_arguments(option, [name] if value else opposite_names[:1] if needs_opposite else [])
    elif isinstance(value, bool) and not option.texts and getattr(parameter.type, "name", "") == "boolean":
        parse.replace_arguments(option, [f"{name}={format_item(value)}"])
    elif isinstance(value, list) and parameter.multiple:
        rows = [item if isinstance(item, list) else [item] for item in value]
        parse.replace_arguments(option, [text for row in rows for text in (name, *map(format_item, row))])
    elif isinstance(value, list) and parameter.nargs > 1:
        parse.replace_arguments(option, [name, *map(format_item, value)])


def _complete_value(parse: ObservedParse, option: Option, parameter: Any, values: dict[str, Any]) -> None:
    parsed = values[parameter.name]
    if _needs_assignment(option, parameter):
        values[parameter.name] = None if option.value is None else ()
        print_adaptation(option, f"assigned {values[parameter.name]!r} to the parsed option")
    elif not parameter.is_flag:
        parse.validate_value(option, parsed)
    elif isinstance(parsed, bool) and not _is_negation(option, parameter):
        # A flag such as --no-bias may store False in a parameter with another name.
        if option.name.lstrip("-").replace("-", "_") != parameter.name:
            return
        if option.value is False and parsed:
            values[parameter.name] = False
            print_adaptation(option, "assigned False to the parsed option")
        else:
            parse.validate_value(option, parsed)
