"""Formats a config value as command-line arguments that argparse, absl or Hydra parse back to that value."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from orchestrator.base.config_values import format_value
from orchestrator.study.schema import ArgumentStyle

HYDRA_UNQUOTED_STRING = re.compile(r"(?!(?i:null|true|false|inf|nan)$)[A-Za-z_/][A-Za-z0-9_/.-]*")


def format_arguments(key: str, value: Any, style: ArgumentStyle) -> list[str]:
    if style == "hydra":
        return [f"{key}={format_hydra_value(value)}"]
    flag = format_option_name(key, style)
    if value is None:
        return []
    if style == "equals":
        return [f"{flag}={format_argument_value(value)}"]
    if isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, list):
        return [flag, *map(format_argument_value, value)]
    # argparse would parse a separate "-x" as another option.
    return (
        [f"{flag}={value}"]
        if isinstance(value, str) and value.startswith("-")
        else [flag, format_argument_value(value)]
    )


def format_argument_value(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    if isinstance(value, float) and value < 0:
        return format(Decimal(repr(value)), "f")  # argparse parses -1e-05 as an option
    return format_value(value)


def format_hydra_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(format_hydra_value, value))}]"
    if isinstance(value, Mapping):
        return (
            "{"
            + ",".join(f"{format_value(key)}:{format_hydra_value(item)}" for key, item in value.items())
            + "}"
        )
    if isinstance(value, str) and not HYDRA_UNQUOTED_STRING.fullmatch(value):
        # Hydra treats a backslash as an escape character only before a quote.
        escaped = re.sub(r"(\\*)('|\Z)", lambda match: match[1] * 2 + ("\\'" if match[2] else ""), value)
        return f"'{escaped}'"
    return repr(value) if isinstance(value, float) else format_value(value)


def format_option_name(key: str, style: ArgumentStyle) -> str:
    return key if style == "hydra" or key.startswith("-") else f"--{key}"


def normalize_option_name(name: str, style: ArgumentStyle) -> str:
    """Return the same string for each spelling of one option."""
    return name.lstrip("+") if style == "hydra" else name.replace("_", "-")
