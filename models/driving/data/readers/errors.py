"""Error reporting that names the file and the scene being read."""

from collections.abc import Iterator
from contextlib import contextmanager
from xml.etree.ElementTree import ParseError

import pyarrow as pa

from ....common.errors import DataError


@contextmanager
def wrap_read_errors(location: object) -> Iterator[None]:
    """Re-raise errors caused by invalid data as a `DataError` prefixed with `location`. Can be nested."""
    try:
        yield
    except FileNotFoundError:
        raise DataError(f"{location}: file not found.") from None
    except (OSError, EOFError, ValueError, OverflowError, ParseError, pa.ArrowException) as error:
        raise DataError(f"{location}: {error}") from None
    except KeyError as error:
        raise DataError(f"{location}: {error} is missing.") from None
    except (TypeError, IndexError, AttributeError) as error:
        raise DataError(
            f"{location}: the structure does not match the dataset's format ({error})."
        ) from error
