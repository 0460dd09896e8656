"""Extrapolates the cost of a script's full training run from the short runs of its smoke test."""

from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.base.formatting import format_count
from orchestrator.base.metrics import Metrics
from orchestrator.planning.jobs import Job
from orchestrator.study.schema import Command
from orchestrator.tasks.script_task.template import uses_placeholder
from orchestrator.tasks.smoke_output import SmokeMeasurement


class Sample(NamedTuple):
    epoch: float
    seconds: float  # since the script was started
    file_bytes: int  # in the trial directory


START = Sample(0, 0, 0)


@dataclass
class RunTrace:
    requested_epochs: int
    evaluations: list[Sample] = field(default_factory=list)
    end: Sample = START
    output_bytes: int = 0
    is_truncated: bool = True  # the script was stopped before its end
    _validations: list[Metrics] = field(default_factory=list)  # of each item of `evaluations`
    _has_initial_evaluation: bool = False

    def add_evaluation(self, sample: Sample, validation: Metrics, index: int) -> None:
        """A revised curve is returned again at once, so a known evaluation only gets its new epoch."""
        if index == 0 and self.evaluations and validation != self._validations[0]:
            self._has_initial_evaluation = True  # the revision has dropped it, since it preceded training
            self.evaluations[0] = self.evaluations[0]._replace(epoch=0)
        index += self._has_initial_evaluation
        if index < len(self.evaluations):
            self.evaluations[index] = self.evaluations[index]._replace(epoch=sample.epoch)
        else:
            self.evaluations.append(sample)
            self._validations.append(validation)


def needs_shorter_run(trace: RunTrace, job: Job) -> bool:
    """Return whether only a run of 1 epoch can separate the cost of an epoch from that of the start-up.

    A file that appears between two evaluations may be a checkpoint for each epoch, or a single one.
    """
    is_shortened = not trace.is_truncated and trace.end.epoch == trace.requested_epochs < job.epochs
    first, *later = trace.evaluations
    return is_shortened and (not later or first.file_bytes != trace.end.file_bytes)


def estimate_cost(
    command: Command, job: Job, trace: RunTrace, shorter: RunTrace | None, verification_seconds: float
) -> SmokeMeasurement:
    samples, end = trace.evaluations, trace.end
    epochs, is_length_known, assumption = float(job.epochs), True, ""
    if not uses_placeholder(command.command, "epochs"):
        if not trace.is_truncated:
            epochs = end.epoch
        elif job.is_epochs_default:
            epochs, is_length_known = end.epoch, False
            assumption = (
                "The script sets its own length, which is unknown. Only its first "
                f"{format_count(round(end.epoch, 2), 'epoch')} counted; set `epochs` for a full estimate."
            )
        else:
            assumption = "The script sets its own length. It is assumed to train for `epochs`."

    if len(samples) > 1:
        epoch_seconds = _compute_rates(samples[0], samples[-1])[0]
    else:
        epoch_seconds = _compute_rates(shorter.evaluations[-1] if shorter else START, samples[0])[0]
        if epochs > end.epoch:
            assumption = "The script evaluates only once, so its time per epoch is imprecise."
    epoch_bytes = _compute_rates(*([shorter.end, end] if shorter else [end, *samples][-2:]))[1]
    startup_seconds = max(end.seconds - end.epoch * epoch_seconds, 0)
    file_bytes = end.file_bytes + epoch_bytes * (epochs - end.epoch)
    if command.test and uses_placeholder(command.test, "split"):
        test_seconds = 2 * verification_seconds  # on the validation split, and then on the test split
    else:
        test_seconds = startup_seconds if command.test else 0
    return SmokeMeasurement(
        epochs=epochs,
        startup_seconds=startup_seconds,
        epoch_seconds=epoch_seconds,
        test_seconds=test_seconds,
        file_bytes=file_bytes,
        copied_bytes=file_bytes,
        output_bytes=trace.output_bytes * epochs / end.epoch,
        assumption=assumption,
        is_length_known=is_length_known,
    )


def _compute_rates(earlier: Sample, later: Sample) -> tuple[float, float]:
    """Return the seconds and the bytes per epoch."""
    if (epochs := later.epoch - earlier.epoch) <= 0:
        return 0, 0
    return (
        max(later.seconds - earlier.seconds, 0) / epochs,
        max(later.file_bytes - earlier.file_bytes, 0) / epochs,
    )
