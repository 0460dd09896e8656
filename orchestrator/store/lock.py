"""The lock that limits a run directory to one driver. It avoids flock, which many network file systems lack.

Each acquisition creates the next generation: a numbered file in `state/lock`, which only one process can
create. The file of the highest generation identifies the owner, and its mtime is the last heartbeat.
"""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from orchestrator.base.errors import InputError
from orchestrator.store import atomic
from orchestrator.store.run_directory import RunDirectory

HEARTBEAT_INTERVAL_SECONDS = 2
HEARTBEAT_TIMEOUT_SECONDS = 30  # applies only to an owner on another host
START_TIME_TOLERANCE_SECONDS = 2


@dataclass(frozen=True)
class LockOwner:
    host: str
    pid: int
    started: float  # the process start time in seconds since boot, which detects pid reuse

    @classmethod
    def from_pid(cls, pid: int) -> LockOwner:
        start_time = round(psutil.Process(pid).create_time() - psutil.boot_time(), 1)
        return cls(socket.gethostname(), pid, start_time)

    def is_alive(self, last_heartbeat: float) -> bool:
        if self.host != socket.gethostname():
            return time.time() - last_heartbeat < HEARTBEAT_TIMEOUT_SECONDS
        try:
            start_time = LockOwner.from_pid(self.pid).started
            is_same_process = abs(start_time - self.started) < START_TIME_TOLERANCE_SECONDS
            return is_same_process and psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False


def _list_generations(run_directory: RunDirectory) -> list[int]:
    paths = (run_directory.state / "lock").glob("[0-9]*")
    return sorted(int(path.name) for path in paths if path.name.isdigit())


def _get_lock_file(run_directory: RunDirectory, generation: int) -> Path:
    return run_directory.state / "lock" / str(generation)


def _read_live_owner(path: Path) -> LockOwner | None:
    try:
        owner, last_heartbeat = LockOwner(**json.loads(path.read_bytes())), path.stat().st_mtime
    except FileNotFoundError, ValueError:  # the lock is released by truncating its file
        return None
    return owner if owner.is_alive(last_heartbeat) else None


def get_lock_owner(run_directory: RunDirectory) -> LockOwner | None:
    generations = _list_generations(run_directory)
    return _read_live_owner(_get_lock_file(run_directory, generations[-1])) if generations else None


class RunLock:
    """Acquires the lock on construction. Raises InputError if a live process owns it."""

    def __init__(self, run_directory: RunDirectory) -> None:
        (run_directory.state / "lock").mkdir(parents=True, exist_ok=True)
        self._content = json.dumps(asdict(LockOwner.from_pid(os.getpid())))
        while True:
            generations = _list_generations(run_directory)
            if generations and (owner := _read_live_owner(_get_lock_file(run_directory, generations[-1]))):
                raise InputError(_format_locked_message(run_directory, owner))
            generation = generations[-1] + 1 if generations else 0
            self._path = _get_lock_file(run_directory, generation)
            if atomic.create_file(self._path, self._content):
                # A delayed contender can recreate a generation that a later owner has already deleted.
                if all(existing <= generation for existing in _list_generations(run_directory)):
                    break
                self._path.unlink(missing_ok=True)
        for stale_generation in generations:
            _get_lock_file(run_directory, stale_generation).unlink(missing_ok=True)
        self._release_event = threading.Event()
        threading.Thread(target=self._write_heartbeats, daemon=True).start()

    def _write_heartbeats(self) -> None:
        while not self._release_event.wait(HEARTBEAT_INTERVAL_SECONDS):
            with suppress(OSError):
                os.utime(self._path)

    @property
    def is_held(self) -> bool:
        try:
            return self._path.read_text() == self._content
        except FileNotFoundError:
            return False

    def release(self, new_path: Path | None = None) -> None:
        """Release the lock. `new_path` is the new path of the run directory, if it was renamed."""
        self._release_event.set()
        if new_path:
            self._path = _get_lock_file(RunDirectory(new_path), int(self._path.name))
        if self.is_held:
            os.truncate(self._path, 0)  # succeeds on a full disk, and keeps the generations increasing


def _format_locked_message(run_directory: RunDirectory, owner: LockOwner) -> str:
    message = (
        f"{run_directory.path} is in use by process {owner.pid} on {owner.host}. Wait for it to exit, or "
        "pass a different --out."
    )
    if owner.host != socket.gethostname():
        message += f" If that process has died, its lock expires after {HEARTBEAT_TIMEOUT_SECONDS} s."
    return message
