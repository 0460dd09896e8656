"""The exception that dataset readers raise."""

from orchestrator import InputError


class DataError(InputError, ValueError):
    """An invalid data file. The message names the file, the line if known, and the error."""
