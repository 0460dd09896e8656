"""The interface between the dispatcher and the machines that run jobs. No executor can change a result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from orchestrator.execution.capacity import Capacity, ResourceRequest
from orchestrator.worker.fork_client import JobExit


@dataclass(frozen=True)
class ExecutorOptions:
    name: str | None = None  # None selects $ORCHESTRATOR_EXECUTOR, or else Ray
    slots: int | None = None
    address: str | None = None
    dashboard: bool = True


@dataclass(frozen=True)
class ExecutionRequest:
    run_directory: Path
    code_file: Path
    working_directory: Path
    data_paths: list[str]  # must exist on every node
    git_commit: str | None = None


@dataclass(frozen=True)
class ExecutorInfo:
    label: str  # the subject of the line that announces the executor
    hardware: list[dict[str, Any]]  # the manifest's entry for each node type
    notes: Sequence[str] = ()
    packages: Sequence[str] = ()  # the libraries that it runs on, for the methods text


class JobSubmission(NamedTuple):
    attempt_path: Path
    name: str
    resources: ResourceRequest
    log_file: Path  # where the job writes its output


class Executor(Protocol):
    """The constructor may start work in the background, but must not block."""

    def start_workers(self, request: ExecutionRequest, warn: Callable[[str], None]) -> ExecutorInfo:
        """Block until jobs can be submitted. Called once, before every method but `shutdown_workers`."""

    def get_capacity(self) -> Capacity:
        """Return the total resources, in use or not. They may change between calls."""

    def submit_job(self, submission: JobSubmission) -> None:
        """Run the attempt in a new process, once its resources are free."""

    def poll_results(self, timeout: float) -> list[JobExit]:
        """Wait up to `timeout` seconds for a job to exit. Each submission is returned exactly once."""

    def shutdown_workers(self, *, wait: bool = True) -> None:
        """Terminate every job and process. May be called repeatedly; the last call must have `wait`."""
