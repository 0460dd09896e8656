"""File writes that are atomic, also on NFS and across a power failure."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TEMPORARY_PATTERN = f".{'[0-9a-f]' * 16}.partial"  # the glob of `build_temporary_path`


def build_temporary_path(directory: Path) -> Path:
    return directory / f".{secrets.token_hex(8)}.partial"


@contextmanager
def _stage_content(content: bytes | str, directory: Path, *, durable: bool) -> Iterator[Path]:
    temporary_path = build_temporary_path(directory)
    try:
        with temporary_path.open("xb") as file:
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        yield temporary_path
    finally:
        temporary_path.unlink(missing_ok=True)


def write_file(
    path: Path, content: bytes | str, *, staging_directory: Path | None = None, durable: bool = True
) -> None:
    """Replace `path`. Removing `staging_directory`, which holds the temporary file, makes the write fail."""
    if staging_directory is None:
        path.parent.mkdir(parents=True, exist_ok=True)
    with _stage_content(content, staging_directory or path.parent, durable=durable) as temporary_path:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.replace(path)


def create_file(path: Path, content: bytes | str, *, staging_directory: Path | None = None) -> bool:
    """Write `path` unless it exists. Return True in exactly one of any concurrent callers."""
    with _stage_content(content, staging_directory or path.parent, durable=True) as temporary_path:
        path.parent.mkdir(exist_ok=True)
        try:
            os.link(temporary_path, path)
        except FileExistsError:
            # NFS retransmits a link request whose reply was lost, and may report EEXIST for our own link.
            return temporary_path.stat().st_nlink == 2
        return True


def is_disk_full(error: BaseException | None) -> bool:
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return True
        error = error.__cause__ or error.__context__
    return False
