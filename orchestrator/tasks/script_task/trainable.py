"""The Trainable that runs a training script as a subprocess."""

import shutil
import time

from orchestrator.base.formatting import nearest_hint
from orchestrator.base.metrics import Metrics, has_test_name
from orchestrator.base.task_types import Context
from orchestrator.planning.jobs import Job
from orchestrator.store.checkpoint import Checkpoint
from orchestrator.store.run_directory import SCRIPT_DIRECTORY
from orchestrator.study.schema import Command
from orchestrator.tasks.script_task.assessment import Assessment
from orchestrator.tasks.script_task.command_runner import CommandRunner, ScriptPaths
from orchestrator.tasks.script_task.placeholders import get_test_placeholders
from orchestrator.tasks.script_task.reading import ReadingRules
from orchestrator.tasks.script_task.reports import Report, ReportLog
from orchestrator.tasks.script_task.runtime.parser_hooks import option_reads
from orchestrator.tasks.script_task.score_attribution import ScoreHistory
from orchestrator.tasks.script_task.template import uses_placeholder
from orchestrator.tasks.script_task.timeline import Timeline
from orchestrator.tasks.script_task.verification import (
    find_objective_score,
    is_reproduced,
)
from orchestrator.tasks.trainable import (
    CurveRevisedError,
    EpochResult,
    FatalTaskError,
    TerminatedError,
    Trainable,
    TrialError,
)

RENUMBERED_MESSAGE = "A later report has changed the epochs of the earlier ones, which are now:"


class NoEvaluationError(TrialError):
    pass


class UnassignableReportError(TrialError):
    pass


