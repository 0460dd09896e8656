import numpy as np
import pytest
import torch

from orchestrator_models.common.segment_ops import RowSum, SegmentIndex

IDS = torch.tensor([2, 0, 2, 2, 3])


@pytest.mark.parametrize("segment_count", [4, 256, 2**16 + 1])
def test_sum_segments_equals_index_add(segment_count):
    ids = np.append(np.random.default_rng(0).integers(segment_count, size=500), segment_count - 1)
    segments, rows = SegmentIndex.from_numpy(ids, segment_count, torch.device("cpu")), torch.randn(501, 2)
    expected = rows.new_zeros(segment_count, 2).index_add(0, segments.ids, rows)
    torch.testing.assert_close(segments.sum_segments(rows), expected)


def test_compute_max_returns_maxima_and_row_indices():
    maxima, row_indices = SegmentIndex(IDS, 4).compute_max(torch.tensor([[-3.0], [5], [-1], [-2], [7]]))
    assert maxima[:, 0].tolist() == [5, 0, -1, 7]
    assert row_indices[:, 0].tolist() == [1, 0, 2, 4]


@pytest.mark.parametrize(
    "linear_map",
    [SegmentIndex(IDS, 5).gather_rows, SegmentIndex(IDS, 5).sum_segments, RowSum(IDS.flip(0), IDS, 5, 4)],
    ids=["gather_rows", "sum_segments", "RowSum"],
)
def test_linear_map_has_first_and_second_derivatives(linear_map):
    rows = torch.randn(5, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(linear_map, rows)
    assert torch.autograd.gradgradcheck(lambda rows: linear_map(rows).square(), rows)
