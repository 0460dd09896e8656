"""Starts a Ray that listens only on loopback and makes no outbound connection."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray._private import node, ray_constants, services

from orchestrator.execution.ray.environment import START_TIMEOUT_SECONDS
from orchestrator.execution.ray.messages import DriverError

OBJECT_STORE_BYTES = 100 * 2**20  # jobs and records are passed as files
ESSENTIAL_PROCESSES = (ray_constants.PROCESS_TYPE_GCS_SERVER, ray_constants.PROCESS_TYPE_RAYLET)
POLL_MILLISECONDS = 50

type Processes = dict[str, subprocess.Popen[bytes]]


@contextmanager
def disable_cloud_lookups(scratch: Path, *, dashboard: bool) -> Iterator[None]:
    """Ray's API server queries the cloud metadata addresses, and no setting disables that.

    It skips the queries if its HOME contains a cluster config, so that process gets such a HOME.
    """
    if ray_constants.ENABLE_RAY_CLUSTER:
        raise RuntimeError(
            "Ray was imported without the private settings, and would listen on every interface."
        )
    home = scratch / "home"
    home.mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    environment = {"HOME": str(home)}
    if not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
        environment["RAY_AUTH_TOKEN_PATH"] = str(Path.home() / ".ray" / "auth_token")
    start = services.start_api_server

    def start_api_server(*args: Any, **kwargs: Any) -> Any:
        if not dashboard:
            return None, None
        with mock.patch.dict(os.environ, environment):
            return start(*args, **kwargs)

    with mock.patch.object(services, "start_api_server", start_api_server):
        yield


@contextmanager
def _track_processes(on_dashboard_start: Callable[[], object]) -> Iterator[Processes]:
    """Yield the essential processes by type, in a mapping that is filled as Ray starts them.

    `on_dashboard_start` runs in the seconds that `ray.init` would wait for the dashboard. A thread could not
    safely import beside it.
    """
    start = services.start_ray_process
    processes: Processes = {}

    def start_ray_process(command: list[str], process_type: str, *args: Any, **kwargs: Any) -> Any:
        started = start(command, process_type, *args, **kwargs)
        if process_type in ESSENTIAL_PROCESSES:
            processes[process_type] = started.process
        elif process_type == ray_constants.PROCESS_TYPE_DASHBOARD:
            on_dashboard_start()
        return started

    with mock.patch.object(services, "start_ray_process", start_ray_process):
        yield processes


@contextmanager
def _wait_while_processes_run(processes: Processes) -> Iterator[None]:
    """Extend `ray.init`'s 30 s waits for the GCS server and the raylet, but fail once either has exited."""
    wait_for_port = node.wait_for_persisted_port

    def poll_until_ready(query: Callable[..., Any], *args: Any) -> Any:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            for process_type, process in processes.items():
                if process.poll() is not None:
                    raise DriverError(f"its {process_type} process exited with status {process.returncode}")
            with suppress(RuntimeError):
                return query(*args)
            time.sleep(POLL_MILLISECONDS / 1000)
        raise DriverError(f"it was not ready within {START_TIMEOUT_SECONDS} s")

    def poll_port(*args: Any, timeout_ms: int) -> int:
        return poll_until_ready(partial(wait_for_port, timeout_ms=POLL_MILLISECONDS), *args)

    with (
        mock.patch.object(services, "get_node", partial(poll_until_ready, services.get_node)),
        mock.patch.object(node, "wait_for_persisted_port", poll_port),
    ):
        yield


def start_private_ray(scratch: Path, *, dashboard: bool, while_waiting: Callable[[], object]) -> str | None:
    """Return the dashboard's address."""
    with (
        disable_cloud_lookups(scratch, dashboard=dashboard),
        _track_processes(while_waiting) as processes,
        _wait_while_processes_run(processes),
        mock.patch.object(node.Node, "start_log_monitor"),  # it polls every log, for a driver that reads none
    ):
        context = ray.init(
            address="local",
            # With None, a study still runs if the dashboard cannot.
            include_dashboard=None if dashboard else False,
            dashboard_host="127.0.0.1",
            object_store_memory=OBJECT_STORE_BYTES,
            log_to_driver=False,
            _temp_dir=str(scratch),
        )
    return context.dashboard_url or None
