"""The log to which every process of a training run appends what it reads, writes and imports."""

# pathlib is too slow for code that runs at each `open`.
# ruff: noqa: PTH123

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

Kind = Literal[
    "read",  # of a file that is older than the attempt; the value is the time
    "read_new",  # of a file that has changed since the attempt started, possibly through another program
    "list",  # of a directory
    "write",  # also an append, a replacement or a removal
    "replace_directory",  # a rename or a removal
    "update",  # an existing file was opened for both reading and writing
    "version",  # the value is NAME=VERSION, and the path is the library's directory
    "revision",  # the value is that of the attempt's request
    "commit",  # likewise
]
Entry = tuple[str, str, str]  # a kind, a value and an absolute path


class LogWriter:
    def __init__(self, log_file: str) -> None:
        self.log_file = log_file
        self._descriptor = -1
        self._identity = (0, 0)

    def append(self, kind: Kind, value: object = "", path: str = "") -> None:
        if not self._is_open():
            self._descriptor = os.open(self.log_file, os.O_WRONLY | os.O_APPEND)
            status = os.fstat(self._descriptor)
            self._identity = status.st_dev, status.st_ino
        os.write(self._descriptor, os.fsencode(f"\0{kind} {value} {path}\0"))  # also ends a truncated entry
        if kind != "read":  # NFS shows an entry to other hosts once the file is closed, which is slow
            self.close()

    def close(self) -> None:
        if self._is_open():
            descriptor, self._descriptor = self._descriptor, -1
            os.close(descriptor)

    def _is_open(self) -> bool:
        """The task may close any descriptor, whose number is then reused."""
        with suppress(OSError):
            status = os.fstat(self._descriptor)
            return (status.st_dev, status.st_ino) == self._identity
        return False


def read_entries(log_file: str, offset: int = 0) -> tuple[list[Entry], int]:
    """Return the entries from `offset` on, and the offset of the next one."""
    with open(log_file, "rb") as file:
        file.seek(offset)
        content = file.read()
    end = content.rfind(b"\0") + 1
    return list(_parse_entries(os.fsdecode(content[:end]))), offset + end


def _parse_entries(text: str) -> Iterator[Entry]:
    for entry in filter(None, text.split("\0")):
        if len(fields := entry.split(" ", 2)) == 3:
            yield fields[0], fields[1], fields[2]
