"""The Ray driver, a child of the command: driver_process.py CONNECTION_FD COMMAND_PID SCRATCH_DIRECTORY

Ray's settings, signal handlers and output thus stay out of the user's process, and each of the two
processes terminates Ray if the other is killed.
"""

import faulthandler
import gc
import os
import shutil
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from textwrap import shorten
from typing import Any

from orchestrator.base.errors import InputError, RunError
from orchestrator.execution.executor import ExecutionRequest, ExecutorInfo, ExecutorOptions
from orchestrator.execution.ray.messages import DriverError, DriverStarted
from orchestrator.store import atomic
from orchestrator.worker.process_tree import kill_own_session

POLL_SECONDS = 0.5
MAX_ERROR_LENGTH = 200


def main(connection: Connection, command_pid: int, scratch: Path) -> None:
    faulthandler.enable()  # or a crash in Ray's native code would leave an empty log
    inbox: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_receive_messages, args=(connection, command_pid, scratch, inbox)).start()
    try:
        _run_driver(scratch, inbox, connection.send)
    except (InputError, RunError, DriverError) as error:
        connection.send(error)
    except BaseException as error:
        traceback.print_exc()
        summary = f"{type(error).__name__}: {error}".splitlines()[0].partition(". ")[0].rstrip(".: ")
        if atomic.is_disk_full(error):
            summary = f"the disk that holds {scratch} or the run directory is full"
        connection.send(DriverError(shorten(summary, MAX_ERROR_LENGTH, placeholder=" ...")))


def _receive_messages(
    connection: Connection, command_pid: int, scratch: Path, inbox: SimpleQueue[Any]
) -> None:
    """Terminate Ray and this process once the command closes `connection` or dies."""
    with suppress(EOFError, OSError):
        while os.getppid() == command_pid:  # a process forked by the command may keep `connection` open
            if connection.poll(POLL_SECONDS):
                inbox.put(connection.recv())
    kill_own_session()
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def _run_driver(scratch: Path, inbox: SimpleQueue[Any], send: Callable[[object], None]) -> None:
    # Ray is imported only now that the command is being monitored.
    from orchestrator.execution.ray import nodes
    from orchestrator.execution.ray.local_cluster import start_private_ray

    def import_tune_adapter() -> Any:
        return import_module("orchestrator.execution.ray.tune_adapter")

    options: ExecutorOptions = inbox.get()
    dashboard_url = None
    if not options.address:
        dashboard_url = start_private_ray(
            scratch, dashboard=options.dashboard, while_waiting=import_tune_adapter
        )
    tune_adapter = import_tune_adapter()
    request: ExecutionRequest = inbox.get()
    if options.address:  # a shared cluster is joined only after the study has been validated
        dashboard_url = nodes.join_cluster(options.address)
        nodes.validate_storage(request)
    notes = _describe_dashboard(dashboard_url) if dashboard_url and options.dashboard else []
    info = ExecutorInfo("Ray", nodes.describe_hardware(), notes, packages=["ray"])
    send(DriverStarted(info, nodes.get_capacity()))
    gc.freeze()  # or each full collection would traverse all that Ray has imported
    tune_adapter.run_tuner(scratch, inbox, send)


def _describe_dashboard(url: str) -> list[str]:
    from ray._private.authentication.authentication_utils import is_token_auth_enabled

    ray_program = Path(sys.executable).with_name("ray")
    token_hint = f"  To sign in, paste the token that this prints: {ray_program} get-auth-token"
    return [f"Dashboard: http://{url}", *([token_hint] if is_token_auth_enabled() else [])]


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])), int(sys.argv[2]), Path(sys.argv[3]))
