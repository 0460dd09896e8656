"""Expands a command template to the script's arguments, and describes them for the parser hooks."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.study.schema import ArgumentStyle
from orchestrator.tasks.script_task.options import CommandOptions
from orchestrator.tasks.script_task.runtime.parser_hooks.option_reads import LOG_FILE
from orchestrator.tasks.script_task.substitution import Substitution
from orchestrator.tasks.script_task.template import find_placeholders, has_placeholder


def expand_template(
    argv: Sequence[str],
    config: dict[str, Any],
    builtin_values: Mapping[str, object],
    style: ArgumentStyle,
    *,
    is_test: bool = False,
) -> list[str]:
    """Substitute the placeholders in `argv`. {args} omits each config key that has a separate placeholder."""
    substitution = Substitution(argv, config, builtin_values, style, is_test)
    arguments = substitution.expand_from(0)
    CommandOptions(substitution).validate_options()
    return arguments


def describe_arguments(
    argv: Sequence[str],
    config: dict[str, Any],
    builtin_values: Mapping[str, object],
    style: ArgumentStyle,
    *,
    is_test: bool = False,
    test_keys: Collection[str] = (),
) -> dict[str, object]:
    """Return the runtime's setting "arguments". `test_keys` may be for the test command alone."""
    substitution = Substitution(argv, config, builtin_values, style, is_test)
    options = CommandOptions(substitution).list_effective_options()
    config_indices = [option.index for option in options if option.key is not None]
    # Hydra's syntax expresses every value, and Hydra rejects an unknown key.
    if style == "hydra" or not config_indices:
        return {}
    # A script may read a key from {config} instead, and a test command does not need every key.
    needs_every_key = not is_test and "config" not in substitution.placeholders
    return {
        "script": substitution.expand_from(substitution.script_index)[0],
        "suffix": substitution.expand_from(min(config_indices)),
        "is_test": is_test,
        "test_reads_config": "config" in test_keys,
        "read_log": str(Path(str(builtin_values["folder"])).with_name(LOG_FILE)),
        "options": [
            {
                "name": option.name,
                "arguments": option.arguments,
                "key": option.key,
                "value": option.value,
                "has_placeholder": bool(find_placeholders([option.template or ""])),
                "must_be_parsed": needs_every_key
                and option.template is None
                and option.value is not None
                and not has_placeholder(option.key or "", test_keys),
            }
            for option in options
        ],
    }
