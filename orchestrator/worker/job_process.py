"""The process of one job. It can be forked before its job is known, to hide the latency of the fork."""

import atexit
import math
import multiprocessing
import os
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from orchestrator.base.oom_killer import count_oom_kills
from orchestrator.store.attempt import Attempt
from orchestrator.tasks.devices import is_cuda_driver_initialized
from orchestrator.worker.fault_detection import MAX_FOREIGN_MEMORY_FRACTION
from orchestrator.worker.fork_client import JobExit, describe_exit
from orchestrator.worker.job_runner import run_job
from orchestrator.worker.job_timer import TIMEOUT_SIGNAL, JobTimer
from orchestrator.worker.process_setup import detach_job_process, finalize_task_objects
from orchestrator.worker.process_tree import has_children
from orchestrator.worker.warm_up import warm_up_libraries

EXIT_TIMEOUT_SECONDS = 5  # after the result, for the task's exit handlers and non-daemon threads
STACK_TIMEOUT_SECONDS = 1  # after TIMEOUT_SIGNAL, which the task may block
RELEASED = "released"  # the message that follows the result if the process holds no child and no GPU memory
# On macOS, system libraries are not safe to use after a fork.
PROCESS_CONTEXT: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


def _run_child(connection: Connection, timer: JobTimer, is_spare: bool) -> None:
    def report_release() -> None:
        if not has_children() and not is_cuda_driver_initialized():
            connection.send(RELEASED)

    atexit.register(report_release)  # registered first, so it runs after all other handlers
    detach_job_process()
    if is_spare:
        warm_up_libraries()
    connection.send(run_job(Attempt(connection.recv()), timer).model_dump_json())
    finalize_task_objects()


class JobProcess:
    """The fork server's handle on that process."""

    def __init__(self, *, is_spare: bool = False) -> None:
        self.connection, child_connection = multiprocessing.Pipe()
        self._timer = JobTimer()
        with child_connection:
            self.process = PROCESS_CONTEXT.Process(
                target=_run_child, args=(child_connection, self._timer, is_spare), name="MainProcess"
            )
            self.process.start()
        self.attempt_path: Path | None = None
        self.is_released = False  # the next job need not wait while the kernel frees this one's memory
        self._result_json: str | None = None
        self._kill_deadline = math.inf  # on the timer's clock
        self._has_timed_out = False

    def assign_attempt(self, attempt_path: Path) -> None:
        self.attempt_path, self._oom_kill_count = attempt_path, count_oom_kills()
        self._timer.clock.tick(self.process.pid)
        with suppress(ConnectionError):  # a dead process is reported as an exit without a result
            self.connection.send(attempt_path)

    def receive_messages(self) -> None:
        try:
            while not self.connection.closed and self.connection.poll():
                if (message := self.connection.recv()) == RELEASED:
                    self.is_released = True
                else:
                    self._result_json = message
                    self._kill_deadline = self._timer.clock.seconds + EXIT_TIMEOUT_SECONDS
        except EOFError, OSError:
            self.connection.close()

    def enforce_timeout(self) -> None:
        self._timer.clock.tick(self.process.pid)
        if self._timer.is_expired and not self._has_timed_out and self.process.is_alive():
            self._has_timed_out = True
            self._kill_deadline = self._timer.clock.seconds + STACK_TIMEOUT_SECONDS
            os.kill(self.process.pid, TIMEOUT_SIGNAL)

    @property
    def is_dead_or_overdue(self) -> bool:
        return not self.process.is_alive() or self._timer.clock.seconds > self._kill_deadline

    def kill_and_reap(self) -> None:
        self.process.kill()
        self.process.join()
        self.receive_messages()
        self.connection.close()

    def pop_exit(self) -> JobExit | None:
        """Return the exit of the assigned attempt, only once."""
        attempt_path, self.attempt_path = self.attempt_path, None
        if attempt_path is None:
            return None
        exit_code = self.process.exitcode
        error = "" if self._result_json else f"The job's process {describe_exit(exit_code)}."
        has_exhausted_memory = (
            count_oom_kills() > self._oom_kill_count
            and psutil.virtual_memory().percent < 100 * MAX_FOREIGN_MEMORY_FRACTION
        )
        return JobExit(
            attempt_path, self._result_json, error, exit_code, self._has_timed_out, has_exhausted_memory
        )
