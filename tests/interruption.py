"""Interrupts a run at an exact point: the task sends SIGINT to the process in $INTERRUPT_PID, and blocks."""

import os
import signal
from contextlib import contextmanager
from unittest import mock

from orchestrator.report.writer import preload_report_modules


@contextmanager
def enable_interruption(seed, epoch):
    """The task is to send the signal just before `epoch` of `seed`."""
    preload_report_modules()  # an interrupted import would leave this process with half-initialized modules
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` ignores it
    try:
        with mock.patch.dict(os.environ, INTERRUPT_PID=str(os.getpid()), INTERRUPT_AT=f"{seed}:{epoch}"):
            yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
