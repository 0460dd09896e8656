"""One training run: restore; train, validate and checkpoint each epoch; test if it is a final run."""

import json
import math
import os
import socket
import time
import traceback
from bisect import bisect_right
from collections.abc import Callable
from pathlib import Path
from typing import Any

from orchestrator.base.active_clock import ActiveClock
from orchestrator.base.config_values import compute_digest
from orchestrator.base.metrics import format_metrics
from orchestrator.base.task_types import Context
from orchestrator.planning.jobs import Provenance, Record, Status
from orchestrator.provenance.job_inputs import start_attempt_log, summarize_attempts
from orchestrator.provenance.runtime.input_hooks import export_settings
from orchestrator.store import atomic
from orchestrator.store.attempt import Attempt, Heartbeat, JobRequest
from orchestrator.store.checkpoint import Checkpoint, CheckpointThrottle
from orchestrator.store.generated_files import stage_trial_figures
from orchestrator.store.run_directory import RunDirectory
from orchestrator.store.selection_log import mark_tested
from orchestrator.tasks.devices import detect_gpu_model, detect_processor
from orchestrator.tasks.rng_state import RngState
from orchestrator.tasks.trainable import CurveRevisedError, NewProcessRequiredError, Trainable, TrialError
from orchestrator.worker.fault_detection import classify_error

HEARTBEAT_INTERVAL_SECONDS = 0.2


