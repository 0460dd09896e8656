"""Runs a script in a process group, and streams its output lines and `log` calls in order."""

import json
import os
import selectors
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from orchestrator.base.active_clock import ActiveClock
from orchestrator.tasks.script_task.reports import Report
from orchestrator.tasks.script_task.runtime import channel
from orchestrator.tasks.script_task.runtime.parser_hooks.consumption import describe_ignored_key
from orchestrator.tasks.trainable import FatalTaskError

POLL_INTERVAL_SECONDS = 0.05
TERMINATION_TIMEOUT_SECONDS = 3
MAX_LINE_BYTES = 2**16
# The process group's leader. If the job's process dies, its stdin closes and it kills the group.
WATCHDOG_SCRIPT = "trap '' TERM; echo; read _; kill -TERM 0; sleep 0.5; kill -KILL 0"


class ScriptProcess:
    """`events` yields batches of output lines and each `orchestrator.log` call, until the script exits."""

    def __init__(
        self,
        argv: Sequence[str],
        environment: Mapping[str, str],
        settings: Mapping[str, object],
        timeout: float,
    ) -> None:
        self._clock, self._timeout, self._partial_line = ActiveClock(), timeout, b""
        with ExitStack() as stack:
            socket_directory = tempfile.mkdtemp(prefix="orch-", dir="/tmp")  # AF_UNIX limits the path length
            stack.callback(shutil.rmtree, socket_directory, ignore_errors=True)
            self._listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            Path(socket_directory, channel.SETTINGS_FILE).write_text(json.dumps(settings))
            self._listener.bind(f"{socket_directory}/{channel.SOCKET_FILE}")
            self._listener.listen()
            self._signals_file = Path(socket_directory, channel.SIGNALS_FILE)
            self._signals_file.touch()
            self._watchdog = stack.enter_context(
                subprocess.Popen(
                    ["/bin/sh", "-c", WATCHDOG_SCRIPT],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    process_group=0,
                )
            )
            stack.callback(self._watchdog.kill)
            assert self._watchdog.stdout is not None
            self._watchdog.stdout.readline()  # wait until it ignores SIGTERM
            self._process = subprocess.Popen(
                argv,
                env={**environment, channel.CHANNEL_VARIABLE: socket_directory},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                process_group=self._watchdog.pid,
            )
            assert self._process.stdout is not None
            self._output_descriptor = stack.enter_context(self._process.stdout).fileno()
            os.set_blocking(self._output_descriptor, False)
            self._resources = stack.pop_all()
        self.events = self._iter_events()

    @property
    def exit_code(self) -> int | None:
        return self._process.returncode

    @property
    def remaining_seconds(self) -> float:
        """The time until the timeout, which does not elapse while the script is suspended."""
        return self._timeout - self._clock.seconds

    def validate_arguments(self) -> None:
        """Raise FatalTaskError if the script has parsed its arguments, and has ignored a config key."""
        if message := describe_ignored_key(self._signals_file.parent):
            raise FatalTaskError(message)

    def read_handled_signals(self) -> set[int]:
        return set(self._signals_file.read_bytes())

    def _iter_events(self) -> Generator[list[str] | Report]:
        with selectors.DefaultSelector() as self._selector:
            self._selector.register(self._output_descriptor, selectors.EVENT_READ)
            self._selector.register(self._listener, selectors.EVENT_READ)
            while self._process.poll() is None:
                readable = [key.fileobj for key, _ in self._selector.select(POLL_INTERVAL_SECONDS)]
                yield from self._read_lines()
                if self._listener in readable:
                    with self._listener.accept()[0] as connection, connection.makefile("rb") as stream:
                        if (payload := stream.readline()).endswith(b"\n"):
                            if "abort" in (message := json.loads(payload)):
                                raise FatalTaskError(message["abort"])
                            yield Report(**message)
                            with suppress(OSError):
                                connection.send(b"+")
            self._terminate_group()
            yield from self._read_lines()
        if self._partial_line:
            yield [self._partial_line.decode(errors="replace")]

    def _read_lines(self) -> Iterator[list[str]]:
        while True:
            self._clock.tick(self._process.pid)
            if self.remaining_seconds < 0:
                raise TimeoutError
            try:
                chunk = os.read(self._output_descriptor, MAX_LINE_BYTES)
            except BlockingIOError:
                return
            if not chunk:
                with suppress(KeyError, ValueError):
                    self._selector.unregister(self._output_descriptor)
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(POLL_INTERVAL_SECONDS)
                return
            lines, separator, partial_line = (self._partial_line + chunk).rpartition(b"\n")
            self._partial_line = partial_line[-MAX_LINE_BYTES:]
            if separator:
                yield lines.decode(errors="replace").split("\n")

    def stop(self) -> list[str]:
        """Terminate the script and its descendants. Return the output lines that `events` had not yielded."""
        self._terminate_group()
        self._timeout = float("inf")
        self.events.close()
        remaining_lines = [line for lines in self._read_lines() for line in lines]
        self._resources.close()
        return remaining_lines

    def _terminate_group(self) -> None:
        if self._watchdog.returncode is not None:
            return
        # Descendants may have left the process group, as torchrun's workers do.
        process_tree: list[psutil.Process] = []
        if self._process.poll() is None:
            with suppress(psutil.Error):
                script = psutil.Process(self._process.pid)
                process_tree = [script, *script.children(recursive=True)]
            os.killpg(self._watchdog.pid, signal.SIGTERM)
            for process in process_tree:
                with suppress(psutil.Error, OSError):
                    if os.getpgid(process.pid) != self._watchdog.pid:
                        process.terminate()
            with suppress(ValueError):  # raised if the generator is executing
                # Disconnect a blocked `log` call, in case the script handles SIGTERM.
                self.events.close()
            kill_deadline = time.monotonic() + TERMINATION_TIMEOUT_SECONDS
            while any(map(is_alive, process_tree)) and time.monotonic() < kill_deadline:
                time.sleep(0.005)
        os.killpg(self._watchdog.pid, signal.SIGKILL)
        for process in process_tree:
            with suppress(psutil.Error):
                process.kill()
        self._process.kill()
        self._process.wait()
        self._watchdog.wait()


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
