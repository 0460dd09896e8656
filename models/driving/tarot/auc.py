"""The AUC of positives against hard negatives, for a head and for a distance-only baseline."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

BIN_WIDTH_METRES = 1.0


@dataclass(frozen=True)
class ScoredPairs:
    """One task's positives and hard negatives."""

    labels: np.ndarray
    distances: np.ndarray
    logits: np.ndarray


def describe_aucs(tasks: list[str]) -> dict[str, str]:
    template = "area under the ROC curve of {}'s positives against its hard negatives"
    return {
        name: f"{template.format(task)}, {classifier}"
        for task in tasks
        for name, classifier in (
            (f"auc_{task}", "by its head"),
            (f"distance_auc_{task}", "by distance alone"),
        )
    }


def compute_aucs(task: str, evaluation_pairs: ScoredPairs, training_pairs: ScoredPairs) -> dict[str, float]:
    """The baseline scores a pair by the fraction of positives among training pairs in its distance bin."""
    if evaluation_pairs.labels.all() or not evaluation_pairs.labels.any():
        return {}
    training_bins, evaluation_bins = (
        (pairs.distances / BIN_WIDTH_METRES).astype(np.intp) for pairs in (training_pairs, evaluation_pairs)
    )
    bin_count = evaluation_bins.max() + 1
    positive_rates = (np.bincount(training_bins, training_pairs.labels, bin_count) + 1) / (
        np.bincount(training_bins, minlength=bin_count) + 2
    )
    return {
        f"auc_{task}": _compute_auc(evaluation_pairs.logits, evaluation_pairs.labels),
        f"distance_auc_{task}": _compute_auc(positive_rates[evaluation_bins], evaluation_pairs.labels),
    }


def _compute_auc(scores: np.ndarray, labels: np.ndarray) -> float:
    positive_count = labels.sum()
    return float(
        (rankdata(scores)[labels].mean() - (positive_count + 1) / 2) / (len(labels) - positive_count)
    )
