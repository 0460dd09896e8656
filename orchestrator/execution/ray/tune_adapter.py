"""One Tuner for the whole run. Its searcher suggests the jobs that the executor submits."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.registry import _global_registry
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from orchestrator.base.errors import RunError
from orchestrator.execution.executor import JobSubmission
from orchestrator.execution.ray import nodes
from orchestrator.execution.ray.actor import TrialWorker
from orchestrator.worker.fork_client import JobExit

IDLE_ACTOR_TIMEOUT_SECONDS = 30
STARVATION_SECONDS = 10
CAPACITY_INTERVAL_SECONDS = 1.0
REPLY_TIMEOUT_SECONDS = 0.1  # how long Tune sleeps if the searcher suggests nothing
UNLIMITED_ACTORS = 1_000_000


class _Stateless:
    """Tune pickles its searcher and its scheduler. A run resumes from its records, so they save nothing."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        pass


class _QueueSearcher(_Stateless, Searcher):
    """Tune calls `suggest` at least ten times per second, so all communication happens there."""

    def __init__(self, inbox: SimpleQueue[list[JobSubmission]], send: Callable[[object], None]) -> None:
        super().__init__()
        self._inbox, self._send = inbox, send
        self._queue: deque[JobSubmission] = deque()
        self._results: dict[str, dict[str, Any]] = {}  # by trial id; empty if the actor died
        self._capacity_time = time.monotonic()
        self.trials: dict[str, Trial] = {}  # by trial id, until its exit is sent

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        self._send_capacity()
        has_sent_exits = self._send_exits()
        with suppress(Empty):
            # The executor replies to each list of exits, with the jobs that replace them.
            if has_sent_exits and not self._queue:
                self._queue += self._inbox.get(timeout=REPLY_TIMEOUT_SECONDS)
            while True:
                self._queue += self._inbox.get_nowait()
        if not self._queue:
            return None
        submission = self._queue.popleft()
        return {
            "name": submission.name,
            "attempt": str(submission.attempt_path),
            "log_file": str(submission.log_file),
            **submission.resources._asdict(),
        }

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self._results[trial_id] = result or {}

    def _send_exits(self) -> bool:
        results, self._results = self._results, {}
        exits = [
            result.get("job_exit")
            or JobExit(Path(trial.config["attempt"]), None, str(trial.get_error() or ""))
            for trial_id, result in results.items()
            if (trial := self.trials.pop(trial_id, None))
        ]
        if exits:
            self._send(exits)
        return bool(exits)

    def _send_capacity(self) -> None:
        if time.monotonic() - self._capacity_time >= CAPACITY_INTERVAL_SECONDS:
            self._capacity_time = time.monotonic()
            self._send(nodes.get_capacity())


class _ActorReuseScheduler(_Stateless, FIFOScheduler):
    """Keeps actors alive. Tune's default cancels an actor that is starting, and stops those that are idle."""

    def __init__(self, searcher: _QueueSearcher) -> None:
        super().__init__()
        self._searcher = searcher
        self._pending_since: dict[Trial, float] = {}
        self._cached_request: Any = None  # the resource request whose idle actors stay alive
        self._last_busy_time = 0.0

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._searcher.trials[trial.trial_id] = trial
        self._pending_since[trial] = time.monotonic()

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        now = time.monotonic()
        self._pending_since = {
            trial: since for trial, since in self._pending_since.items() if trial.status == Trial.PENDING
        }
        self._update_actor_cache(tune_controller._tune_controller._actor_cache, now)
        # A trial whose node has left would otherwise wait indefinitely behind the newer ones.
        starved = (trial for trial, since in self._pending_since.items() if now - since > STARVATION_SECONDS)
        return next(starved, None)

    def _update_actor_cache(self, actor_cache: Any, now: float) -> None:
        requests = {trial.placement_group_factory for trial in self._pending_since}
        if not actor_cache.num_cached_objects:
            self._last_busy_time = now
        request = next(iter(requests)) if requests else self._cached_request
        # Idle actors hold their resources, which a different request, or another user, may need.
        if len(requests) > 1 or now - self._last_busy_time > IDLE_ACTOR_TIMEOUT_SECONDS:
            request = None
        if request != self._cached_request:
            if self._cached_request is not None:
                actor_cache.decrease_max(self._cached_request, UNLIMITED_ACTORS)
            if request is not None:
                actor_cache.increase_max(request, UNLIMITED_ACTORS)
            self._cached_request = request


def run_tuner(scratch: Path, inbox: SimpleQueue[list[JobSubmission]], send: Callable[[object], None]) -> None:
    """Run until the process is terminated. Tune's own shutdown would spend seconds on an unused snapshot."""
    # Tune requests the actor's class from Ray's head several times per trial, although it never changes.
    for method in ("contains", "get"):
        setattr(_global_registry, method, cache(getattr(_global_registry, method)))
    searcher = _QueueSearcher(inbox, send)
    tune.Tuner(
        TrialWorker,
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            scheduler=_ActorReuseScheduler(searcher),
            num_samples=-1,
            reuse_actors=True,
            trial_name_creator=lambda trial: trial.config["name"],
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(scratch),
            verbose=0,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),  # jobs write their own
        ),
    ).fit()
    raise RunError("Ray Tune stopped before the study was finished. The same command resumes the run.")
