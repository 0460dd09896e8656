from collections import Counter

import pytest

from orchestrator import InputError
from orchestrator.execution.capacity import Capacity, ResourceRequest
from tests.planning.simulation import build_study


def build_capacity(*nodes, autoscales=False):
    return Capacity(Counter(ResourceRequest(*node) for node in nodes), autoscales)


@pytest.mark.parametrize(
    ("resources", "expected"),
    [((1, 0), 11), ((4, 0), 2), ((1, 0.25), 8), ((1, 0.4), 4), ((1, 2), 1), ((9, 0), 0)],
)
def test_slot_spans_neither_nodes_nor_partial_gpus(resources, expected):
    assert build_capacity((8, 2), (3, 0)).count_slots(ResourceRequest(*resources)) == expected


@pytest.mark.parametrize(("resources", "expected"), [((1, 0), True), ((2, 0), False), ((1, 0.5), False)])
def test_mixed_requests_share_the_totals(resources, expected):
    reserved = Counter({ResourceRequest(1, 1): 1, ResourceRequest(2, 0): 1})
    assert build_capacity((4, 1)).can_fit(ResourceRequest(*resources), reserved) == expected


@pytest.mark.parametrize(
    ("node", "expected"), [((16, 0), 0), ((16, 1), 0.25), ((2, 1), 0.5), ((16, 4), 0.5), ((64, 8), 1)]
)
def test_auto_shares_a_gpu_only_if_trials_outnumber_gpus(node, expected):
    study = build_study(
        space={"x": {"low": 0.0, "high": 1.0}}, arms={"a": {}, "b": {}}
    )  # 8 concurrent trials
    assert build_capacity(node).resolve_auto_gpu(study) == expected


def test_request_above_capacity_is_rejected_unless_cluster_autoscales():
    requests = [(build_study().cells[0], ResourceRequest(1, 1))]
    build_capacity((4, 0), autoscales=True).validate_requests(requests)
    with pytest.raises(
        InputError, match="needs 1 CPU and 1 GPU, but a node here has at most 4 CPU and 0 GPU"
    ):
        build_capacity((4, 0)).validate_requests(requests)
