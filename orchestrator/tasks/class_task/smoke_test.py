"""Checks that a restored class task continues to the same validation metrics, and measures its cost."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp

from orchestrator.base.metrics import Metrics, format_metrics
from orchestrator.base.task_types import Context
from orchestrator.planning.jobs import Job
from orchestrator.store.checkpoint import MAX_TIME_FRACTION, MIN_THROTTLED_SECONDS, Checkpoint
from orchestrator.store.retention import measure_disk_usage
from orchestrator.study.loader import LoadedStudy
from orchestrator.tasks.class_task.loading import import_task
from orchestrator.tasks.class_task.state_audit import find_iterators, format_paths
from orchestrator.tasks.class_task.torch_settings import isolate_settings
from orchestrator.tasks.class_task.trainable import ClassTrainable
from orchestrator.tasks.smoke_output import SMOKE_TEST_EPOCHS, SmokeMeasurement, print_epoch
from orchestrator.tasks.trainable import TrialError

STATEFUL_KINDS = ("weights", "object")
STATE_HINT = "Add it to state_dict and load_state_dict."


@dataclass
class _SmokeRun:
    """Each list has an item for each epoch."""

    checkpoint: Checkpoint = field(default_factory=lambda: Checkpoint(""))  # after epoch 1
    validation: list[Metrics] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    file_bytes: list[int] = field(default_factory=list)


def check_class(loaded: LoadedStudy, job: Job, context: Context) -> SmokeMeasurement:
    with import_task(loaded) as task, isolate_settings(context.threads):
        trainable = ClassTrainable(task.cls, job.config, context)
        run = _train_class(trainable, min(SMOKE_TEST_EPOCHS, job.epochs), context)
        _check_resumption(trainable, run.checkpoint, run.validation)
    del trainable  # free it before allocating the next
    return _measure_cost(loaded, job, replace(context, folder=Path(mkdtemp(dir=context.folder))), run)


def _train_class(trainable: ClassTrainable, epoch_count: int, context: Context) -> _SmokeRun:
    run = _SmokeRun()
    trainable.build_task()
    for epoch in range(1, epoch_count + 1):
        start_time = time.monotonic()
        result = trainable.train_epoch()
        run.seconds.append(time.monotonic() - start_time)
        print_epoch(epoch, result, start_time, context.objective)
        run.validation.append(result.validation)
        if epoch == 1:
            trainable.capture_state(run.checkpoint, as_best=False)
        run.file_bytes.append(measure_disk_usage(context.folder))
    return run


def _measure_cost(loaded: LoadedStudy, job: Job, context: Context, first: _SmokeRun) -> SmokeMeasurement:
    """Time one epoch as a job starts it: with the libraries loaded and the cache built, but new globals."""
    checkpoint, start_time = Checkpoint(""), time.monotonic()
    with import_task(loaded) as task, isolate_settings(context.threads):
        trainable = ClassTrainable(task.cls, job.config, context)
        trainable.build_task()
        build_time = time.monotonic()
        trainable.train_epoch()
        epoch_time = time.monotonic()
        trainable.capture_state(checkpoint, as_best=False)
        checkpoint.save(context.folder / "checkpoint.pickle", context.folder)
        save_time = time.monotonic()
        trainable.evaluate_split("val")
        evaluation_seconds = time.monotonic() - save_time
    epoch_seconds, save_seconds = min(epoch_time - build_time, *first.seconds), save_time - epoch_time
    is_throttled = save_seconds >= MIN_THROTTLED_SECONDS
    epoch_bytes = max(first.file_bytes[-1] - first.file_bytes[0], 0)
    return SmokeMeasurement(
        epochs=job.epochs,
        startup_seconds=epoch_time - start_time - epoch_seconds,
        epoch_seconds=epoch_seconds
        + (min(save_seconds, MAX_TIME_FRACTION * epoch_seconds) if is_throttled else save_seconds),
        test_seconds=save_seconds + 2 * evaluation_seconds,  # the best model is verified, and then tested
        file_bytes=first.file_bytes[-1] + epoch_bytes * (job.epochs - len(first.file_bytes)),
        state_bytes=len(checkpoint.state),
    )


def _check_resumption(trainable: ClassTrainable, checkpoint: Checkpoint, expected: list[Metrics]) -> None:
    trainable.build_task()
    trainable.restore_state(checkpoint)
    changes = checkpoint.attributes or {}
    objects = [
        path for path in trainable.audit.find_unrestored(changes) if changes[path].kind in STATEFUL_KINDS
    ]
    if len(expected) > 1 and objects:
        raise TrialError(f"the state of {format_paths(objects, changes)} was not restored. {STATE_HINT}")
    actual = [trainable.evaluate_split("val")]
    trainable.restore_state(checkpoint)
    omitted = format_paths(trainable.audit.find_unrestored(changes), changes)
    actual += [trainable.train_epoch().validation for _ in expected[1:]]
    if actual == expected:
        print("  ok: saved, restored and resumed with identical metrics")
        if omitted:
            print(f"  Note: state_dict omits {omitted}, which training changes.")
        return
    if iterators := format_paths(find_iterators(changes), changes):
        print(f"  Note: the position of {iterators} cannot be saved, so restoring could not be checked.")
        return

    trainable.build_task()
    if [trainable.train_epoch().validation for _ in expected] != expected:
        print(
            "  Note: two runs on one seed differ, so restoring could not be checked. Look for an unseeded "
            "generator, a nondeterministic GPU kernel, or a duration among the metrics."
        )
        return
    index = int(actual[0] == expected[0])
    raise TrialError(
        f"after restoring, epoch {index + 1} gives{format_metrics(' val', actual[index])}. The state omits "
        f"{omitted or 'something that training changes, such as a counter or a generator'}. {STATE_HINT}"
    )
