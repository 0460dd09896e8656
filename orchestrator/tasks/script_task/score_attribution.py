"""Finds the test score of the best evaluation, for a script that evaluates the test split while it trains."""

import math
from collections import defaultdict
from itertools import accumulate

from orchestrator.planning.jobs import Job
from orchestrator.tasks.script_task.reading import Evaluation, Reading
from orchestrator.tasks.script_task.reports import EPOCH_KEY, Report
from orchestrator.tasks.trainable import TrialError


class ScoreHistory:
    """The values of the test metric `name`. Gap n is between evaluation n, counted from 1, and the next."""

    def __init__(self, name: str, reading: Reading, job: Job) -> None:
        self._name, self._evaluations, self._job = name, reading.evaluations, job
        self._has_exited, self._is_past_limit = reading.has_exited, reading.is_past_limit
        gaps: dict[int, list[Report]] = defaultdict(list)
        for index, report in reading.test_reports:
            if name in report.metrics:
                gaps[index].append(report)
        # A statement that reports only before or only after the training loop is not part of its schedule.
        count = len(self._evaluations)
        precedes_initial_evaluation = bool(gaps.pop(-1, None))
        loop_origins = {report.origin for index in range(1, count) for report in gaps[index]}
        if later_origins := loop_origins or {report.origin for report in gaps[count]}:
            gaps[0] = [report for report in gaps[0] if report.origin in later_origins]
        if gaps[0] and loop_origins:
            gaps[count] = [report for report in gaps[count] if report.origin in loop_origins]
        is_in_every_gap = all(gaps[index] for index in range(count + 1))
        if reading.has_initial_evaluation and is_in_every_gap and not precedes_initial_evaluation:
            del gaps[0]  # it follows the evaluation of the untrained model
        self._gaps = {index: reports for index, reports in gaps.items() if reports}

    def needs_later_reports(self, best_epoch: float) -> bool:
        """Return whether the rest of the script's output can change the score of `best_epoch`."""
        number, best = self._find_evaluation(best_epoch)
        return self._name not in best.test and (number not in self._gaps or 0 in self._gaps)

    def _find_evaluation(self, epoch: float) -> tuple[int, Evaluation]:
        return next(item for item in enumerate(self._evaluations, start=1) if item[1].epoch == epoch)

    def is_final_model_score(self, best_epoch: float) -> bool:
        """Return whether the only score is from the end of the script, which is after `best_epoch`."""
        return (
            set(self._gaps) - {0} == {len(self._evaluations)}
            and self._has_exited
            and (best_epoch < self._evaluations[-1].epoch or self._is_past_limit)
            and not any(self._name in evaluation.test for evaluation in self._evaluations[:-1])
        )

    def find_score(self, best_epoch: float) -> float | None:
        name, gaps, count = self._name, self._gaps, len(self._evaluations)
        number, best = self._find_evaluation(best_epoch)
        if name in best.test:
            return best.test[name]
        for reports in gaps.values() if best.label is not None else ():
            for report in reports:
                if report.metrics.get(EPOCH_KEY) == best.label:
                    return report.metrics[name]
        if self.is_final_model_score(best_epoch) and 0 not in gaps:
            return gaps[count][0].metrics[name]
        if 0 in gaps:
            scores = {report.metrics[name] for report in self._list_candidates(number)}
        else:
            scores = {report.metrics[name] for report in gaps.get(number, [])[:1]}
        if len(scores) == 1:
            return scores.pop()
        if 0 in gaps and len(gaps) > 1:
            raise TrialError(
                f"{name} was also reported before the first evaluation, so the epoch of each value is "
                f"ambiguous. Report it together with the objective, or with '{EPOCH_KEY}'"
            )
        is_reported = gaps or any(name in evaluation.test for evaluation in self._evaluations)
        suffix = f" for its best epoch, {best_epoch}" if is_reported else ""
        raise TrialError(f"the script did not report {name}{suffix}")

    def _list_candidates(self, number: int) -> list[Report]:
        """Return the report for evaluation `number` under each schedule that fits the gaps with a value."""
        gaps, count = self._gaps, len(self._evaluations)
        if set(gaps) == set(range(count)):  # before each evaluation
            return [gaps[number - 1][-1]]
        losses = [self._job.compute_loss(evaluation.validation) for evaluation in self._evaluations]
        pairs = list(enumerate(zip(losses, accumulate(losses, min, initial=math.inf), strict=False), start=1))
        schedules = [
            set(range(1, count + 1)),
            {index for index, (loss, best_loss) in pairs if loss < best_loss},
            {index for index, (loss, best_loss) in pairs if loss <= best_loss},
        ]
        # The first gap may hold the untrained model's score, and the last a summary.
        inner_gaps = set(gaps) - {0, count}
        candidates = gaps[count][:1] if count in gaps and not inner_gaps else []
        for schedule in schedules:
            if (
                inner_gaps == schedule - {count}
                and number in gaps
                and (count in gaps or count not in schedule)
            ):
                candidates.append(gaps[number][0])
            if inner_gaps == {index - 1 for index in schedule} - {0} and number - 1 in gaps:
                candidates.append(gaps[number - 1][-1])
        return candidates
