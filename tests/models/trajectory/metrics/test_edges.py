import itertools
import math

import numpy as np
import pytest
import torch

from orchestrator_models.trajectory.graph import Graph
from orchestrator_models.trajectory.metrics.edges import compute_confusion_matrices, compute_edge_accuracy


def test_confusion_matrix_counts_most_probable_type_by_label():
    logits = torch.tensor([[2.0, 1, 0], [0, 0, 3], [0, -1, 1], [5, 0, 0]])
    counts = compute_confusion_matrices(logits, torch.tensor([1, 0, 0, 0]), Graph((2, 2), logits.device))
    assert counts.tolist() == [[[0, 1], [0, 0], [1, 0]], [[1, 0], [0, 0], [1, 0]]]


def test_edge_accuracy_uses_validation_permutation():
    swapped = np.array([[1, 9], [8, 2]])
    assert compute_edge_accuracy(swapped, swapped) == 0.85
    assert compute_edge_accuracy(np.array([[7, 3], [3, 7]]), swapped) == 0.3


@pytest.mark.parametrize("type_count", [2, 3, 4])
def test_edge_accuracy_uses_best_assignment_that_covers_both_labels(type_count):
    assignments = [
        assignment for assignment in itertools.product([0, 1], repeat=type_count) if len(set(assignment)) == 2
    ]
    for counts in np.random.default_rng(0).integers(1, 50, size=(50, type_count, 2)):
        max_correct = max(counts[range(type_count), assignment].sum() for assignment in assignments)
        assert compute_edge_accuracy(counts, counts) == max_correct / counts.sum()


def test_single_edge_type_is_assigned_majority_label():
    assert compute_edge_accuracy(np.array([[4, 6]]), np.array([[3, 7]])) == 0.6


def test_edge_accuracy_is_nan_if_logits_are_not_finite():
    logits = torch.tensor([[math.nan, 0], [1, 0]])
    nan_counts = compute_confusion_matrices(logits, torch.tensor([0, 0]), Graph((2,), logits.device))[
        0
    ].numpy()
    assert math.isnan(compute_edge_accuracy(nan_counts, np.eye(2)))
    assert math.isnan(compute_edge_accuracy(np.eye(2), nan_counts))
