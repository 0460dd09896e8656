"""Selects a cell's configuration from validation results only."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.base.config_values import Params
from orchestrator.base.formatting import format_count
from orchestrator.planning.jobs import Record
from orchestrator.study.schema import Objective


@dataclass(frozen=True)
class SelectedConfig:
    params: Params | None  # None if the cell has no result
    reason: str
    number: int = 0
    validation_records: tuple[
        Record, ...
    ] = ()  # the records whose validation scores determined the selection
    candidates: tuple[dict[str, Any], ...] = ()


def rank_records(records: Iterable[Record], objective: Objective) -> list[Record]:
    """Return the complete trials, best first. The lower trial number breaks a tie."""
    complete_records = [record for record in records if record.status == "complete"]
    return sorted(
        complete_records,
        key=lambda record: (objective.compute_loss(record.score or 0.0), record.trial.number),
    )


def compute_mean_score(records: Sequence[Record]) -> float | None:
    scores = [record.score for record in records if record.score is not None]
    return statistics.mean(scores) if scores and len(scores) == len(records) else None


def select_by_search_score(ranking: list[Record], params: Params, objective: Objective) -> SelectedConfig:
    best = ranking[0]
    reason = (
        f"trial {best.trial.number} had the best validation {objective.metric} of "
        f"{format_count(len(ranking), 'complete trial')}"
    )
    return SelectedConfig(params, reason, best.trial.number, (best,))


def select_by_rerun_scores(reruns: list[tuple[Record, list[Record]]], objective: Objective) -> SelectedConfig:
    """Rank the candidates by their reruns only, since their search scores have a selection bias."""
    candidates = tuple(
        {
            "trial": candidate.trial.number,
            "params": candidate.trial.params,
            "search_score": candidate.score,
            "scores": {str(record.trial.seed): record.score for record in records},
            "mean": compute_mean_score(records),
        }
        for candidate, records in reruns
    )
    scored_reruns = [
        (mean, records) for _, records in reruns if (mean := compute_mean_score(records)) is not None
    ]
    if not scored_reruns:
        return SelectedConfig(
            None, "every candidate failed on one of its selection seeds", candidates=candidates
        )
    _, records = min(
        scored_reruns, key=lambda entry: (objective.compute_loss(entry[0]), entry[1][0].trial.number)
    )
    trial = records[0].trial
    reason = (
        f"trial {trial.number} had the best mean validation {objective.metric} over "
        f"{format_count(len(records), 'fresh seed')} among the top {len(reruns)}"
    )
    return SelectedConfig(trial.params, reason, trial.number, tuple(records), candidates)
