from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chisquare, mannwhitneyu

from orchestrator_models.driving.cache.ragged_arrays import RaggedArray
from orchestrator_models.driving.graph.lanes import LaneGraph, build_adjacency
from orchestrator_models.driving.tarot.auc import ScoredPairs, compute_aucs
from orchestrator_models.driving.tarot.heads import TaskHeads
from orchestrator_models.driving.tarot.paths import POOL_NAMES, build_pair_pools, encode_pairs
from orchestrator_models.driving.tarot.sampling import Pairs, PairSampler
from orchestrator_models.driving.tarot.settings import TarotSettings
from tests.models.driving.support import generate_town_scenes, get_links, make_two_lane_map
from tests.models.support import load_dgl_reference


def build_named_pools(path, lanes):
    names = [f"{'b' if midpoint.imag else 'a'}{round(midpoint.real / 4)}" for midpoint in lanes.midpoints]
    pools = [
        {names[u] + names[v] for u, v in get_links(pool)}
        for pool in build_pair_pools(path, lanes.compute_walk_matrix)
    ]
    return dict(zip(POOL_NAMES, pools, strict=True))


@pytest.mark.parametrize("names_neighbours", [True, False])
def test_pools_match_supplement_scenarios(names_neighbours):
    same_direction, oncoming = (
        LaneGraph(make_two_lane_map(flag, names_neighbours)) for flag in (False, True)
    )
    assert build_named_pools("SLSS", same_direction) == {
        "positive": {"a0b3", "a1b4"},
        "oncoming": set(),
        "one step off": {"a0b2", "a1b3", "a2b4", "a0b4"},
        "wrong side": {"b0a3", "b1a4"},
        "reversed": {"b3a0", "b4a1"},
    }
    assert build_named_pools("SRSS", same_direction)["positive"] == {"b0a3", "b1a4"}
    assert (
        not build_named_pools("SLSS", oncoming)["positive"]
        and not build_named_pools("SRSS", oncoming)["positive"]
    )
    assert build_named_pools("SLSS", oncoming)["oncoming"] == {"a0b3", "a1b4", "b4a1", "b3a0"}
    assert build_named_pools("SSSS", oncoming)["oncoming"] == set()


def assert_labels(path, compute_walk_matrix, reachable_pairs):
    expected = {(u, v) for u, v in reachable_pairs if u != v}
    positives, *hard_negatives = map(get_links, build_pair_pools(path, compute_walk_matrix))
    assert positives == expected != set()
    assert not any(u == v or (u, v) in expected for pool in hard_negatives for u, v in pool)


@pytest.mark.parametrize("path", TarotSettings().paths)
def test_labels_equal_dgl_reference_and_hard_negatives_exclude_positives(path):
    case = load_dgl_reference("metapaths")
    lanes = LaneGraph(make_two_lane_map(False, True))
    lanes._walks = {
        step: build_adjacency(*edges.numpy(), case["node_count"]) for step, edges in case["edges"].items()
    }
    assert_labels(path, lanes.compute_walk_matrix, case["reachable"][path].T.tolist())


def test_town_labels_equal_breadth_first_traversal():
    lanes = LaneGraph(generate_town_scenes(1)[0].road_map)
    for path in TarotSettings().paths:
        pairs = {(node, node) for node in range(len(lanes))}
        for step in path:
            successors = lanes.compute_walk_matrix(step).tolil().rows
            pairs = {(start, successor) for start, node in pairs for successor in successors[node]}
        assert_labels(path, lanes.compute_walk_matrix, pairs)


def make_sampler(scenes, lane_counts, **settings):
    """Each of `scenes` holds the pools of one path, as lists of pairs."""
    keys = [
        sorted(int(encode_pairs(u, v, count)) for u, v in pool)
        for pools, count in zip(scenes, lane_counts, strict=True)
        for pool in pools
    ]
    values = np.array([key for pool in keys for key in pool], np.uint32)
    return PairSampler(
        TarotSettings(**settings), RaggedArray.from_sizes(values, np.array([len(pool) for pool in keys]))
    )


