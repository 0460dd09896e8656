"""A digest of a file's content that is cheap enough to compute whenever the file is opened."""

import os
import re
import stat
from binascii import crc32
from typing import NamedTuple

from orchestrator.tasks.script_task.runtime.file_names import is_checkpoint

MAX_COMPLETE_BYTES = 2**18
# The checkpoints of a mostly frozen model may differ in a few blocks only.
MAX_COMPLETE_CHECKPOINT_BYTES = 2**29
SAMPLE_COUNT, SAMPLE_BYTES = 32, 2**12
CHUNK_BYTES = 2**20
ZIP_MEMBER = re.compile(rb"PK\x01\x02.{12}(.{4}).{4}(.{4})", re.DOTALL)  # its CRC and its size
ZIP_END_BYTES = 22


class Digest(NamedTuple):
    size: int
    checksum: int


def compute_digest(path: str, max_size: int | None = None) -> Digest | None:
    """Return the digest of the first `max_size` bytes, or None if `path` is not a readable regular file.

    The content of a directory is its real path, which changes when a symbolic link to it is replaced.
    """
    try:
        status = os.stat(path)  # noqa: PTH116
        if stat.S_ISDIR(status.st_mode):
            return Digest(0, crc32(os.fsencode(os.path.realpath(path))))
        if not stat.S_ISREG(status.st_mode):
            return None
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return None
    try:
        size = os.fstat(descriptor).st_size
        size = size if max_size is None else min(size, max_size)
        return Digest(size, _read_archive_checksum(descriptor, size) or _compute_crc(descriptor, size, path))
    finally:
        os.close(descriptor)


def is_same_content(first: Digest | None, second: Digest | None) -> bool:
    return first.checksum == second.checksum if first and second else first is second


def is_prefix(digest: Digest | None, path: str) -> bool:
    return digest is not None and is_same_content(digest, compute_digest(path, digest.size))


def _read_archive_checksum(descriptor: int, size: int) -> int | None:
    """Use an archive's own checksums, since its headers contain a timestamp or a temporary file's name."""
    signature = os.pread(descriptor, 3, 0) if size > ZIP_END_BYTES else b""
    if signature == b"\x1f\x8b\x08":
        return crc32(os.pread(descriptor, 8, size - 8))
    if signature == b"PK\x03" and os.pread(descriptor, 4, size - ZIP_END_BYTES) == b"PK\x05\x06":
        directory_size = int.from_bytes(os.pread(descriptor, 4, size - 10), "little")
        tail_size = min(size, directory_size + 2**7, CHUNK_BYTES)  # with the end records
        members = ZIP_MEMBER.findall(os.pread(descriptor, tail_size, size - tail_size))
        if all(any(crc) or not any(member_size) for crc, member_size in members):  # torch can omit the CRCs
            return crc32(b"".join(map(b"".join, members)))
    return None


def _compute_crc(descriptor: int, size: int, path: str) -> int:
    if size <= MAX_COMPLETE_BYTES or (size <= MAX_COMPLETE_CHECKPOINT_BYTES and is_checkpoint(path)):
        blocks = [(offset, min(CHUNK_BYTES, size - offset)) for offset in range(0, size, CHUNK_BYTES)]
    else:
        last_offset = size - SAMPLE_BYTES
        blocks = [(last_offset * index // SAMPLE_COUNT, SAMPLE_BYTES) for index in range(SAMPLE_COUNT + 1)]
    checksum = size % 2**32
    for offset, length in blocks:
        checksum = crc32(os.pread(descriptor, length, offset), checksum)
    return checksum
