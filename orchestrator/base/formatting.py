"""String formatting: spelling suggestions, safe file names, single-line output, counts and ranges."""

import difflib
import hashlib
import re
from collections.abc import Iterable, Sequence

MAX_LISTED_NAMES = 12
MAX_JOINED_ITEMS = 4
MAX_FILE_NAME_LENGTH = 64
SIZE_UNITS = ("B", "kB", "MB", "GB", "TB")


def find_nearest_name(name: object, known: Iterable[object]) -> str | None:
    names_by_lowercase = {str(candidate).lower(): str(candidate) for candidate in known}
    query = str(name).lower()
    matches = difflib.get_close_matches(query, names_by_lowercase, n=1)
    matches = matches or [
        candidate for candidate in names_by_lowercase if query.startswith(candidate[:3] or " ")
    ]
    return names_by_lowercase[matches[0]] if len(matches) == 1 else None


def nearest_hint(name: object, known: Iterable[object]) -> str:
    """Return a sentence that suggests the closest match for `name` in `known`, or else lists `known`."""
    names = [str(candidate) for candidate in known]
    if nearest_name := find_nearest_name(name, names):
        return f"Did you mean '{nearest_name}'?"
    if not names:
        return "None are defined."
    return f"Choose from: {', '.join(truncate_items(names, MAX_LISTED_NAMES))}."


def truncate_items(items: Sequence[str], max_count: int) -> list[str]:
    if len(items) <= max_count:
        return list(items)
    return [*items[:max_count], f"and {len(items) - max_count:,} more"]


def join_items(items: Sequence[str]) -> str:
    return " and ".join(items) if len(items) == 2 else ", ".join(truncate_items(items, MAX_JOINED_ITEMS))


def to_file_name(name: str) -> str:
    """Convert `name` to a path component that is unique to it, also on a case-insensitive file system."""
    sanitized_name = re.sub(r"[^a-z0-9._=,-]+", "_", name.lower()).strip("._-")[:MAX_FILE_NAME_LENGTH]
    if sanitized_name == name:
        return name
    return f"{sanitized_name or 'x'}+{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def to_single_line(text: str) -> str:
    """Replace each sequence of line breaks and terminal control characters in `text` with a space."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def format_count(count: float, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_range(numbers: Sequence[int]) -> str:
    return f"{numbers[0]} to {numbers[-1]}" if len(numbers) > 1 else str(numbers[0])


def format_size(byte_count: int) -> str:
    exponent = min((len(str(byte_count)) - 1) // 3, len(SIZE_UNITS) - 1)
    return f"{round(byte_count / 1000**exponent, 1):g} {SIZE_UNITS[exponent]}"


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def format_resume_command(fresh: bool, retrained_arms: Sequence[str]) -> str:
    return "The same command" + " without --fresh" * fresh + " without --retrain" * bool(retrained_arms)
