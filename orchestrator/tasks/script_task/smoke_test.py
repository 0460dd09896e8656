"""Runs a script briefly, checks its reports, its test command and its determinism, and measures its cost."""

import io
import shlex
import time
from contextlib import closing, redirect_stdout, suppress
from dataclasses import dataclass, replace

from orchestrator.base.formatting import format_count
from orchestrator.base.task_types import Context
from orchestrator.planning.jobs import Job
from orchestrator.provenance.code_snapshot import TaskCode
from orchestrator.store.checkpoint import Checkpoint
from orchestrator.store.retention import measure_disk_usage
from orchestrator.study.schema import Command
from orchestrator.tasks.script_task.command_runner import ScriptPaths
from orchestrator.tasks.script_task.placeholders import get_test_placeholders
from orchestrator.tasks.script_task.smoke_cost import RunTrace, Sample, estimate_cost, needs_shorter_run
from orchestrator.tasks.script_task.template import uses_placeholder
from orchestrator.tasks.script_task.trainable import NoEvaluationError, ScriptTrainable
from orchestrator.tasks.smoke_output import SMOKE_TEST_EPOCHS, SmokeMeasurement, print_epoch
from orchestrator.tasks.trainable import CurveRevisedError, EpochResult, FatalTaskError, TrialError

MAX_EVALUATIONS = 3  # for a script that would not end soon


@dataclass
class _SmokeRun:
    trainable: ScriptTrainable
    job: Job
    results: list[EpochResult]
    trace: RunTrace

    @property
    def checkpoint(self) -> Checkpoint:
        return _build_checkpoint(self.results, self.job)


def _build_checkpoint(results: list[EpochResult], job: Job) -> Checkpoint:
    checkpoint = Checkpoint("")
    for result in results:
        checkpoint.add_evaluation(result.epoch or 0, result.validation, job)
    return checkpoint


def check_reporting(code: TaskCode, job: Job, context: Context) -> SmokeMeasurement:
    command, metric = code.command, context.objective
    assert command is not None
    if command.test_metrics:
        print("  Note: this script evaluates the test split itself. Its output is not shown.")
    paths = ScriptPaths(context.folder / "code.json", context.folder / "file-access")
    paths.code_file.write_text(code.model_dump_json(), encoding="utf-8")
    receives_epochs = uses_placeholder(command.command, "epochs")
    epoch_count = min(SMOKE_TEST_EPOCHS, job.epochs) if receives_epochs else job.epochs
    start_time = time.monotonic()
    first = None
    if epoch_count < job.epochs:
        with suppress(NoEvaluationError):
            first = _train_script(command, job, context, paths, epoch_count, number=0)
    if first is None or first.checkpoint.trained_epochs < epoch_count:
        if epoch_count < job.epochs:
            print(f"  The script does not evaluate epoch {epoch_count}; running up to its third evaluation.")
        epoch_count = job.epochs
        first = _train_script(command, job, context, paths, epoch_count, number=0)
    print_epoch(first.checkpoint.trained_epochs, first.results[-1], start_time, metric)
    if first.trainable.warning:
        raise TrialError(f"the script {first.trainable.warning}.")
    outcome = _check_test_score(first, command)
    second = _train_script(command, job, context, paths, epoch_count, number=1)
    start_time = time.monotonic()
    _check_test_score(second, command)
    verification_seconds = time.monotonic() - start_time
    second.trainable.runner.file_log.check_smoke_test(first.trainable.runner.file_log)
    if second.checkpoint.curve != first.checkpoint.curve:
        print(
            f"  Note: two runs on seed {context.seed} differ, so the tables would not be reproducible. "
            "If the script treats seed 0 as unset, add `seed: 1` to the study."
        )
    evaluation_count, epochs = (
        len(first.checkpoint.curve),
        format_count(first.checkpoint.trained_epochs, "epoch"),
    )
    is_regular = evaluation_count == first.checkpoint.trained_epochs
    summary = epochs if is_regular else f"{format_count(evaluation_count, 'evaluation')} in {epochs}"
    print(f"  ok: {summary} reported{outcome and '; '}{outcome}")

    # The second run is measured, since the first may have built a cache.
    shorter = None
    if needs_shorter_run(second.trace, job):
        with suppress(TrialError, FatalTaskError):  # the study does not require the script to support 1 epoch
            shorter = _train_script(command, job, context, paths, epoch_count=1, number=2).trace
    return estimate_cost(command, job, second.trace, shorter, verification_seconds)


def _train_script(
    command: Command, job: Job, context: Context, paths: ScriptPaths, epoch_count: int, number: int
) -> _SmokeRun:
    """Train as a final run does. A script that would not end soon is stopped early."""
    trial = job.trial.replace_fields(phase="final", params={"smoke test": number})
    job = job.model_copy(update={"trial": trial, "epochs": epoch_count})
    context = replace(context, epochs=epoch_count, folder=context.folder / str(number))
    ends_soon = epoch_count <= SMOKE_TEST_EPOCHS and not job.is_epochs_default
    trainable = ScriptTrainable(command, job, context, paths)
    results: list[EpochResult] = []
    if not number:
        print(f"  $ {shlex.join(trainable.runner.expand_command())}", flush=True)
    trace, start_time = RunTrace(epoch_count), time.monotonic()

    def take_sample(epoch: float) -> Sample:
        return Sample(epoch, time.monotonic() - start_time, measure_disk_usage(context.folder))

    with redirect_stdout(io.StringIO()) as output, closing(trainable):
        trainable.restore_checkpoint(Checkpoint(""))
        while ends_soon or len(results) < MAX_EVALUATIONS:
            try:
                if not (result := trainable.train_epoch()):
                    trainable.finish_training(_build_checkpoint(results, job))
                    trace.is_truncated = False
                    break
                results.append(result)
                trace.add_evaluation(take_sample(result.epoch or 0), result.validation, len(results) - 1)
            except CurveRevisedError:
                results.clear()
        trace.end, trace.output_bytes = take_sample(results[-1].epoch or 0), output.tell()
    return _SmokeRun(trainable, job, results, trace)


def _check_test_score(run: _SmokeRun, command: Command) -> str:
    """Check all that can be checked without running the test command on the test split. Return a summary."""
    trainable, checkpoint = run.trainable, run.checkpoint
    if not checkpoint.best_epoch:
        return ""
    if not command.test:
        if not run.trace.is_truncated:
            trainable.evaluate_test(checkpoint)
        return ""
    if not uses_placeholder(command.test, "split"):
        if not run.trace.is_truncated:
            trainable.verify_best_model(checkpoint)
        argv = trainable.runner.expand_command(get_test_placeholders(checkpoint.best_epoch, "test"))
        trainable.runner.file_log.start_command(argv, is_test=True)
        trainable.runner.file_log.finish_command()
        return "the test command is not run, since it has no {split}"
    # A script that is stopped at an evaluation may or may not have saved that evaluation's model.
    earlier = _build_checkpoint(run.results[:-1], run.job)
    for candidate in [checkpoint, earlier] if run.trace.is_truncated and earlier.best_epoch else [checkpoint]:
        try:
            with redirect_stdout(io.StringIO()), closing(trainable):
                trainable.verify_best_model(candidate)
        except TrialError:
            if not run.trace.is_truncated:
                raise
        else:
            return "the test command reproduces the best validation score"
    return "the test command is NOT verified: it failed after the script was stopped early, as patience would"
