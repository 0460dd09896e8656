"""Observes absl.flags."""

from functools import wraps
from typing import Any

from orchestrator.tasks.script_task.runtime.parser_hooks import consumption
from orchestrator.tasks.script_task.runtime.parser_hooks.observed_parse import (
    ObservedParse,
    Option,
    abort_parse,
    format_item,
    print_adaptation,
)
from orchestrator.tasks.script_task.runtime.parser_hooks.processes import is_called_by_library


def patch_module(module: Any) -> None:
    parse_flags = module.FlagValues.__call__

    @wraps(parse_flags)
    def parse_and_validate(flag_values: Any, argv: Any, known_only: bool = False) -> Any:
        if not isinstance(argv, list | tuple) or not argv:
            return parse_flags(flag_values, argv, known_only)

        def find_flag(option: Option) -> Any:
            names = [name.lstrip("-") for name in option.list_spellings()]
            names += [name[2:] for name in names if name.startswith("no") and isinstance(option.value, bool)]
            return next((flag_values[name] for name in names if name in flag_values), None)

        parse = ObservedParse(argv[1:], is_command_line=isinstance(argv, consumption.UnknownArguments))
        flags = {}
        with parse.tolerate_errors():
            flags = parse.bind_options(
                find_flag, lambda flag: None if isinstance(flag, module.MultiFlag) else flag.name
            )
            for option, flag in flags.items():
                _adapt_option(module, parse, option, flag)
        remaining_arguments = parse_flags(flag_values, [argv[0], *parse.arguments], known_only)
        with parse.tolerate_errors():
            for option, flag in flags.items() if parse.options else ():
                if _needs_assignment(module, option, flag):
                    flag_values.__setattr__(flag.name, option.value)
                    print_adaptation(option, f"assigned {option.value!r} to the parsed option")
                elif not _is_negation(option, flag):
                    parse.validate_value(option, flag.value)
            parse.record_consumption(
                lambda option: (
                    find_flag(option) is not None
                    or (bool(option.arguments) and option.arguments[0] not in remaining_arguments)
                ),
                is_library=known_only and is_called_by_library(),
            )
        is_tracked = known_only and parse.is_command_line
        return consumption.UnknownArguments(remaining_arguments) if is_tracked else remaining_arguments

    module.FlagValues.__call__ = parse_and_validate


def _is_negation(option: Option, flag: Any) -> bool:
    return option.name.lstrip("-").replace("-", "_") == f"no{flag.name}"


def _needs_assignment(module: Any, option: Option, flag: Any) -> bool:
    """Return whether no argument expresses the option's value."""
    return (option.value is None and bool(option.arguments) and flag.default != "null") or (
        option.value == [] and isinstance(flag, module.MultiFlag)
    )


def _adapt_option(module: Any, parse: ObservedParse, option: Option, flag: Any) -> None:
    value = option.value
    if _needs_assignment(module, option, flag):
        parse.remove_arguments(option)
    elif isinstance(value, bool) and flag.boolean:
        flag_value = value != _is_negation(option, flag)
        if option.texts or (not option.arguments and (option.aliases or flag.value is not flag_value)):
            parse.replace_arguments(option, [f"--{flag.name}={format_item(flag_value)}"])
    elif isinstance(value, list):
        items = [format_item(item) for item in value]
        if isinstance(flag, module.MultiFlag):
            parse.replace_arguments(option, [f"{option.name}={item}" for item in items])
        elif isinstance(flag.parser, module.BaseListParser):
            text = ("," if isinstance(flag.parser, module.ListParser) else " ").join(items)
            if (parsed := flag.parser.parse(text)) != items:
                abort_parse(option, parsed, "An item contains the separator of the list. Use a multi flag.")
            parse.replace_arguments(option, [f"{option.name}={text}"])
        elif len(option.texts) > 1:
            abort_parse(option, option.texts[0], "The flag takes one value. Use a list flag or a multi flag.")
