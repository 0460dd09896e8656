"""Attention over each node's incoming edges."""

from torch import Tensor

from ...common.segment_ops import SegmentIndex


def compute_attention(
    queries: Tensor, keys: Tensor, messages: Tensor, targets: SegmentIndex, head_count: int
) -> Tensor:
    """Keys and messages are [edges, hidden]; queries and the result are [targets, hidden].

    The heads are concatenated along `hidden`. The function has derivatives of every order.
    """
    edge_count, hidden = keys.shape
    scores = (
        (keys * targets.gather_rows(queries)).view(edge_count, head_count, hidden // head_count).sum(dim=2)
    )
    weights = (scores - targets.gather_rows(targets.compute_max(scores)[0])).exp()
    # The softmax is normalised per node, after the sum. A total is at least 1, or 0 with no edge.
    totals = targets.sum_segments(weights)
    totals = totals + (totals == 0)
    weighted = messages.view(edge_count, head_count, hidden // head_count) * weights[..., None]
    sums = targets.sum_segments(weighted.view(edge_count, hidden)).unflatten(1, (head_count, -1))
    return (sums / totals[..., None]).flatten(1)
