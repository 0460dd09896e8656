"""The accuracy of inferred edge types against the ground-truth graph."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional

from ..graph import Graph

EDGE_ACCURACY = "edge_accuracy"
EDGE_ACCURACY_DESCRIPTION = (
    "fraction of ordered pairs whose most probable edge type is the true relation, with types matched to "
    "relations on validation data"
)
LABEL_COUNT = 2


def compute_confusion_matrices(logits: Tensor, labels: Tensor, graph: Graph) -> Tensor:
    """Count edges by [scene, most probable edge type, label]. All are NaN if any logit is not finite."""
    pairs = functional.one_hot(logits.argmax(dim=-1) * LABEL_COUNT + labels, logits.shape[-1] * LABEL_COUNT)
    counts = graph.sum_scenes(graph.sum_incoming(pairs.double())).unflatten(1, (-1, LABEL_COUNT))
    return torch.where(logits.isfinite().all(), counts, torch.nan)


def compute_edge_accuracy(counts: np.ndarray, validation_counts: np.ndarray) -> np.ndarray:
    """Return the accuracy on `counts` of the type-to-label assignment that is best on `validation_counts`.

    `counts` is [..., types, labels], and the result is [...].
    Every label must be assigned to some type, so with two types this is the better of the two permutations.
    Each additional type is assigned its most frequent label.
    """
    if not np.isfinite(counts + validation_counts).all():
        return np.full(counts.shape[:-2], np.nan)
    type_to_label = validation_counts.argmax(axis=1)
    assignment_costs = validation_counts.max(axis=1, keepdims=True) - validation_counts
    types, labels = linear_sum_assignment(assignment_costs)
    type_to_label[types] = labels
    return counts[..., np.arange(len(type_to_label)), type_to_label].sum(axis=-1) / counts.sum(axis=(-2, -1))
