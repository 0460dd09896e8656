"""Observes Python Fire, which parses each value as a Python literal."""

import inspect
import math
from collections.abc import Callable
from functools import wraps
from typing import Any

from orchestrator.tasks.script_task.runtime.parser_hooks import consumption
from orchestrator.tasks.script_task.runtime.parser_hooks.observed_parse import ObservedParse, Option
from orchestrator.tasks.script_task.runtime.parser_hooks.values import is_disabled


def patch_module(module: Any) -> None:
    make_parse_function = module._MakeParseFn

    @wraps(make_parse_function)
    def make_adapting_function(function: Any, metadata: Any) -> Callable[[list[str]], Any]:
        parse_function = make_parse_function(function, metadata)

        def adapt_and_parse(arguments: list[str]) -> Any:
            parse = ObservedParse(arguments, is_command_line=True)
            with parse.tolerate_errors():
                _adapt_options(module, parse, function, metadata)
            return parse_function(parse.arguments)

        return adapt_and_parse

    module._MakeParseFn = make_adapting_function


def _adapt_options(module: Any, parse: ObservedParse, function: Any, metadata: Any) -> None:
    spec = module.inspectutils.GetFullArgSpec(function)
    defaults = dict.fromkeys([*spec.args, *spec.kwonlyargs], inspect.Parameter.empty)
    defaults |= dict(zip(reversed(spec.args), reversed(spec.defaults), strict=False)) | spec.kwonlydefaults
    has_custom_parsers = bool(metadata.get(module.decorators.FIRE_PARSE_FNS))

    def find_parameter(option: Option) -> str | None:
        name = option.name.lstrip("-").replace("-", "_")
        if name in defaults or (
            spec.varkw and (option.arguments or not consumption.is_consumed(option.key or ""))
        ):
            return name
        matches = [parameter for parameter in defaults if parameter[0] == name]
        return matches[0] if len(matches) == 1 else None

    for option, name in parse.bind_options(find_parameter, lambda name: name).items():
        default = defaults.get(name, inspect.Parameter.empty)
        if option.value is None and not option.arguments:
            if name in defaults and not is_disabled(default):
                parse.replace_arguments(option, [f"--{name}=None"])
        elif not has_custom_parsers and _needs_literal(module, option, default):
            parse.replace_arguments(option, [f"--{name}={_format_literal(option.value)}"])
    parse.record_consumption(
        lambda option: find_parameter(option) is not None or option.name.removeprefix("--no") in defaults
    )


def _needs_literal(module: Any, option: Option, default: Any) -> bool:
    value = option.value
    if not option.arguments:
        return default is not False or bool(option.aliases)
    # A string may be a literal, such as "(1, 2)". A default such as "true" shows that the script expects one.
    if isinstance(value, str) or (isinstance(default, str) and default in ("true", "false", "null")):
        return False
    if not option.texts:
        return value is not True
    return len(option.texts) > 1 or module.parser.DefaultParseValue(option.texts[0]) != value


def _format_literal(value: Any) -> str:
    return "1e999" if value == math.inf else repr(value)