class TrainingLoop:
    def __init__(self, request: JobRequest, attempt: Attempt, clock: ActiveClock) -> None:
        self._clock = clock
        self._request, self._attempt, self._job = request, attempt, request.job
        self._run_directory = RunDirectory(request.run_directory)
        job = self._job
        identity = compute_digest(
            [job.config, job.trial.seed, job.epochs, job.patience, job.objective.model_dump()]
        )
        self._checkpoint = Checkpoint.load(self._run_directory.get_resume_file(job.trial), identity)
        self._start_time = clock.seconds - self._checkpoint.seconds
        self._heartbeat_time = -math.inf
        self._throttle = CheckpointThrottle()
        self._warning: str | None = None
        self._first_epoch: int | None = None
        self._pruning_epochs = sorted(job.cutoffs)
        self._device = "cpu"
        self._has_input_log = False
        self._write_heartbeat()

    @property
    def elapsed_seconds(self) -> float:
        return self._clock.seconds - self._start_time

    @property
    def checkpointed_seconds(self) -> float:
        """The time that earlier attempts spent on the epochs in the checkpoint, unless they are repeated."""
        return 0.0 if self._checkpoint.omitted_state else self._checkpoint.seconds

    def record_inputs(self, packages: list[str]) -> None:
        """Make the processes that this one starts log what they read."""
        export_settings(start_attempt_log(self._request, packages, is_resumed=bool(self._checkpoint.curve)))
        self._has_input_log = True

    def build_context(self, device: str, thread_count: int) -> Context:
        self._device, job = device, self._job
        self._run_directory.cache.mkdir(exist_ok=True)
        return Context(
            seed=job.trial.seed,
            device=device,
            threads=thread_count,
            epochs=job.epochs,
            objective=job.objective.metric,
            folder=self._run_directory.get_trial_directory(job.trial),
            cache=self._run_directory.cache,
            gpu_share=min(self._request.gpu_share, 1.0),
            decide=self._get_decision,
        )

    def run(self, trainable: Trainable) -> Record | None:
        """Return None if the job has to continue in a new process."""
        try:
            return self._run_to_end(trainable)
        except NewProcessRequiredError as error:
            error.checkpoint.save(self._run_directory.get_resume_file(self._job.trial), self._attempt.path)
            return None

    def _run_to_end(self, trainable: Trainable) -> Record:
        self._start_time = self._clock.seconds - self._checkpoint.seconds  # excludes the task's import
        if not trainable.restore_checkpoint(self._checkpoint):
            self._clear_checkpoint()
        elif self._checkpoint.curve:
            print(f"Resuming after epoch {self._checkpoint.trained_epochs}.")
        self._warning = trainable.warning
        status = self._train(trainable)
        self._warning, self._first_epoch = trainable.warning, trainable.first_epoch
        self._checkpoint.caveat = trainable.caveat or self._checkpoint.caveat
        if not self._checkpoint.best_epoch:
            # With `detail=None` the checkpoint is deleted, since resuming from it would diverge again.
            raise TrialError(f"diverged: validation {self._job.objective.metric} was never finite", None)
        if self._job.trial.phase == "final":
            self._save_required_checkpoint(trainable)
            self._finish_final_run(trainable)
        return self.build_record(
            status, unread_keys=trainable.list_unread_keys(), uses_seed=trainable.uses_seed
        )

    def _clear_checkpoint(self) -> None:
        self._checkpoint = Checkpoint(self._checkpoint.identity, decisions=self._checkpoint.decisions)

    def _train(self, trainable: Trainable) -> Status:
        trainable.save_checkpoint = lambda: self._save_required_checkpoint(trainable)
        while True:
            self._save_required_checkpoint(trainable)
            try:
                while not (status := self._get_end_status(trainable)):
                    self._train_epoch(trainable)
                trainable.finish_training(self._checkpoint)
            except CurveRevisedError as error:
                print(error)
                self._clear_checkpoint()
            else:
                return status

    def _get_decision(self, name: str, choose: Callable[[], Any], *, per_config: bool = False) -> Any:
        scope = f" for {compute_digest([self._job.config, self._request.gpu_share])}" if per_config else ""
        with RngState(self._device).preserve():  # only the first job that asks calls `choose`
            value = self._run_directory.get_or_create_decision(
                name + scope, choose, staging_directory=self._attempt.path
            )
        self._checkpoint.decisions[name] = value
        return value

    def _train_epoch(self, trainable: Trainable) -> None:
        checkpoint, job = self._checkpoint, self._job
        if (result := trainable.train_epoch()) is None:
            checkpoint.ended = True
            return
        train, validation, epoch = result.train, result.validation, result.epoch or len(checkpoint.curve) + 1
        is_best = checkpoint.add_evaluation(epoch, validation, job)
        checkpoint.log += json.dumps({"epoch": epoch, "train": train, "val": validation}).encode() + b"\n"
        metrics = format_metrics("  train", train) + format_metrics("  val", validation)
        print(f"epoch {epoch}/{max(job.epochs, math.ceil(epoch))}{metrics}")
        is_final = job.trial.phase == "final"
        # After its last epoch, only a final run needs a checkpoint, since its test is still to come.
        if trainable.checkpoints_every_epoch or (
            is_final if self._get_end_status(trainable) else self._throttle.is_due
        ):
            with self._throttle.measure_write():
                trainable.capture_state(checkpoint, as_best=is_best and is_final)
                self._save_checkpoint()
        elif is_best and is_final:
            trainable.capture_state(checkpoint, as_best=True)
        self._write_heartbeat()

    def _save_required_checkpoint(self, trainable: Trainable) -> None:
        if trainable.checkpoints_every_epoch:
            trainable.capture_state(self._checkpoint, as_best=False)
            self._save_checkpoint()

    def _save_checkpoint(self) -> None:
        self._checkpoint.seconds = self.elapsed_seconds
        self._checkpoint.save(self._run_directory.get_resume_file(self._job.trial), self._attempt.path)

    def _get_end_status(self, trainable: Trainable) -> Status | None:
        """Return None if training continues."""
        job, checkpoint = self._job, self._checkpoint
        previous_epoch, epoch = [0, 0, *checkpoint.curve_epochs[-2:]][-2:]
        has_reached_limit = epoch >= job.epochs and not trainable.enforces_epochs
        should_stop_early = not trainable.ignores_patience and job.exceeds_patience(
            epoch, checkpoint.best_epoch
        )
        if has_reached_limit or should_stop_early or checkpoint.ended:
            return "complete"
        index = bisect_right(self._pruning_epochs, epoch) - 1
        if index < 0 or self._pruning_epochs[index] <= previous_epoch:
            return None
        is_last_epoch = epoch == job.epochs and self._pruning_epochs[-1] < epoch
        cutoff = math.inf if is_last_epoch else job.cutoffs[self._pruning_epochs[index]]
        return "pruned" if job.compute_loss(checkpoint.best_validation) > cutoff else None

    def _finish_final_run(self, trainable: Trainable) -> None:
        job, checkpoint = self._job, self._checkpoint
        if checkpoint.best_state:
            path = self._run_directory.get_checkpoint_file(job.trial)
            atomic.write_file(path, checkpoint.best_state, staging_directory=self._attempt.path)
        if job.selection_index is None:
            return
        if checkpoint.test is None:
            trainable.verify_best_model(checkpoint)
            self._warning = trainable.warning or self._warning
            mark_tested(self._run_directory, job.selection_index, self._attempt.path)
            checkpoint.test = trainable.evaluate_test(checkpoint)
            checkpoint.caveat = trainable.caveat or checkpoint.caveat
            print(f"epoch {checkpoint.best_epoch}{format_metrics('  test', checkpoint.test)}")
        if job.draws_figures and trainable.has_figures:
            self._draw_figures(trainable)

    def _draw_figures(self, trainable: Trainable) -> None:
        # A kill during `figures` must not repeat the test, and a crash or a timeout must not discard it.
        self._save_checkpoint()
        record = self.build_record("complete").model_copy(update={"warning": "figures() did not finish"})
        self._attempt.write_fallback_record(record)
        try:
            with stage_trial_figures(self._run_directory, self._job.trial) as output_directory:
                trainable.draw_figures(self._checkpoint, output_directory)
        except (Exception, SystemExit) as error:
            if classify_error(error, has_gpu=False) in ("disk_full", "storage"):
                raise
            traceback.print_exc()
            self._warning = f"figures() raised {type(error).__name__}: {error}"

    def _write_heartbeat(self) -> None:
        if time.monotonic() - self._heartbeat_time < HEARTBEAT_INTERVAL_SECONDS:
            return
        heartbeat = Heartbeat(
            cell=self._job.trial.cell,
            title=self._job.trial.title,
            epoch=self._checkpoint.trained_epochs,
            epochs=max(self._job.epochs, math.ceil(self._checkpoint.trained_epochs)),
            seconds=self.elapsed_seconds,
            host=socket.gethostname(),
            pid=os.getpid(),
            log_file=str(RunDirectory(Path()).get_output_log(self._job.trial)),
        )
        self._attempt.write_heartbeat(heartbeat)
        self._heartbeat_time = time.monotonic()

    def build_record(self, status: Status, **other_fields: Any) -> Record:
        """Also write the trial's epochs.jsonl."""
        checkpoint, trial = self._checkpoint, self._job.trial
        best_epoch = checkpoint.best_epoch if status != "failed" else 0
        is_regular = all(epoch == number for number, epoch in enumerate(checkpoint.curve_epochs, start=1))
        atomic.write_file(
            self._run_directory.get_epoch_log(trial),
            bytes(checkpoint.log),
            staging_directory=self._attempt.path,
            durable=False,
        )
        return Record(
            trial=trial,
            status=status,
            curve=checkpoint.curve,
            irregular_epochs=[] if is_regular else checkpoint.curve_epochs,
            first_epoch=self._first_epoch,
            best_epoch=best_epoch or None,
            validation=checkpoint.best_validation if best_epoch else {},
            test=checkpoint.test if best_epoch else None,
            config=self._job.config if trial.phase == "final" else None,
            seconds=round(self.elapsed_seconds, 4),
            warning=self._warning,
            caveat=checkpoint.caveat,
            host=socket.gethostname(),
            device=self._device,
            decisions=checkpoint.decisions,
            provenance=self._build_provenance() if self._has_input_log else None,
            **other_fields,
        )

    def _build_provenance(self) -> Provenance:
        gpu = detect_gpu_model() if self._device == "cuda" else None
        return summarize_attempts(self._request, self._attempt.path, processor=detect_processor(), gpu=gpu)
