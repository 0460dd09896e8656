"""The error for a damaged file in a run directory, such as one that an interrupted copy has truncated."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from orchestrator.base.errors import InputError


def build_damage_error(path: Path, problem: str, alternative: str) -> InputError:
    return InputError(f"{path}: {problem}. Restore the file, or {alternative}.")


@contextmanager
def report_damage(path: Path, content_name: str, alternative: str) -> Iterator[None]:
    """Convert an error in parsing `path` to an InputError. `alternative` is the remedy without a backup."""
    try:
        yield
    except ValueError as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise build_damage_error(path, f"invalid {content_name} ({cause})", alternative) from None
