"""Starts a fork server, submits attempts to it and receives their exits, for any executor."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from orchestrator.tasks.trainable import THREAD_VARIABLES
from orchestrator.worker.process_tree import kill_session

# At its defaults, glibc returns a large tensor's memory to the kernel, and each step faults it in again.
ALLOCATOR_DEFAULTS = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
SHUTDOWN_TIMEOUT_SECONDS = 1
MAX_LOG_BYTES = 4_000


class JobExit(NamedTuple):
    attempt_path: Path
    result_json: str | None  # a JobResult; None if the job's process died
    error: str = ""  # what is known about that death
    exit_code: int | None = None  # None if it is unknown, as after the death of the fork server
    has_timed_out: bool = False
    has_exhausted_memory: bool = False  # the kernel killed a process, and other programs use little memory


class ForkClient:
    def __init__(
        self, code_file: Path, working_directory: Path, thread_count: int, environment: Mapping[str, str]
    ) -> None:
        self.connection, server_connection = Pipe()
        self.running_attempts: set[Path] = set()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        arguments = [server_connection.fileno(), os.getpid(), code_file, thread_count]
        with server_connection:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "orchestrator.worker.fork_server", *map(str, arguments)],
                env={
                    **ALLOCATOR_DEFAULTS,
                    **environment,
                    **dict.fromkeys(THREAD_VARIABLES, str(thread_count)),
                    "PYTHONHASHSEED": "0",  # otherwise the order of a set of strings depends on the server
                },
                # Libraries read files such as matplotlibrc on import. Another node may lack the directory.
                cwd=working_directory if working_directory.is_dir() else None,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[server_connection.fileno()],
                start_new_session=True,  # Ctrl-C reaches only the command, and the session holds every job
            )

    @property
    def is_closed(self) -> bool:
        return self._log.closed

    def submit_attempt(self, attempt_path: Path) -> None:
        self.running_attempts.add(attempt_path)
        with suppress(ConnectionError):  # `receive_exits` reports a dead server
            self.connection.send(attempt_path)

    def receive_exits(self, timeout: float = 0) -> list[JobExit]:
        """If the server has died, close this client and return an exit for each running attempt."""
        exits: list[JobExit] = []
        try:
            while self.connection.poll(0 if exits else timeout):
                exits.append(self.connection.recv())
                self.running_attempts.remove(exits[-1].attempt_path)
        except EOFError, ConnectionError:
            self._log.seek(max(self._log.seek(0, os.SEEK_END) - MAX_LOG_BYTES, 0))
            output = self._log.read().decode(errors="replace")
            self.close()
            error = f"The fork server {describe_exit(self._process.returncode)}.\n{output}".strip()
            exits += [JobExit(path, None, error) for path in sorted(self.running_attempts)]
        return exits

    def close(self) -> None:
        """Terminate the server and its jobs."""
        if self.is_closed:
            return
        self._log.close()
        request_shutdown(self.connection, self._process, SHUTDOWN_TIMEOUT_SECONDS)


def request_shutdown(connection: Connection, leader: subprocess.Popen[bytes], timeout: float) -> None:
    """Close `connection`, on which `leader` kills its session. Kill the session if it is dead or blocked."""
    connection.close()
    try:
        with suppress(subprocess.TimeoutExpired):
            leader.wait(timeout)
    finally:
        kill_session(leader.pid)
    leader.wait()


def describe_exit(exit_code: int | None) -> str:
    return (
        f"was killed by signal {-exit_code}"
        if exit_code and exit_code < 0
        else f"exited with status {exit_code}"
    )
