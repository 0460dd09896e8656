"""Command templates. A template is split before it is expanded, so a value is always one argument."""

import re
import shlex
from collections.abc import Iterable, Sequence

from orchestrator.base.config_values import is_within_key

ARGS_PLACEHOLDER = "{args}"
PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
SHELL_OPERATOR = re.compile(r"&&?|\|\|?|;|\d?>>?(&\d)?|<")
LINE_CONTINUATION = re.compile(r"(?<=\s)\\\s")  # a line continuation pasted from a shell script


class TemplateError(ValueError):
    pass


def split_command(command: str | Sequence[str]) -> list[str]:
    if not isinstance(command, str):
        return list(command)
    try:
        argv = shlex.split(LINE_CONTINUATION.sub(" ", command))
    except ValueError as error:
        raise TemplateError(f"{str(error).lower()}.") from None
    if not argv:
        raise TemplateError("expected a command, got an empty string.")
    if operator := next(filter(SHELL_OPERATOR.fullmatch, argv), None):
        raise TemplateError(
            f"runs without a shell, so the operator '{operator}' is not supported. Use a shell script."
        )
    if re.match(r"\w+=", argv[0]):
        raise TemplateError(
            f"runs without a shell. To set an environment variable, begin with: env {argv[0]}"
        )
    return argv


def find_placeholders(argv: Sequence[str]) -> set[str]:
    return {match[1] for argument in argv for match in PLACEHOLDER.finditer(argument) if match[1] is not None}


def uses_placeholder(command: str | Sequence[str] | None, name: str) -> bool:
    return command is not None and name in find_placeholders(split_command(command))


def has_placeholder(key: str, names: Iterable[str]) -> bool:
    """Return whether one of the placeholder `names` is `key` or a mapping that contains it."""
    return any(is_within_key(key, name) for name in names)
