import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator_models.trajectory.graph import Graph

CPU = torch.device("cpu")


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5))
@settings(max_examples=40, deadline=None)
def test_edges_are_ordered_pairs_within_scenes(sizes):
    agent_scenes = [scene for scene, size in enumerate(sizes) for _ in range(size)]
    agents = range(len(agent_scenes))
    expected = [(j, i) for i in agents for j in agents if i != j and agent_scenes[i] == agent_scenes[j]]
    graph = Graph(tuple(sizes), CPU)
    assert list(zip(graph.senders.tolist(), graph.receivers.tolist(), strict=True)) == expected
    assert graph.agent_scene_index.tolist() == agent_scenes


def test_sums_equal_indexing_and_pass_gradcheck():
    graph = Graph((3, 1, 2, 1), CPU)
    node_parts, edges, weights = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(7, 2, 3), (8, 3), (8,)]
    )
    torch.testing.assert_close(
        graph.sum_pairs(node_parts), node_parts[graph.senders, 0] + node_parts[graph.receivers, 1]
    )
    expected = edges.new_zeros(7, 3).index_add(0, graph.receivers, weights[:, None] * edges)
    torch.testing.assert_close(graph.sum_incoming(edges, weights), expected)
    assert torch.autograd.gradcheck(graph.sum_pairs, node_parts)
    assert torch.autograd.gradcheck(graph.sum_incoming, edges)
    assert torch.autograd.gradcheck(graph.sum_incoming, (edges, weights))
