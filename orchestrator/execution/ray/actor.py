"""The Ray actor that holds one slot. It has many threads and must not fork, so it uses a fork server."""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray import tune

from orchestrator.store.attempt import Attempt
from orchestrator.study.schema import get_thread_count
from orchestrator.worker.fork_client import ForkClient

LOG_POLL_SECONDS = 0.5


class TrialWorker(tune.Trainable):
    """One step runs one job. Tune reuses an actor only for jobs with equal resources."""

    _client: ForkClient | None = None
    _log_offset = 0

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([{"CPU": config["cpu"], "GPU": config["gpu"]}])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if self._client and not self._client.is_closed:
            self._submit_attempt(self._client)  # Tune calls `step` only after another round trip
        return True

    def step(self) -> dict[str, Any]:
        if self._client is None or self._client.is_closed:
            self._client = _start_fork_server(Path(self.config["attempt"]))
            self._submit_attempt(self._client)
        print(self.config["name"], file=sys.stderr, flush=True)  # the dashboard shows each stream separately
        while True:
            job_exits = self._client.receive_exits(LOG_POLL_SECONDS)
            self._log_offset += _echo_log(Path(self.config["log_file"]), self._log_offset)
            if job_exits:
                return {"job_exit": job_exits[0], "done": True}

    def _submit_attempt(self, client: ForkClient) -> None:
        log_file = Path(self.config["log_file"])
        self._log_offset = log_file.stat().st_size if log_file.exists() else 0
        client.submit_attempt(Path(self.config["attempt"]))


def _start_fork_server(attempt_path: Path) -> ForkClient:
    if not attempt_path.is_dir():
        raise RuntimeError(
            f"{socket.gethostname()} cannot access {attempt_path}. Every node needs the run directory."
        )
    request = Attempt(attempt_path).read_request()
    return ForkClient(request.code_file, request.working_directory, get_thread_count(request.cpu), os.environ)


def _echo_log(log_file: Path, offset: int) -> int:
    """Copy the job's output after `offset` to the actor's log, for the dashboard. Return the byte count."""
    with suppress(OSError), log_file.open("rb") as file:
        file.seek(offset)
        output = file.read()
        print(output.decode(errors="replace"), end="", flush=True)
        return len(output)
    return 0
