"""Assigns each of a script's evaluations to a point of its training.

Without labels, evaluation n is at epoch n. A later report can show that the earlier ones were misread: labels
0, 1, 2 are the first three epochs, until label `epochs` shows that 0 preceded training. All reports are then
read again, under the new assumptions.
"""

from dataclasses import replace

from orchestrator.base.metrics import Metrics, normalize_epoch
from orchestrator.tasks.script_task.reading import Assumptions, Evaluation, Reading, ReadingRules
from orchestrator.tasks.script_task.reports import EPOCH_KEY, Report, ReportLog, drop_epoch_key
from orchestrator.tasks.script_task.verification import is_reproduced
from orchestrator.tasks.trainable import TrialError

EPOCH_HINT = (
    f"Report '{EPOCH_KEY}' together with it, as the number of epochs trained, which may be fractional"
)


class Timeline:
    def __init__(self, rules: ReadingRules, first_epoch: int | None, log: ReportLog) -> None:
        self._rules, self.log = rules, log
        self.revision = 0  # incremented whenever an earlier evaluation changes
        self._read_log(Assumptions(first_epoch))

    @property
    def reading(self) -> Reading:
        return self._reader.reading

    def add_report(self, report: Report) -> None:
        self.log.add_report(report, [self._rules.job.objective.metric, *self._rules.test_metrics])
        replaced_count = self._reader.replaced_count
        if assumptions := self._reader.read_report(report):
            self._read_log(assumptions)
        self.revision += bool(assumptions) or self._reader.replaced_count != replaced_count

    def _read_log(self, assumptions: Assumptions) -> None:
        self._reader = _Reader(self._rules, assumptions)
        if next_assumptions := next(filter(None, map(self._reader.read_report, self.log.reports)), None):
            self._read_log(next_assumptions)


