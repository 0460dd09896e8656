"""The format of a training run's file access log: one JSON array per line."""

import json
import os
from pathlib import Path
from typing import Literal, NamedTuple

from orchestrator.tasks.script_task.runtime.file_digests import Digest

Kind = Literal[
    "restart",  # training starts from the beginning
    "train",  # the training command starts
    "test",  # the test command starts
    "evaluate",  # the training command reports its first evaluation
    "finish",  # the command has ended
    "write",
    "update",  # a write by a process that has read the file
    "remove",
    "read",
    "copy",  # a read by a copy, a rename or a link, whose destination is shared too
    "argument",  # an argument of the test command names the file, and no read was observed
]
CHANGE_KINDS = ("write", "update", "remove")
READ_KINDS = ("read", "argument")


class Event(NamedTuple):
    """Logged before the access, so that no process can see a change that is not in a log yet."""

    kind: Kind
    time: float
    path: str = ""
    digest: Digest | None = None  # the content before the access
    new_digest: Digest | None = None  # the content after it, which is known only for a rename or a link
    change_time: float = 0  # the file's ctime at a read; 0 if it is missing
    destination: str = ""  # of a copy
    host: str = ""


def append_event(log_file: str, event: Event) -> None:
    # The log is not kept open, since a script may close any descriptor.
    descriptor = os.open(log_file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    try:
        os.write(descriptor, f"\n{json.dumps(event)}\n".encode())  # also terminates an interrupted line
    finally:
        os.close(descriptor)


def read_events(log_file: str, offset: int = 0) -> tuple[list[Event], int]:
    """Return the events from `offset` on, and the offset of the next one."""
    with Path(log_file).open("rb") as file:
        file.seek(offset)
        content = file.read()
    end = content.rfind(b"\n") + 1
    events = []
    for line in filter(None, content[:end].decode(errors="replace").split("\n")):
        try:
            kind, time, path, digest, new_digest, *fields = json.loads(line)
        except ValueError:
            continue
        events.append(
            Event(kind, time, path, digest and Digest(*digest), new_digest and Digest(*new_digest), *fields)
        )
    return events, offset + end
