"""The Executor for Ray Tune. It relays to a driver process, so the command never imports Ray."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from orchestrator.base.errors import InputError, RunError
from orchestrator.execution.capacity import Capacity
from orchestrator.execution.executor import ExecutionRequest, ExecutorInfo, ExecutorOptions, JobSubmission
from orchestrator.execution.ray.environment import (
    build_driver_environment,
    create_scratch_directory,
    get_ray_variables,
    is_submitted_job,
)
from orchestrator.execution.ray.messages import DriverError, DriverStarted
from orchestrator.store.run_directory import RunDirectory
from orchestrator.worker.fork_client import JobExit, request_shutdown

POLL_SECONDS = 0.5
SHUTDOWN_TIMEOUT_SECONDS = 3
MAX_START_ATTEMPTS = 3
SLOW_START_SECONDS = 30
DRIVER_LOG = "driver.log"


class RayExecutor:
    """A private Ray starts in the constructor, concurrently with the inspection of the task."""

    _process: subprocess.Popen[bytes]
    _is_shut_down: bool

    def __init__(self, options: ExecutorOptions, run_directory: Path) -> None:
        if "runtime_resources" in run_directory.parts:
            raise InputError(
                f"{run_directory} is inside the Ray job's working directory, which Ray deletes. "
                "Set --out to a directory on shared storage."
            )
        self._options = replace(options, address=_resolve_address(options.address))
        self._run_directory = RunDirectory(run_directory)
        self._batch: list[JobSubmission] = []
        self._is_reply_expected = False
        try:
            self._start_driver()
        except OSError as error:
            raise RunError(f"Cannot start Ray: {error}. The run directory is unchanged.") from None

    def start_workers(self, request: ExecutionRequest, warn: Callable[[str], None]) -> ExecutorInfo:
        if get_ray_variables() != self._ray_variables:  # importing the task may select its GPUs
            self._restart_driver()
        attempt_number = 1
        while True:
            try:
                started = self._wait_until_started(request, warn)
            except DriverError as error:
                if self._options.address or attempt_number == MAX_START_ATTEMPTS:
                    raise self._build_error("failed to start", error) from None
                attempt_number += 1
                warn(f"Ray failed to start ({error}); attempt {attempt_number} of {MAX_START_ATTEMPTS}.")
                self._restart_driver()
            else:
                self._capacity = started.capacity
                return started.info

    def get_capacity(self) -> Capacity:
        return self._capacity

    def submit_job(self, submission: JobSubmission) -> None:
        self._batch.append(submission)

    def poll_results(self, timeout: float) -> list[JobExit]:
        if self._batch or self._is_reply_expected:
            self._send(self._batch)
            self._batch, self._is_reply_expected = [], False
        try:
            message = self._receive(timeout)
        except DriverError as error:
            raise self._build_error("failed", error) from None
        if isinstance(message, Capacity):
            self._capacity = message
        self._is_reply_expected = isinstance(message, list)
        return message if self._is_reply_expected else []

    def shutdown_workers(self, *, wait: bool = True) -> None:
        self._connection.close()
        if wait and not self._is_shut_down:
            self._is_shut_down = True
            request_shutdown(self._connection, self._process, SHUTDOWN_TIMEOUT_SECONDS)
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _start_driver(self) -> None:
        self._ray_variables = get_ray_variables()
        self._scratch = create_scratch_directory()
        self._connection, driver_connection = Pipe()
        self._is_shut_down = False
        arguments = [driver_connection.fileno(), os.getpid(), self._scratch]
        with driver_connection, (self._scratch / DRIVER_LOG).open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "orchestrator.execution.ray.driver_process", *map(str, arguments)],
                env=build_driver_environment(is_private=self._options.address is None),
                cwd=self._scratch,  # a user's file, such as random.py, must not shadow one of Ray's imports
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[driver_connection.fileno()],
                start_new_session=True,  # Ctrl-C reaches only the command, and the session holds all of Ray
            )
        self._send(self._options)

    def _restart_driver(self) -> None:
        self.shutdown_workers()
        self._start_driver()

    def _wait_until_started(self, request: ExecutionRequest, warn: Callable[[str], None]) -> DriverStarted:
        self._send(request)
        warning_time = time.monotonic() + SLOW_START_SECONDS
        while not (started := self._receive(POLL_SECONDS)):
            if time.monotonic() > warning_time:
                warning_time = float("inf")
                warn(f"Ray is not ready after {SLOW_START_SECONDS} s; still waiting.")
        return started

    def _send(self, message: object) -> None:
        with suppress(ConnectionError):  # `_receive` reports a dead driver
            self._connection.send(message)

    def _receive(self, timeout: float) -> Any:
        """Return None after `timeout` seconds. Raise the driver's exception, if it sends one."""
        try:
            if self._connection.poll(timeout):
                message = self._connection.recv()
            elif self._process.poll() is None:
                return None
            else:
                raise EOFError  # a process that Ray started still holds the pipe
        except EOFError, ConnectionError:
            raise DriverError("its driver process died") from None
        if isinstance(message, Exception):
            raise message
        return message

    def _build_error(self, summary: str, error: DriverError) -> RunError:
        return RunError(
            f"Ray {summary} ({error}); the same command resumes the run, and the logs are in "
            f"{self._save_logs()}"
        )

    def _save_logs(self) -> Path:
        """Copy the logs into the run directory, since the scratch directory is deleted at shutdown."""
        destination = self._run_directory.ray_logs / self._scratch.name
        destination.mkdir(parents=True)
        with suppress(FileNotFoundError, shutil.Error):  # Ray may have written no log, or be rotating one
            shutil.copy(self._scratch / DRIVER_LOG, destination)
            shutil.copytree(
                self._scratch / "session_latest" / "logs",
                destination,
                ignore=shutil.ignore_patterns("worker-*"),  # each trial's output.log has the same lines
                dirs_exist_ok=True,
            )
        return destination


def _resolve_address(address: str | None) -> str | None:
    if address is None and is_submitted_job():
        address = os.environ.get("RAY_ADDRESS", "auto")
    if address is not None and not re.fullmatch(r"auto|[^/\s]+:\d+", address):
        raise InputError(
            f"--address {address}: expected auto or the head node's HOST:PORT. Run the command on a "
            "node of the cluster."
        )
    return address