class _Reader:
    """Builds one Reading. A method returns new Assumptions if its report contradicts the current ones."""

    def __init__(self, rules: ReadingRules, assumptions: Assumptions) -> None:
        self._rules, self._assumptions = rules, assumptions
        self._job, self._metric = rules.job, rules.job.objective.metric
        self.reading = Reading(
            assumptions.first_epoch, assumptions.uses_labels, has_stages=assumptions.uses_labels is False
        )
        self.replaced_count = 0  # of the evaluations that a resumed script repeated with another score
        self._train: Metrics = {}  # reported since the last evaluation
        self._announced_label: float | None = None
        self._end_label: float | None = None  # at which the script said that its training had ended
        self._rewound_label: float | None = None  # an earlier label that was repeated with a new score
        self._position = 0  # the number of evaluations before the script's current point
        self._scores: set[float | None] = set()
        self._ignored_reports: list[Report] = []  # those that repeated the last label with a new score
        self._is_replaying = False  # a resumed script may repeat its last evaluations
        self._has_limit_label = False  # a provisional reading has met the label `epochs`
        self._has_hidden_scores = False
        self._has_unfinished_bar = False  # an evaluation was read from the middle of a progress bar

    def read_report(self, report: Report) -> Assumptions | None:
        self._read_hidden_values(report)
        label = report.metrics.get(EPOCH_KEY)
        if report.kind == "exit":
            return self._read_exit()
        if report.kind == "resume":
            self._is_replaying, self._announced_label, self._end_label = True, None, None
            self.reading.resume_indices.append(len(self.reading.evaluations))
        elif report.kind == "training_end":
            if self._end_label is not None:
                return replace(self._assumptions, has_several_loops=True)
            if not self._assumptions.has_several_loops:
                self._end_label = float("inf") if label is None else label
        elif self._metric in report.metrics:
            return self._read_evaluation(report)
        else:
            # A fractional epoch is that of a training step, which may be well before the next evaluation.
            if label is not None and label.is_integer():
                self._announced_label = label
            self._train |= self._select_metrics(report, is_test=False)
            self._add_test_report(report)
        return None

    def _read_hidden_values(self, report: Report) -> None:
        """A progress bar may repeat the last evaluations."""
        known_metrics = [report.metrics, *(item.report.metrics for item in self.reading.evaluations[-2:])]
        for hidden in report.hidden_metrics:
            if not any(self._has_same_score(hidden, metrics) for metrics in known_metrics):
                self._has_hidden_scores = True
                if hidden.get(EPOCH_KEY) not in (None, *(item.get(EPOCH_KEY) for item in known_metrics)):
                    raise self._build_progress_bar_error()

    def _has_same_score(self, first: Metrics, second: Metrics) -> bool:
        return self._metric in second and is_reproduced(
            first[self._metric], second[self._metric], is_printed=True
        )

    def _read_exit(self) -> Assumptions | None:
        reading, evaluations, limit = self.reading, self.reading.evaluations, self._job.epochs
        reading.has_exited = True
        if reading.is_provisional and self._has_limit_label:
            return replace(self._assumptions, first_epoch=1)
        if reading.may_count_from_zero and evaluations[-1].epoch == limit - 1:
            return replace(self._assumptions, first_epoch=0)
        if reading.is_provisional and len(evaluations) == limit and self._has_limit:
            reading.first_epoch = 0
        if reading.is_unlabeled and reading.first_epoch is None and len(evaluations) == limit:
            reading.first_epoch = 1  # tells later training runs that each epoch has one evaluation
        # A bar that spans the evaluations hides some of them. A bar for each one hides only running means.
        has_spanning_bar = len(evaluations) <= 1 or self._has_unfinished_bar
        if (
            self._has_hidden_scores
            and has_spanning_bar
            and not reading.uses_labels
            and len(evaluations) < limit
        ):
            raise self._build_progress_bar_error()
        if len(evaluations) == 1 and reading.uses_labels:
            # No later epoch shows whether these reports preceded the end of training.
            loop_count = sum(item.origin == evaluations[0].report.origin for item in self._ignored_reports)
            reading.has_ignored_scores = loop_count > 0
            if loop_count > 1:
                raise TrialError(
                    f"the script reports {self._metric} several times for one epoch. {EPOCH_HINT}"
                )
        return None

    @property
    def _has_limit(self) -> bool:
        return self._rules.receives_epochs or not (self._job.is_epochs_default and self.reading.uses_labels)

    def _read_evaluation(self, report: Report) -> Assumptions | None:
        reading, inline_label = self.reading, report.metrics.get(EPOCH_KEY)
        label, self._announced_label = self._announced_label if inline_label is None else inline_label, None
        if reading.uses_labels is None:
            reading.uses_labels = label is not None
        has_training_ended = self._end_label is not None and (label is None or label <= self._end_label)
        if has_training_ended and reading.evaluations:
            self._add_test_report(report)
            return None
        if reading.uses_labels:
            return self._read_labeled_evaluation(report, label)
        # One unlabeled evaluation precedes training, unless the loop prints each label after its evaluation.
        if (
            label is not None
            and self._assumptions.uses_labels is None
            and len(reading.evaluations) == 1
            and (inline_label is not None or report.origin != reading.evaluations[0].report.origin)
        ):
            return replace(self._assumptions, uses_labels=True)
        self._read_counted_evaluation(report)
        return None

    def _read_counted_evaluation(self, report: Report) -> None:
        reading, evaluations, limit = self.reading, self.reading.evaluations, self._job.epochs
        validation = self._select_metrics(report, is_test=False)
        if self._is_replaying:
            for index, evaluation in enumerate(evaluations):
                if evaluation.validation == validation:
                    self._position = index + 1
                    return
        if evaluations and report.is_duplicate_report(evaluations[-1].report):
            self._add_test_report(report)
        elif len(evaluations) < limit:
            self._add_evaluation(report, len(evaluations) + 1, None)
        elif self._is_summary(validation):
            self._add_test_report(report)
        elif (self._rules.receives_epochs or limit == 1) and not reading.resume_indices:
            times = "once" if limit == 1 else f"{limit} times"
            raise TrialError(
                f"the script reports {self._metric} more than {times}, but 'epochs' is {limit}, so the point "
                f"of training of each report is unknown. {EPOCH_HINT}"
            )
        else:
            reading.is_past_limit = True

    def _is_summary(self, validation: Metrics) -> bool:
        history = [evaluation.validation for evaluation in self.reading.evaluations]
        best = min(history, key=self._job.compute_loss)
        return self._has_same_score(validation, best) or self._has_same_score(validation, history[-1])

    def _read_labeled_evaluation(self, report: Report, label: float | None) -> Assumptions | None:
        reading, evaluations, limit = self.reading, self.reading.evaluations, self._job.epochs
        if label is None:
            return self._read_repeated_evaluation(report, None)
        # A script that counts from 0 and evaluates its first epoch usually evaluates the second too.
        skips_label_1 = len(evaluations) == 1 and label > 1 and not reading.resume_indices
        if reading.is_provisional and (skips_label_1 or not label.is_integer()):
            return replace(self._assumptions, first_epoch=1)
        if label < 0 and reading.first_epoch is None and not evaluations:
            reading.first_epoch = 0
        is_first = reading.first_epoch is None and not evaluations
        offset = reading.first_epoch == 0 or reading.is_provisional or (is_first and label == 0)
        epoch = normalize_epoch(label + offset)
        if epoch <= 0 or (evaluations and epoch <= evaluations[-1].epoch):
            return self._read_repeated_evaluation(report, epoch)
        if epoch <= limit or not self._has_limit:
            self._add_evaluation(report, epoch, label)
        elif reading.is_provisional and label == limit:
            self._has_limit_label = True
        elif limit == 1 or not evaluations:
            raise TrialError(
                f"the script reports {self._metric} at epoch {epoch}, but 'epochs' is {limit}. Set 'epochs' "
                "to the length of training, or remove it if the script decides that"
            )
        else:
            reading.is_past_limit, self._has_limit_label = True, False
        return None

    def _read_repeated_evaluation(self, report: Report, epoch: float | None) -> Assumptions | None:
        reading, evaluations = self.reading, self.reading.evaluations
        if not evaluations:
            reading.has_initial_evaluation = True
            reading.test_reports = [(-1, earlier) for _, earlier in reading.test_reports]
            return None
        if epoch is not None and self._is_replaying:
            self._read_replayed_evaluation(report, epoch)
            return None
        self._add_test_report(report)
        if report.metrics[self._metric] in self._scores or self._has_same_score(
            report.metrics, evaluations[-1].validation
        ):
            return None
        self._ignored_reports.append(report)
        if epoch is not None and self._rewound_label is not None and self._rewound_label < epoch:
            return self._read_second_stage()
        if epoch is not None and epoch < evaluations[-1].epoch:
            self._rewound_label = epoch
        return None

    def _read_second_stage(self) -> Assumptions:
        """The labels have started again. They are not needed if every epoch has one evaluation."""
        evaluations = self.reading.evaluations
        if any(evaluation.epoch != number for number, evaluation in enumerate(evaluations, start=1)):
            raise TrialError(
                f"'{EPOCH_KEY}' went back to {self._rewound_label} after {evaluations[-1].epoch} and "
                f"increased again, with new values of {self._metric}. Number the epochs consecutively"
            )
        return replace(self._assumptions, uses_labels=False)

    def _read_replayed_evaluation(self, report: Report, epoch: float) -> None:
        reading, evaluations = self.reading, self.reading.evaluations
        index = next((index for index, item in enumerate(evaluations) if item.epoch == epoch), None)
        if index is None:
            return
        self._position = index + 1
        if evaluations[index].validation[self._metric] != report.metrics[self._metric]:
            # The script's files are now those of the repeated epoch.
            label = evaluations[index].label
            del evaluations[index:], self._ignored_reports[:]
            reading.test_reports = [entry for entry in reading.test_reports if entry[0] <= index]
            self._add_evaluation(report, epoch, label)
            self.replaced_count += 1

    def _add_evaluation(self, report: Report, epoch: float, label: float | None) -> None:
        # A loose pattern matches the line of each training step, and then that of the validation.
        origins = [item.origin for item in self._ignored_reports]
        if len(origins) > 1 and origins[0] == self.reading.evaluations[-1].report.origin != origins[-1]:
            raise TrialError(
                f"{self._metric} is reported several times per epoch, by different statements of the script. "
                "Make its pattern or its name match only the validation score"
            )
        validation, test = (self._select_metrics(report, is_test=is_test) for is_test in (False, True))
        self.reading.evaluations.append(Evaluation(epoch, label, self._train, validation, test, report))
        self.reading.has_ignored_scores |= bool(self._ignored_reports)
        self._has_unfinished_bar |= report.is_unfinished_bar and validation[self._metric] not in self._scores
        self._scores.add(validation[self._metric])
        self._position = len(self.reading.evaluations)
        self._train, self._ignored_reports, self._rewound_label, self._is_replaying = {}, [], None, False

    def _add_test_report(self, report: Report) -> None:
        if self._select_metrics(report, is_test=True):
            self.reading.test_reports.append((self._position, report))

    def _select_metrics(self, report: Report, *, is_test: bool) -> Metrics:
        metrics = drop_epoch_key(report.metrics)
        return {
            name: value for name, value in metrics.items() if (name in self._rules.test_metrics) == is_test
        }

    def _build_progress_bar_error(self) -> TrialError:
        return TrialError(
            f"the script shows {self._metric} in a progress bar that rewrites its line, so only the last "
            "value is known to be complete. Print each evaluation on its own line, or call orchestrator.log"
        )