def test_pairs_are_sampled_uniformly_from_expected_pools():
    positives = [(0, 1), (1, 0), (1, 2), (2, 3), (3, 2)]
    scenes = [
        [positives, [], [(0, 2), (0, 3)], [], [(2, 1)]],
        [[], [(0, 1)], [], [], []],  # no positive
        [[(0, 1), (1, 0)], [], [], [], []],  # no negative
        [[(0, 1)], [], [], [], []],  # no hard negative
        [[], [], [], [], []],  # no lane
    ]
    lane_counts, copies = np.array([4, 2, 2, 3, 0]), 1500
    sampler = make_sampler(scenes, lane_counts, paths=["SS"], positives=4)
    scene_indices = np.tile([3, 4, 1, 0, 2], copies)  # scene 3 has nodes 0 to 2, and scene 0 has nodes 5 to 8
    pairs = sampler.sample_pairs(scene_indices, lane_counts[scene_indices], np.random.default_rng(0))
    assert (pairs.first // 11 == pairs.second // 11).all()

    def count_pairs(mask, first_node, count):
        mask = mask & (pairs.first % 11 >= first_node) & (pairs.first % 11 < first_node + count)
        assert mask.sum() == 0 or (pairs.second[mask] % 11 - first_node < count).all()
        return Counter(
            zip(*(end[mask] % 11 - first_node for end in (pairs.first, pairs.second)), strict=True)
        )

    easy = ~pairs.labels & ~pairs.is_hard_negative
    negatives = {(u, v) for u in range(4) for v in range(4) if u != v} - set(positives)
    for counts, expected, count_per_scene in [
        (count_pairs(pairs.labels, 5, 4), set(positives), 4),
        (count_pairs(easy, 5, 4), negatives, 2),
        (count_pairs(easy, 0, 3), {(0, 2), (1, 0), (1, 2), (2, 0), (2, 1)}, 1),
    ]:
        assert counts.keys() == expected and counts.total() == count_per_scene * copies
        assert chisquare(list(counts.values())).pvalue > 0.001
    hard = count_pairs(pairs.is_hard_negative, 5, 4)
    assert hard.keys() == {(0, 2), (0, 3), (2, 1)} and hard[2, 1] == copies == hard.total() / 2
    assert len(pairs.labels) == (8 + 2) * copies
    assert len(set(zip(pairs.first[pairs.labels], pairs.second[pairs.labels], strict=True))) == 5 * copies


def test_random_task_labels_are_balanced():
    sampler = make_sampler([], [], paths=["random"], positives=1000)
    pairs = sampler.sample_pairs(np.arange(2), np.array([1, 2]), np.random.default_rng(0))
    assert len(pairs.labels) == 2000 and (pairs.first + pairs.second == 3).all()
    assert all(abs(pairs.labels[pairs.first == first].mean() - 0.5) < 0.06 for first in (1, 2))


def test_head_is_selected_by_task_and_endpoint():
    heads, embeddings, tasks = TaskHeads(3, hidden=6, width=4), torch.randn(2, 3, 6), np.array([0, 2, 2])
    logits = heads(embeddings, Pairs(None, None, tasks, None, None))
    for pair, task in enumerate(tasks):
        u, v = (
            embeddings[end, pair] @ heads.weight[task, end] + heads.bias[task, end, 0] for end in range(2)
        )
        torch.testing.assert_close(logits[pair], u @ v / 2)


def test_auc_equals_mann_whitney_statistic_and_distance_baseline_may_be_non_monotonic():
    generator = np.random.default_rng(0)
    distances = generator.choice([4.0, 8.0, 12.0], 300)
    labels = distances == 8
    pairs = ScoredPairs(labels, distances, (labels + generator.normal(size=300)).round())
    expected = mannwhitneyu(pairs.logits[labels], pairs.logits[~labels]).statistic
    assert compute_aucs("SS", pairs, pairs) == pytest.approx(
        {"auc_SS": expected / labels.sum() / (~labels).sum(), "distance_auc_SS": 1}
    )
