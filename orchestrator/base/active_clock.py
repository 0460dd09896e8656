"""A clock that does not advance while a process is suspended, as by SIGSTOP, a frozen cgroup or sleep."""

import os
import time
from collections.abc import MutableSequence
from contextlib import suppress

MAX_TICK_SECONDS = 1.0  # the rest of a longer interval between two ticks counts as a suspension


class ActiveClock:
    """The process's parent calls `tick` repeatedly. With shared `storage`, the process can read it too."""

    def __init__(self, storage: MutableSequence[float] | None = None) -> None:
        self._storage = storage or [0.0, 0.0]  # the active seconds at the last tick, and the tick's time
        self._storage[1] = self._start_time = time.monotonic()

    @property
    def seconds(self) -> float:
        return self._storage[0] + min(time.monotonic() - self._storage[1], MAX_TICK_SECONDS)

    @property
    def suspended_seconds(self) -> float:
        return time.monotonic() - self._start_time - self.seconds

    def tick(self, child_pid: int) -> None:
        seconds = self._storage[0] if _is_stopped(child_pid) else self.seconds
        self._storage[1], self._storage[0] = time.monotonic(), seconds


def _is_stopped(child_pid: int) -> bool:
    with suppress(ChildProcessError):  # it has exited
        return os.waitid(os.P_PID, child_pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
    return False
