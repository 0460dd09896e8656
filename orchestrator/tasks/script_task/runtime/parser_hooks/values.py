"""Compares a config value with the value that a parser returned for it."""

import math
from typing import Any

BOOLEAN_WORDS = {
    True: ("true", "True", "1", "yes", "y", "on"),
    False: ("false", "False", "0", "no", "n", "off"),
}


def read_boolean_word(value: Any) -> bool | None:
    if not isinstance(value, str):
        return None
    return next((boolean for boolean, words in BOOLEAN_WORDS.items() if value.lower() in words), None)


def is_disabled(value: Any) -> bool:
    """Return whether `value` is a conventional way to turn an option off."""
    if isinstance(value, str):
        return value.lower() in ("", "none", "null") or read_boolean_word(value) is False
    return not value


def is_misparsed(sent: Any, parsed: Any) -> bool:
    """Return whether `parsed` contradicts `sent`. Any other difference may be a deliberate conversion."""
    if isinstance(sent, list) and isinstance(parsed, list | tuple):
        return (
            len(sent) == len(parsed)
            and sorted(map(repr, sent)) != sorted(map(repr, parsed))
            and any(map(is_misparsed, sent, parsed))
        )
    if isinstance(parsed, bool):
        expected = read_boolean_word(sent) if isinstance(sent, str) else sent
        return isinstance(expected, int | float) and expected in (0, 1) and parsed != expected
    is_fractional = isinstance(sent, float) and math.isfinite(sent) and not sent.is_integer()
    return is_fractional and type(parsed) is int and parsed in (int(sent), round(sent))
