"""What remains uncertain about the scores of a script's training run, and how the user is told."""

from collections.abc import Callable

from orchestrator.base.formatting import format_count
from orchestrator.planning.jobs import Job
from orchestrator.study.schema import Command
from orchestrator.tasks.script_task.reports import EPOCH_KEY
from orchestrator.tasks.script_task.runtime.file_recorder import get_change_time
from orchestrator.tasks.script_task.score_attribution import ScoreHistory
from orchestrator.tasks.script_task.template import uses_placeholder
from orchestrator.tasks.script_task.timeline import Timeline
from orchestrator.tasks.trainable import TrialError


class Assessment:
    def __init__(self, command: Command, job: Job, timeline: Timeline, best_epoch: float) -> None:
        self._command, self._job, self._best_epoch = command, job, best_epoch
        self._reading, self._log = timeline.reading, timeline.log
        test_command = command.test if job.trial.phase == "final" else None
        self._needs_best_epoch = uses_placeholder(test_command, "best_epoch")
        self._is_unverified = bool(test_command) and not uses_placeholder(test_command, "split")
        self._trusts_best_epoch = self._needs_best_epoch and self._is_unverified

    @property
    def needs_last_evaluation(self) -> bool:
        """Whether the script must continue past `patience`, because only its end shows its numbering."""
        trial = self._job.trial
        if self._assumes_one_evaluation_per_epoch:
            return self._trusts_best_epoch or (trial.phase, trial.number) == ("search", 0)
        return self._may_select_untrained_model or (self._needs_best_epoch and self._assumes_first_epoch)

    @property
    def _assumes_one_evaluation_per_epoch(self) -> bool:
        return self._reading.is_unlabeled and self._reading.first_epoch is None

    @property
    def _assumes_first_epoch(self) -> bool:
        return self._reading.is_provisional or self._reading.may_count_from_zero

    @property
    def _may_select_untrained_model(self) -> bool:
        return self._reading.is_provisional and self._best_epoch == 1

    @property
    def has_final_model_score(self) -> bool:
        return any(
            ScoreHistory(name, self._reading, self._job).is_final_model_score(self._best_epoch)
            for name in self._command.test_metrics
        )

    def validate_test_command(self, expand_arguments: Callable[[float], list[str]]) -> None:
        """Reject a test command without {split} that is likely to load the model of another epoch.

        `expand_arguments` returns the command for a value of {best_epoch}.
        """
        reading, epochs = self._reading, self._job.epochs
        count = len(reading.evaluations)
        if not self._needs_best_epoch:
            if self._is_unverified and self._log.has_late_improvement:
                raise TrialError(
                    "the script improved after the last recorded epoch, so it may have replaced the selected "
                    "model. Verify the model with {split}, or name it with {best_epoch}"
                )
            return
        # Without labels, a script that evaluates every n epochs resembles one that stopped early.
        if reading.has_exited and not reading.uses_labels and 0 < count < epochs and epochs % count == 0:
            raise TrialError(
                f"the script was evaluated {format_count(count, 'time')} with 'epochs' {epochs}, so "
                f"{{best_epoch}} is unknown. Report '{EPOCH_KEY}', or verify the model with {{split}}"
            )
        if not count or reading.has_initial_evaluation:
            return
        for first, last in zip(*map(expand_arguments, (0, reading.evaluations[-1].epoch)), strict=True):
            if (path := _find_path(first)) and not _find_path(last):
                raise TrialError(
                    f"the script numbers its files from 0, as in {path}, but {{best_epoch}} counts from 1, "
                    "so it names the next epoch's model. Name each file after the number of epochs trained"
                )

    def list_warnings(self) -> list[str]:
        """Return the faults that the user can correct. `list_caveats` includes each of them."""
        reading, job = self._reading, self._job
        conditions = {
            f"reported more than {job.epochs} epochs, and was stopped": reading.is_past_limit,
            f"reported several values of {job.objective.metric} for one epoch, of which only the first "
            f"counts. Report a fractional '{EPOCH_KEY}'": reading.has_ignored_scores,
        }
        return [warning for warning, applies in conditions.items() if applies]

    def list_caveats(self) -> list[str]:
        reading, log, job = self._reading, self._log, self._job
        first_epoch = 0 if reading.is_provisional else 1
        conditions = {
            f"the script reported more than {job.epochs} epochs, and was stopped": reading.is_past_limit,
            f"the script reports no '{EPOCH_KEY}', so each evaluation was counted as one epoch": (
                self._assumes_one_evaluation_per_epoch
                and (job.patience is not None or reading.is_past_limit or self._trusts_best_epoch)
            ),
            "only the first evaluation of each epoch was counted": reading.has_ignored_scores,
            "the script was resumed, and one of its evaluations may be missing": (
                reading.may_lack_evaluation(job.epochs, is_stopped=True)
            ),
            f"the script was assumed to count its epochs from {first_epoch} (see task.first_epoch)": (
                self._may_select_untrained_model or (self._trusts_best_epoch and self._assumes_first_epoch)
            ),
            "the test score is from the model that the script had loaded when it finished": (
                self.has_final_model_score
            ),
            "patience was not applied, since the script reports its test score only at its end": (
                log.ignores_patience
            ),
            f"the script loaded {log.shared_checkpoint}, which another training run wrote, so the scores are "
            "valid only if that file depends on neither the config nor the seed": bool(log.shared_checkpoint),
            f"the script reported {', '.join(log.discarded_metrics)} during training, and those values were "
            "discarded as test scores": bool(log.discarded_metrics),
        }
        return [caveat for caveat, applies in conditions.items() if applies]


def _find_path(argument: str) -> str | None:
    """Return the existing path that an argument such as --model=3.pt or 3.pt names. A number is no path."""
    values = (argument, argument.partition("=")[2].strip("'"))
    return next((value for value in values if not value.isdigit() and get_change_time(value)), None)
