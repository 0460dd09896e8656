"""Extracts a whole number from a line of output with one of `task.patterns`."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache

EPOCH_KEY = "epoch"  # the metric that states the point of training
ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
NUMBER = re.compile(
    r"(?:(?<![\w.+-])[-+−])?"
    r"(?:(?:\d+\.?\d*|(?<![\w.])\.\d+)(?:e[-+]?\d+)?|(?<![a-z])(?:nan|inf(?:inity)?)(?![a-z]))",
    re.IGNORECASE,
)
PLAIN_NUMBER = re.compile(r"[\d.]+")
# Found in every line that has a number which PLAIN_NUMBER does not match.
SIGN_OR_NON_FINITE = re.compile(r"[-+−][\d.]|\de\d|nan|inf", re.IGNORECASE)
PLAIN_SUBSTITUTE = "1.0"
OPENING_TEXT = re.compile(r"""[\s'"(\[]*(?:(?:tensor|[aA]rray|np\.float\d+)\(\[?)?""")
CLOSING_CHARACTERS = """.,;:%)]}'" \t"""


def split_redraws(line: str) -> list[str]:
    """Return the successive contents of a line that carriage returns rewrite, without escape sequences."""
    return (ESCAPE_SEQUENCE.sub("", line) if "\x1b" in line else line).rstrip("\r").split("\r")


def compile_line_filter(patterns: Iterable[str]) -> re.Pattern[str]:
    """Return a fast expression that is found in every line in which one of `patterns` could find a number."""
    return re.compile("|".join(["\x1b", *(re.escape(_find_literal(pattern)) for pattern in patterns)]))


@cache  # the job filters every batch of lines
def _find_literal(pattern: str) -> str:
    """Return a string that every match of `pattern` contains, which may be empty."""
    if re.search(r"\(\?[a-z#-]|\\[xuUN0-9]", pattern):  # flags, or an escape of several characters
        return ""
    text = re.sub(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]", ".", pattern)
    group_count = 1
    while group_count:
        text, group_count = re.subn(r"\([^()]*\)", ".", text)
    return "" if "|" in text else max(re.split(r".?(?:[?*]|\{[^}]*\})|[.+^$]", text), key=len)


def extract_number(pattern: str, line: str) -> float | None:
    """Return None if `pattern` does not match. Raise ValueError if it captures anything but one number.

    A group such as ([0-9.]+) only locates the number: its sign and its exponent are read too, and it may be
    NaN or infinite.
    """
    if (match := re.search(pattern, line)) and match[1] is not None:
        return _read_whole_number(match)
    plain_line = _simplify_numbers(line)
    if plain_line != line and (match := re.search(pattern, plain_line)) and match[1] is not None:
        for number, plain_number in zip(NUMBER.finditer(line), NUMBER.finditer(plain_line), strict=False):
            if plain_number.start() < match.end(1) and match.start(1) < plain_number.end():
                return _parse_number(number[0])
    return None


@lru_cache(maxsize=1)  # every pattern is tried on the same line
def _simplify_numbers(line: str) -> str:
    if not SIGN_OR_NON_FINITE.search(line):
        return line
    return NUMBER.sub(
        lambda number: number[0] if PLAIN_NUMBER.fullmatch(number[0]) else PLAIN_SUBSTITUTE, line
    )


def _read_whole_number(match: re.Match[str]) -> float:
    line, pattern, (start, end) = match.string, match.re.pattern, match.span(1)
    opening = OPENING_TEXT.match(line, start, end)
    start = opening.end() if opening else start
    end = start + len(line[start:end].rstrip(CLOSING_CHARACTERS))
    number = next((number for number in NUMBER.finditer(line) if number.end() > start), None)
    if not number or not number.start() <= start < end <= number.end():
        raise ValueError(f"expected a number, got '{match[1][:40]}'")
    digit_groups = re.match(r"\d+(,\d+)+[.\d]*", line[start:])
    if digit_groups and number[0].lstrip("+-−").isdigit() and match.end() == end and "," not in pattern:
        raise ValueError(f"expected a number without a comma, got '{digit_groups[0][:40]}'")
    # In a pattern such as 'loss -(\S+)', the hyphen is a separator.
    return _parse_number(match[1] if "-(" in pattern and line[number.start() : start] == "-" else number[0])


def _parse_number(text: str) -> float:
    return float(text.rstrip(CLOSING_CHARACTERS).replace("−", "-"))
