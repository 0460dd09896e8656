"""The evaluations that a script's reports describe, under one assumption about their labels.

An evaluation's label is the `epoch` that the script reported with it, or else since the previous one.
"""

from dataclasses import dataclass, field
from itertools import pairwise

from orchestrator.base.metrics import Metrics
from orchestrator.planning.jobs import Job
from orchestrator.tasks.script_task.reports import Report

MAX_INTERVAL_RATIO = 1.5  # after a resume, a longer interval means that an evaluation is missing


@dataclass(frozen=True)
class ReadingRules:
    job: Job
    test_metrics: list[str]
    receives_epochs: bool  # whether the command has {epochs}


@dataclass(frozen=True)
class Assumptions:
    first_epoch: int | None  # if None, a first label of 0 is provisionally the first epoch
    uses_labels: bool | None = None  # if None, the first evaluations decide
    has_several_loops: bool = False  # if True, the end of a training loop is not the end of training


@dataclass(frozen=True)
class Evaluation:
    epoch: float
    label: float | None
    train: Metrics
    validation: Metrics
    test: Metrics
    report: Report


@dataclass
class Reading:
    first_epoch: int | None
    uses_labels: bool | None
    evaluations: list[Evaluation] = field(default_factory=list)
    # Each report with test metrics that is no new evaluation, after the number of evaluations before it.
    # That number is -1 before an evaluation that precedes training.
    test_reports: list[tuple[int, Report]] = field(default_factory=list)
    resume_indices: list[int] = field(default_factory=list)  # the number of evaluations at each resume
    has_stages: bool = False  # the labels start again, and each stage has one evaluation per epoch
    has_initial_evaluation: bool = False
    has_exited: bool = False
    is_past_limit: bool = False  # the script has trained for more than `epochs`
    has_ignored_scores: bool = False  # the training loop repeated a label with a new score

    @property
    def is_provisional(self) -> bool:
        """Whether the first label is 0, which may yet turn out to have preceded training."""
        return self.first_epoch is None and bool(self.evaluations) and self.evaluations[0].label == 0

    @property
    def is_unlabeled(self) -> bool:
        """Whether each evaluation is assumed to be one epoch, without a label that shows it."""
        return self.uses_labels is False and not self.has_stages

    @property
    def may_count_from_zero(self) -> bool:
        """Whether the labels are n - 1, 2n - 1 and so on, and are provisionally read as counted from 1."""
        labels = [evaluation.label for evaluation in self.evaluations]
        if self.first_epoch is not None or len(labels) < 2 or not labels[0]:
            return False
        return labels == [(labels[0] + 1) * number - 1 for number in range(1, len(labels) + 1)]

    def may_lack_evaluation(self, max_epochs: int, *, is_stopped: bool = False) -> bool:
        """Return whether a resumed script may have skipped an evaluation, or repeated one unrecognizably."""
        if not self.resume_indices:
            return False
        epochs = [0, *(evaluation.epoch for evaluation in self.evaluations)]
        intervals = [end - start for start, end in pairwise(epochs)]
        for index in self.resume_indices:
            neighbors = intervals[index - 1 : index] if index else intervals[1:2]
            if neighbors and index < len(intervals) and intervals[index] > MAX_INTERVAL_RATIO * neighbors[0]:
                return True
        is_short = epochs[-1] < max_epochs
        if not self.uses_labels:
            return self.is_past_limit or (is_short and (self.has_exited or is_stopped))
        return is_short and self.has_exited and bool({0, len(intervals)} & set(self.resume_indices))
