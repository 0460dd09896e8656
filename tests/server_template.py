"""Forks the fork servers and the hooks of in-process runs from a process that has imported their libraries.

Those imports take longer than most runs. Everything after them is the product's own code.
"""

import os
import runpy
import signal
import subprocess
import sys
import tempfile
import traceback
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path

import psutil

from orchestrator.provenance.code_snapshot import read_snapshot
from orchestrator.tasks.trainable import THREAD_VARIABLES
from orchestrator.worker import fork_server
from orchestrator.worker.fork_client import ALLOCATOR_DEFAULTS

# An interpreter, or a library that the template imports, reads these only when it starts.
STARTUP_VARIABLE_PREFIXES = ("PYTHON", "MALLOC_", "OMP_", "MKL_", "OPENBLAS_", "CUDA_", "TORCH")


class ForkedServer:
    """The part of `subprocess.Popen` that `ForkClient` uses. Only the template sees the exit status."""

    returncode = None

    def __init__(self, pid):
        self.pid = pid

    def wait(self, timeout=None):
        try:
            with suppress(psutil.NoSuchProcess):
                psutil.Process(self.pid).wait(timeout)
        except psutil.TimeoutExpired:
            raise subprocess.TimeoutExpired("fork_server", timeout) from None


class ServerTemplates:
    """Replaces the `subprocess` module in `fork_client` and in `comparison_hooks`."""

    DEVNULL, TimeoutExpired = subprocess.DEVNULL, subprocess.TimeoutExpired

    def __init__(self):
        self._templates = {}

    def Popen(self, command, *, env, cwd, stdout, pass_fds, **_):
        """Start a fork server."""
        return self._fork_process(command, _list_preloads(command[-2]), env, cwd, *pass_fds, stdout)

    def run(self, command, **options):
        """Call the hooks. Their process is forked only if it would otherwise import torch."""
        if not (preloads := _list_preloads(command[-1])):
            return subprocess.run(command, **options)
        environment = {**ALLOCATOR_DEFAULTS, **os.environ, **dict.fromkeys(THREAD_VARIABLES, "1")}
        environment["PYTHONHASHSEED"] = "0"  # as for a fork server, whose template it then shares
        connection, hook_connection = Pipe()
        with connection, tempfile.TemporaryFile("w+") as log:
            with hook_connection:
                self._fork_process(command, preloads, environment, None, hook_connection.fileno(), log)
            exit_status = connection.recv()
            log.seek(0)
            return subprocess.CompletedProcess(command, exit_status, "", log.read())

    def _fork_process(self, command, preloads, environment, working_directory, descriptor, log):
        variables = (item for item in environment.items() if item[0].startswith(STARTUP_VARIABLE_PREFIXES))
        if (key := (preloads, frozenset(variables))) not in self._templates:
            self._templates[key] = _start_template(preloads, environment)
        process, connection = self._templates[key]
        connection.send((command, environment, working_directory or Path.cwd()))
        for handle in (descriptor, log.fileno()):
            send_handle(connection, handle, process.pid)
        return ForkedServer(connection.recv())

    def close(self):
        for process, connection in self._templates.values():
            connection.close()
            process.kill()
            process.wait()


def _list_preloads(code_file):
    uses_torch = "import torch" in read_snapshot(Path(code_file)).preload_statements
    return ("import torch._dynamo",) if uses_torch else ()


def _start_template(preloads, environment):
    connection, template_connection = Pipe()
    with template_connection:
        process = subprocess.Popen(
            [sys.executable, "-P", __file__, str(template_connection.fileno()), *preloads],
            env=environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            pass_fds=[template_connection.fileno()],
            start_new_session=True,
        )
    return process, connection


def _run_hooks(command, connection):
    exit_status, sys.argv = 0, command[3:]
    try:
        runpy.run_module(sys.argv[0], run_name="__main__")
    except Exception:
        traceback.print_exc()
        exit_status = 1
    sys.stderr.flush()
    connection.send(exit_status)
    os._exit(exit_status)


def _serve_requests(connection, preloads):
    fork_server._preload_libraries(preloads)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then reaps the servers
    while True:
        command, environment, working_directory = connection.recv()
        descriptor, log_descriptor = recv_handle(connection), recv_handle(connection)
        if not os.fork():
            break
        os.close(descriptor)
        os.close(log_descriptor)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    with connection:
        connection.send(os.getpid())
    for stream_descriptor in (1, 2):
        os.dup2(log_descriptor, stream_descriptor)
    os.close(log_descriptor)
    os.set_inheritable(descriptor, True)
    os.chdir(working_directory)
    os.environ.clear()
    os.environ.update(environment)
    if fork_server.__name__ not in command:
        _run_hooks(command, Connection(descriptor))
    sys.argv = [fork_server.__file__, str(descriptor), str(os.getppid()), *command[-2:]]
    sys.orig_argv = [*command[:-4], *sys.argv[1:]]  # the server may restart itself
    fork_server.main(*sys.argv[1:])


if __name__ == "__main__":
    with suppress(EOFError):
        _serve_requests(Connection(int(sys.argv[1])), sys.argv[2:])
