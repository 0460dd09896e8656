"""The connection from a script's processes to the job that started the script."""

import json
import os
import socket
import sys
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

# A directory that belongs to one execution of a command. It holds the files below.
CHANNEL_VARIABLE = "ORCHESTRATOR_CHANNEL"
SOCKET_FILE = "socket"
SETTINGS_FILE = "settings.json"
SIGNALS_FILE = "signals"
STOPPED_EXIT_CODE = 143  # 128 + SIGTERM


def is_in_job() -> bool:
    return CHANNEL_VARIABLE in os.environ


@cache
def get_channel_directory() -> Path:
    return Path(os.environ[CHANNEL_VARIABLE])


@cache
def read_settings() -> dict[str, Any]:
    return json.loads((get_channel_directory() / SETTINGS_FILE).read_bytes())


def send_message(**fields: Any) -> None:
    """Block until the job has handled the message, so that a stopped script always exits at this call."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(get_channel_directory() / SOCKET_FILE))
        connection.sendall(json.dumps(fields).encode() + b"\n")
        if not connection.recv(1):
            raise SystemExit(STOPPED_EXIT_CODE)


def format_call_stack() -> str:
    """Return the line number of each frame, which tells a report inside a loop from one outside it."""
    line_numbers = []
    frame: FrameType | None = sys._getframe(2)
    while frame:
        line_numbers.append(str(frame.f_lineno))
        frame = frame.f_back
    return ",".join(line_numbers)


def abort_run(message: str) -> NoReturn:
    """Stop the whole run with `message`, which the job raises as a FatalTaskError."""
    send_message(abort=message)
    raise SystemExit(STOPPED_EXIT_CODE)
