"""Joins a Ray cluster, and queries its nodes' resources and their access to storage."""

import os
import secrets
import socket
from collections import Counter
from pathlib import Path
from typing import Any

import ray
from ray._private.state import state
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.base.errors import InputError
from orchestrator.execution.capacity import Capacity, ResourceRequest
from orchestrator.execution.executor import ExecutionRequest
from orchestrator.execution.hardware import describe_node_type
from orchestrator.execution.ray.environment import build_actor_variables
from orchestrator.store.attempt import Attempt
from orchestrator.store.run_directory import RunDirectory
from orchestrator.tasks.devices import detect_processor

CONNECT_TIMEOUT_SECONDS = 5
PROBE_TIMEOUT_SECONDS = 120
UNLIMITED_NODES = 10_000


def join_cluster(address: str) -> str | None:
    """Return the dashboard's address."""
    try:
        if address != "auto":  # Ray itself would retry for minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_SECONDS).close()
        context = ray.init(
            address=address, log_to_driver=False, runtime_env={"env_vars": build_actor_variables()}
        )
    except Exception as error:
        raise InputError(f"--address {address}: cannot join a Ray cluster there: {error}") from None
    return context.dashboard_url or None


def _list_worker_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def _convert_resources(resources: Any) -> ResourceRequest:
    return ResourceRequest(resources.get("CPU", 0), resources.get("GPU", 0))


def get_capacity() -> Capacity:
    current_nodes = Counter(_convert_resources(node["Resources"]) for node in _list_worker_nodes())
    config = state.get_cluster_config()  # set by the autoscaler
    max_nodes: Counter[ResourceRequest] = Counter()
    for group in config.node_group_configs if config else ():
        max_nodes[_convert_resources(group.resources)] += (
            group.max_count if group.max_count >= 0 else UNLIMITED_NODES
        )
    return Capacity(current_nodes | max_nodes, autoscales=bool(max_nodes))


def describe_hardware() -> list[dict[str, Any]]:
    """The processor is known only for the machine that runs the command."""
    node_types = Counter(
        (
            _convert_resources(node["Resources"]),
            detect_processor() if node["NodeManagerHostname"] == socket.gethostname() else None,
            _get_gpu_model(node),
        )
        for node in _list_worker_nodes()
    )
    return [describe_node_type(count, *node_type) for node_type, count in node_types.items()]


def _get_gpu_model(node: dict[str, Any]) -> str | None:
    prefix = "accelerator_type:"
    return next((name.removeprefix(prefix) for name in node["Resources"] if name.startswith(prefix)), None)


def _probe_storage(attempt_path: Path, request: ExecutionRequest) -> str | None:
    """Run on a node. Return a description of the first problem, if any."""
    if not attempt_path.is_dir():
        return (
            f"cannot access the run directory {request.run_directory}. Set --out to storage that every node "
            "mounts at the same path"
        )
    try:
        probe_file = attempt_path / secrets.token_hex(8)
        probe_file.touch()
        os.link(probe_file, probe_file.with_suffix(".link"))
    except OSError as error:
        return f"cannot write and link files in the run directory {request.run_directory} ({error.strerror})"
    base = request.working_directory if request.working_directory.is_dir() else Path()
    missing = next((path for path in request.data_paths if not (base / path).exists()), None)
    return missing and f"cannot access the data at {missing}"


def validate_storage(request: ExecutionRequest) -> None:
    attempt = Attempt(RunDirectory(request.run_directory).attempts / secrets.token_hex(8))
    attempt.path.mkdir(parents=True)
    remote = ray.remote(num_cpus=0, max_retries=0)(_probe_storage)
    node_labels = {
        remote.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
            attempt.path, request
        ): f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
        for node in _list_worker_nodes()
    }
    try:
        probes = list(node_labels)
        for probe in probes and ray.wait(probes, num_returns=len(probes), timeout=PROBE_TIMEOUT_SECONDS)[0]:
            try:
                problem = ray.get(probe)
            except ray.exceptions.RayTaskError as error:
                problem = (
                    f"cannot run the orchestrator ({error.cause!r}). Install the same packages on every node"
                )
            except ray.exceptions.RayError:
                continue  # the node has left
            if problem:
                raise InputError(f"The node {node_labels[probe]} {problem}.")
    finally:
        attempt.revoke()