class ScriptTrainable(Trainable):
    checkpoints_every_epoch = True
    enforces_timeout = True
    enforces_epochs = True

    def __init__(self, command: Command, job: Job, context: Context, paths: ScriptPaths) -> None:
        self._command, self._job, self._context = command, job, context
        self.runner = CommandRunner(command, job, context, paths)
        self._rules = ReadingRules(job, command.test_metrics, uses_placeholder(command.command, "epochs"))
        self._known_first_epoch = job.first_epoch if command.first_epoch is None else command.first_epoch
        self._timeline = self._build_timeline(ReportLog())
        self._reports_past_limit: list[Report] = []
        self._returned_count = 0  # of the timeline's evaluations

    def _build_timeline(self, log: ReportLog) -> Timeline:
        return Timeline(self._rules, self._known_first_epoch, log)

    def restore_checkpoint(self, checkpoint: Checkpoint) -> bool:
        log = ReportLog.model_validate_json(checkpoint.state) if checkpoint.state else None
        if log is None or not (log.is_finished or self._command.resumes):
            self._reset_training(ReportLog(), elapsed_seconds=0)
            return False
        self._timeline = self._build_timeline(log)
        self.ignores_patience = log.ignores_patience
        if not log.is_finished:
            self._timeline.add_report(Report(kind="resume"))
        self._prepare_start(checkpoint.seconds)
        # If the checkpoint's curve is not the timeline's, `train_epoch` returns every evaluation again.
        epochs = [evaluation.epoch for evaluation in self._timeline.reading.evaluations]
        is_consistent = epochs[: len(checkpoint.curve)] == checkpoint.curve_epochs
        self._returned_count = len(checkpoint.curve) * is_consistent
        return is_consistent

    def _reset_training(self, log: ReportLog, elapsed_seconds: float) -> None:
        shutil.rmtree(self._context.folder / SCRIPT_DIRECTORY, ignore_errors=True)
        (self._context.folder / option_reads.LOG_FILE).unlink(missing_ok=True)
        self.runner.file_log.clear()
        self._timeline, self._returned_count = self._build_timeline(log), 0
        self._reports_past_limit = []
        self._prepare_start(elapsed_seconds)

    def _prepare_start(self, elapsed_seconds: float) -> None:
        (self._context.folder / SCRIPT_DIRECTORY).mkdir(parents=True, exist_ok=True)
        if self._job.timeout:
            self.runner.deadline = time.monotonic() + self._job.timeout - elapsed_seconds

    def train_epoch(self) -> EpochResult | None:
        while self._returned_count == len(self._timeline.reading.evaluations):
            if self._timeline.log.is_finished or self._timeline.reading.is_past_limit:
                self._validate_objective_was_reported()
                return None
            self._read_report()
        evaluation = self._timeline.reading.evaluations[self._returned_count]
        self._returned_count += 1
        return EpochResult(evaluation.train, evaluation.validation, evaluation.epoch)

    def _read_report(self) -> None:
        timeline, revision = self._timeline, self._timeline.revision
        evaluation_count = len(timeline.reading.evaluations)
        if not self.runner.is_running:
            self.runner.start_command()
        report = next(self.runner.iter_reports(self._has_reached_limit), Report(kind="exit"))
        report = self._drop_test_metrics(report)
        if not evaluation_count and self._job.objective.metric in report.metrics:
            self.runner.file_log.mark_first_evaluation()
        try:
            timeline.add_report(report)
        except TrialError as error:
            # If only the trials that get this far failed, the search would select among the others.
            if self._job.trial.phase == "search":
                raise FatalTaskError(f"{error}.") from None
            failure = self.runner.build_error(str(error))
            raise UnassignableReportError(str(failure), failure.detail) from None
        reading = timeline.reading
        if report.kind == "exit" or reading.is_past_limit or len(reading.evaluations) != evaluation_count:
            self._restart_if_incomplete(is_stopped=False)
        if reading.is_past_limit:
            self._reports_past_limit.append(report)
        if report.kind == "exit":
            self._stop_training()
        if timeline.revision != revision:
            self._returned_count = 0
            raise CurveRevisedError(RENUMBERED_MESSAGE)
        # A script that resumes after this report does not repeat it.
        if self._command.resumes and reading.test_reports and reading.test_reports[-1][1] is report:
            self.save_checkpoint()

    def _drop_test_metrics(self, report: Report) -> Report:
        """Only a final run retains test metrics, and only those in `test_metrics`."""
        log, names = self._timeline.log, set(self._command.test_metrics)
        # A script whose objective has such a name calls its validation split "test".
        unlisted_names = (
            set()
            if has_test_name(self._job.objective.metric)
            else set(filter(has_test_name, report.metrics)) - names
        )
        log.discarded_metrics = sorted(unlisted_names.union(log.discarded_metrics))
        names = unlisted_names if self._job.trial.phase == "final" else unlisted_names | names
        metrics = {name: value for name, value in report.metrics.items() if name not in names}
        return report.model_copy(update={"metrics": metrics})

    def _restart_if_incomplete(self, *, is_stopped: bool) -> None:
        log, reading = self._timeline.log, self._timeline.reading
        if not reading.may_lack_evaluation(self._job.epochs, is_stopped=is_stopped):
            return
        if not log.was_restarted:
            self.runner.stop_command()
            self._reset_training(ReportLog(was_restarted=True), elapsed_seconds=0)
            raise CurveRevisedError("The script may have resumed past an evaluation; it starts again.")
        if reading.uses_labels:
            raise FatalTaskError(
                "the script has twice resumed past an evaluation that it had not reported. Report each "
                "evaluation before saving the checkpoint from which it resumes, or remove task.resumes."
            )

    def _has_reached_limit(self) -> bool:
        return any(item.epoch >= self._job.epochs for item in self._timeline.reading.evaluations[-1:])

    def _stop_training(self) -> None:
        log, evaluations = self._timeline.log, self._timeline.reading.evaluations
        recorded, unrecorded = evaluations[: self._returned_count], evaluations[self._returned_count :]
        later_metrics = [
            *(evaluation.validation for evaluation in unrecorded),
            *(report.metrics for report in self._reports_past_limit + self.runner.stop_command()),
        ]
        if recorded and later_metrics:
            best_loss = min(self._job.compute_loss(evaluation.validation) for evaluation in recorded)
            log.has_late_improvement = min(map(self._job.compute_loss, later_metrics)) < best_loss
        log.is_finished, log.shared_checkpoint = True, self.runner.file_log.shared_checkpoint

    def _validate_objective_was_reported(self) -> None:
        metric, names, reading = (
            self._job.objective.metric,
            self.runner.reported_names,
            self._timeline.reading,
        )
        if reading.evaluations:
            return
        hint = nearest_hint(metric, sorted(names)) if names else self.runner.get_reporting_hint()
        error = self.runner.build_error(
            f"the script reported {metric} only before training"
            if reading.has_initial_evaluation
            else f"the script never reported {metric}. {hint.rstrip('.')}"
        )
        raise NoEvaluationError(str(error), error.detail)

    def finish_training(self, checkpoint: Checkpoint) -> None:
        while not self._timeline.log.is_finished and self._needs_later_reports(checkpoint):
            self._read_report()
        has_continued = self._continue_past_patience(checkpoint)
        if not self._timeline.log.is_finished:
            self._restart_if_incomplete(is_stopped=True)
            self._stop_training()
        if has_continued:  # the unrecorded epochs do not count toward the test command's timeout
            self._prepare_start(checkpoint.seconds)
        log, reading = self._timeline.log, self._timeline.reading
        assessment = self._assess_training(checkpoint)
        has_unrecorded_evaluations = self._returned_count < len(reading.evaluations)
        if has_unrecorded_evaluations and log.has_late_improvement and assessment.has_final_model_score:
            log.ignores_patience = self.ignores_patience = True
            self._returned_count = 0
            raise CurveRevisedError("The test score is from the end of the script, so all its epochs count:")
        self.first_epoch = reading.first_epoch
        self.warning = "; ".join(assessment.list_warnings()) or None
        self.caveat = "; ".join(assessment.list_caveats()) or None

    def _needs_later_reports(self, checkpoint: Checkpoint) -> bool:
        job, command, reading = self._job, self._command, self._timeline.reading
        best_epoch, is_final = checkpoint.best_epoch, job.trial.phase == "final"
        if (
            is_final
            and best_epoch
            and any(
                ScoreHistory(name, reading, job).needs_later_reports(best_epoch)
                for name in command.test_metrics
            )
        ):
            return True
        # The script may still have to save its model.
        return checkpoint.trained_epochs == job.epochs and not (
            job.is_epochs_default or reading.is_past_limit
        )

    def _continue_past_patience(self, checkpoint: Checkpoint) -> bool:
        """Read reports until the numbering is known, without recording epochs. Return whether it read any."""
        job, test_command = self._job, self._command.test
        if job.trial.phase == "final" and test_command and not uses_placeholder(test_command, "best_epoch"):
            return False  # the script could overwrite the model that is to be tested
        if not job.exceeds_patience(checkpoint.trained_epochs, checkpoint.best_epoch):
            return False
        has_continued = False
        while (
            not (self._timeline.log.is_finished or self._timeline.reading.is_past_limit)
            and self._assess_training(checkpoint).needs_last_evaluation
        ):
            has_continued = True
            try:
                self._read_report()
            except TerminatedError, UnassignableReportError:
                raise
            except TrialError:  # a failure or a timeout in an epoch that the study does not count
                break
        return has_continued

    def _assess_training(self, checkpoint: Checkpoint) -> Assessment:
        return Assessment(self._command, self._job, self._timeline, checkpoint.best_epoch)

    def capture_state(self, checkpoint: Checkpoint, *, as_best: bool) -> None:
        checkpoint.state = self._timeline.log.model_dump_json(exclude_defaults=True).encode()

    def verify_best_model(self, checkpoint: Checkpoint) -> None:
        if not uses_placeholder(self._command.test, "split"):
            self._assess_training(checkpoint).validate_test_command(
                lambda epoch: self.runner.expand_command(get_test_placeholders(epoch, "test"))
            )
            return
        metric = self._job.objective.metric
        metrics = self.runner.run_test_command(get_test_placeholders(checkpoint.best_epoch, "val"))
        expected, actual = checkpoint.best_validation[metric], find_objective_score(metrics, metric)
        if not is_reproduced(expected, actual, is_printed=bool(self._command.patterns)):
            hint = " If epoch 0 precedes training, set task.first_epoch to 1."
            raise TrialError(
                f"the test command does not load the selected model: its {metric} on the validation split is "
                f"{actual}, expected {expected}, as at epoch {checkpoint.best_epoch}."
                f"{hint * self._timeline.reading.is_provisional} The script must save its best model, and "
                "evaluate it deterministically"
            )

    def evaluate_test(self, checkpoint: Checkpoint) -> Metrics:
        if self._command.test:
            return self.runner.run_test_command(get_test_placeholders(checkpoint.best_epoch, "test"))
        return {
            name: ScoreHistory(name, self._timeline.reading, self._job).find_score(checkpoint.best_epoch)
            for name in self._command.test_metrics
        }

    def list_unread_keys(self) -> list[str]:
        return option_reads.list_unread_keys(self._context.folder / option_reads.LOG_FILE)

    def close(self) -> None:
        self.runner.stop_command()
