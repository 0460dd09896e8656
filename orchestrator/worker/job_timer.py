"""A job's running time and its deadline, in memory that the job shares with its fork server.

The server advances the clock and enforces the deadline, so neither depends on the job's GIL.
"""

import faulthandler
import math
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.sharedctypes import RawArray, RawValue
from pathlib import Path
from typing import Any

from orchestrator.base.active_clock import ActiveClock

TIMEOUT_SIGNAL = signal.SIGVTALRM  # tasks rarely handle it, and it terminates without a core dump


class JobTimer:
    def __init__(self) -> None:
        storage: Any = RawArray("d", 2)
        self.clock = ActiveClock(storage)
        self._deadline = RawValue("d", math.inf)

    @property
    def is_expired(self) -> bool:
        return self.clock.seconds > self._deadline.value

    @contextmanager
    def limit_duration(self, seconds: float, stack_file: Path) -> Iterator[None]:
        """After `seconds`, the server sends TIMEOUT_SIGNAL, on which the job writes its stack and exits."""
        with stack_file.open("w") as file:
            faulthandler.register(TIMEOUT_SIGNAL, file, chain=True)
            self._deadline.value = self.clock.seconds + seconds
            try:
                yield
            finally:
                self._deadline.value = math.inf
                faulthandler.unregister(TIMEOUT_SIGNAL)
