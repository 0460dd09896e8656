"""Pruning rules, as one loss cutoff per epoch, so that a worker can apply them without the search history."""

import math
from bisect import bisect_right, insort
from collections import defaultdict
from itertools import accumulate, count, takewhile

from orchestrator.base.metrics import normalize_epoch
from orchestrator.planning.jobs import Record
from orchestrator.study.model import GRACE_DIVISOR, Cell
from orchestrator.study.schema import Objective

MIN_RESULTS_FOR_PRUNING = 3
REDUCTION_FACTOR = 3


class Pruner:
    """Holds the sorted losses of the visible trials at each epoch where a trial can be pruned."""

    def __init__(self, cell: Cell, objective: Objective) -> None:
        self._cell, self._rule, self._objective = cell, cell.pruner, objective
        self._result_count = 0
        self._losses_by_epoch: dict[float, list[float]] = defaultdict(list)
        self._pruning_epochs: list[float] = []
        self.first_epoch: int | None = None

    @property
    def can_prune(self) -> bool:
        """False also once the first result has shown that a trial is evaluated only at its end."""
        return self._rule != "none" and (bool(self._pruning_epochs) or not self._result_count)

    def record_result(self, record: Record) -> None:
        if record.status == "failed" or (self._rule == "median" and record.status == "pruned"):
            return
        if not self._result_count:
            self._pruning_epochs = self._list_pruning_epochs(record)
        self._result_count += 1
        self.first_epoch = record.first_epoch if self.first_epoch is None else self.first_epoch
        losses = [
            math.inf if score is None else self._objective.compute_loss(score) for score in record.curve
        ]
        best_losses = list(accumulate(losses, min))
        for epoch in self._pruning_epochs:
            has_reached_epoch = epoch <= record.trained_epochs
            if not has_reached_epoch and record.status == "pruned":
                break
            index = bisect_right(record.curve_epochs, epoch) - 1
            # A trial that stopped early (`patience`) contributes its best loss at later epochs.
            candidates = losses if self._rule == "median" and has_reached_epoch else best_losses
            if index >= 0 and candidates[index] < math.inf:
                insort(self._losses_by_epoch[epoch], candidates[index])

    def _list_pruning_epochs(self, first_record: Record) -> list[float]:
        """Return the whole epochs and those at which the first trial was evaluated, or halving's rungs."""
        cell, epochs = self._cell, first_record.curve_epochs
        length = max(cell.epochs, first_record.trained_epochs)
        grace = cell.search.grace or max(length // GRACE_DIVISOR, 1)
        if not cell.search.grace and length < GRACE_DIVISOR and epochs and epochs[0] < 1:
            grace = max(epochs[0], first_record.trained_epochs / GRACE_DIVISOR)
        if self._rule == "median":
            return sorted(epoch for epoch in {*range(1, cell.epochs), *epochs[:-1]} if epoch >= grace)
        rungs = (normalize_epoch(grace * REDUCTION_FACTOR**power) for power in count())
        return list(takewhile(lambda rung: rung < length, rungs)) if self._rule == "halving" else []

    def compute_cutoffs(self) -> dict[float, float]:
        if self._result_count < MIN_RESULTS_FOR_PRUNING:
            return {}
        return {epoch: self._compute_cutoff(losses) for epoch, losses in self._losses_by_epoch.items()}

    def _compute_cutoff(self, losses: list[float]) -> float:
        count = len(losses)
        if self._rule == "median":
            return losses[(count - 1) // 2] / 2 + losses[count // 2] / 2
        # The best 1 / REDUCTION_FACTOR of the trials continue, counting the new trial.
        return losses[max((count + 1) // REDUCTION_FACTOR - 1, 0)]
