"""One attempt at a job. Its directory holds the request and the heartbeat, and acts as a fencing token.

A job stages every write in that directory. Once the dispatcher removes it, a job that was presumed dead, or
that outlived an earlier command, can change no record and no checkpoint.
"""

import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestrator.base.config_values import FrozenModel
from orchestrator.planning.jobs import Job, Record
from orchestrator.store import atomic
from orchestrator.store.run_directory import RunDirectory, remove_attempt


class JobRequest(FrozenModel):
    job: Job
    run_directory: Path
    code_file: Path
    working_directory: Path
    cpu: float
    gpu: float  # the amount that is reserved
    gpu_share: float  # `context.gpu_share`, which stays the same if the job is moved to a whole GPU
    identity: str = ""  # this and the next field are for `Provenance`
    revision: int = 0
    git_commit: str | None = None  # of the snapshot; the working tree may have changed since


# A cause of failure that may lie in the machine. "gpu_occupied" is a lack of GPU memory that others hold.
type Fault = Literal["disk_full", "storage", "gpu", "gpu_occupied", "gpu_memory", "memory", "kill", "crash"]


class JobResult(FrozenModel):
    record: Record | None = None
    fault: Fault | None = None  # if it is set, `record` describes the failure and has not been stored
    fatal_error: str | None = None


class Heartbeat(FrozenModel):
    cell: str
    title: str
    epoch: int | float  # at the last evaluation
    epochs: int
    seconds: float
    host: str
    pid: int
    log_file: str = ""  # relative to the run directory
    age_seconds: float = 0.0  # the time since it was written; set when it is read

    @property
    def progress(self) -> str:
        return f"{round(self.epoch, 2)}/{self.epochs}"


@dataclass(frozen=True)
class Attempt:
    path: Path

    @classmethod
    def create(cls, request: JobRequest) -> Attempt:
        attempt = cls(RunDirectory(request.run_directory).attempts / secrets.token_hex(8))
        attempt.path.mkdir(parents=True)
        (attempt.path / "request.json").write_text(request.model_dump_json(), encoding="utf-8")
        return attempt

    def read_request(self) -> JobRequest:
        return JobRequest.model_validate_json((self.path / "request.json").read_bytes())

    def revoke(self) -> None:
        remove_attempt(self.path)

    def write_heartbeat(self, heartbeat: Heartbeat) -> None:
        self._write_model("heartbeat.json", heartbeat)

    def read_heartbeat(self) -> Heartbeat | None:
        """Return None if no process has started the job."""
        with suppress(OSError, ValueError):
            path = self.path / "heartbeat.json"
            heartbeat = Heartbeat.model_validate_json(path.read_bytes())
            return heartbeat.model_copy(update={"age_seconds": time.time() - path.stat().st_mtime})
        return None

    def write_fallback_record(self, record: Record) -> None:
        """Set the record that the dispatcher stores if the job's process dies from now on."""
        self._write_model("fallback.json", record)

    def read_fallback_record(self) -> Record | None:
        path = self.path / "fallback.json"
        return Record.model_validate_json(path.read_bytes()) if path.exists() else None

    @property
    def timeout_file(self) -> Path:
        return self.path / "timeout.txt"

    def read_timeout_stack(self) -> str:
        """Return the stack trace that a job writes at its timeout."""
        return self.timeout_file.read_text(errors="replace") if self.timeout_file.exists() else ""

    def _write_model(self, name: str, model: FrozenModel) -> None:
        atomic.write_file(
            self.path / name, model.model_dump_json(), staging_directory=self.path, durable=False
        )


def read_heartbeats(run_directory: RunDirectory) -> list[Heartbeat]:
    attempts = map(Attempt, sorted(run_directory.attempts.glob("*")))
    return [heartbeat for attempt in attempts if (heartbeat := attempt.read_heartbeat())]
