"""Runs jobs on this machine, without Ray."""

import math
import os
from collections import Counter
from collections.abc import Callable
from multiprocessing.connection import wait
from pathlib import Path

from orchestrator.base.errors import InputError
from orchestrator.execution import hardware
from orchestrator.execution.capacity import TOLERANCE, Capacity, ResourceRequest
from orchestrator.execution.executor import ExecutionRequest, ExecutorInfo, ExecutorOptions, JobSubmission
from orchestrator.study.schema import get_thread_count
from orchestrator.tasks.devices import detect_processor
from orchestrator.worker.fork_client import ForkClient, JobExit

type GpuIds = tuple[str, ...]


class LocalExecutor:
    """Libraries may read the thread count and the visible GPUs on import, so each pair has a fork server."""

    def __init__(self, options: ExecutorOptions, run_directory: Path) -> None:
        if options.address is not None:
            raise InputError("--address joins a Ray cluster, so it cannot be combined with --executor local.")
        self._environment = dict(os.environ)  # from before the command imports the task, as on Ray
        self._clients: dict[tuple[int, GpuIds], ForkClient] = {}
        self._queue: list[JobSubmission] = []
        self._reservations: dict[Path, tuple[ResourceRequest, GpuIds]] = {}

    def start_workers(self, request: ExecutionRequest, warn: Callable[[str], None]) -> ExecutorInfo:
        self._request = request
        self._gpus = hardware.detect_gpus()  # after that import, which may set CUDA_VISIBLE_DEVICES
        self._node = ResourceRequest(float(hardware.count_cpus()), len(self._gpus))
        gpu_model = " and ".join(dict.fromkeys(self._gpus.values())) or None
        node_type = hardware.describe_node_type(1, self._node, detect_processor(), gpu_model)
        return ExecutorInfo("The local executor", [node_type])

    def get_capacity(self) -> Capacity:
        return Capacity(Counter([self._node]))

    def submit_job(self, submission: JobSubmission) -> None:
        self._queue.append(submission)
        self._start_queued_jobs()

    def poll_results(self, timeout: float) -> list[JobExit]:
        ready = wait([client.connection for client in self._clients.values()], timeout)
        exits = [
            job_exit
            for client in self._clients.values()
            if client.connection in ready
            for job_exit in client.receive_exits()
        ]
        self._clients = {key: client for key, client in self._clients.items() if not client.is_closed}
        for job_exit in exits:
            del self._reservations[job_exit.attempt_path]
        self._start_queued_jobs()
        return exits

    def shutdown_workers(self, *, wait: bool = True) -> None:
        for client in self._clients.values():
            client.connection.close()  # so that the servers exit concurrently
        for client in self._clients.values() if wait else ():
            client.close()

    def _start_queued_jobs(self) -> None:
        for submission in list(self._queue):
            if (gpu_ids := self._allocate_resources(submission.resources)) is not None:
                self._queue.remove(submission)
                self._reservations[submission.attempt_path] = submission.resources, gpu_ids
                client = self._get_client(get_thread_count(submission.resources.cpu), gpu_ids)
                client.submit_attempt(submission.attempt_path)

    def _allocate_resources(self, request: ResourceRequest) -> GpuIds | None:
        """Return the least loaded GPUs that fit `request`, or None if its resources are not free."""
        reserved_cpu, load = 0.0, dict.fromkeys(self._gpus, 0.0)
        for resources, gpu_ids in self._reservations.values():
            reserved_cpu += resources.cpu
            for gpu_id in gpu_ids:
                load[gpu_id] += min(resources.gpu, 1)
        available = [gpu_id for gpu_id in load if load[gpu_id] + min(request.gpu, 1) <= 1 + TOLERANCE]
        gpu_count = math.ceil(request.gpu)
        if reserved_cpu + request.cpu > self._node.cpu + TOLERANCE or len(available) < gpu_count:
            return None
        return tuple(sorted(available, key=load.__getitem__)[:gpu_count])

    def _get_client(self, thread_count: int, gpu_ids: GpuIds) -> ForkClient:
        key = thread_count, gpu_ids
        if key not in self._clients:
            visible_gpus = {"CUDA_VISIBLE_DEVICES": ",".join(gpu_ids)} if gpu_ids else {}
            self._clients[key] = ForkClient(
                self._request.code_file,
                self._request.working_directory,
                thread_count,
                self._environment | visible_gpus,
            )
        return self._clients[key]
