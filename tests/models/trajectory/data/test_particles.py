import math

import numpy as np
import pytest
import torch

from orchestrator_models.trajectory.data import simulator
from orchestrator_models.trajectory.data.particles import Charged, Springs


def run_reference_simulation(initial_states, coupling, force_law, frame_count, steps_per_frame):
    """Scalar leapfrog in the published order: reflect, kick; then drift, reflect, record, kick."""
    positions, velocities = initial_states[:, :2].tolist(), initial_states[:, 2:].tolist()
    coordinates = [(i, axis) for i in range(len(positions)) for axis in (0, 1)]

    def reflect_at_walls():
        for i, axis in coordinates:
            if positions[i][axis] > 5:
                positions[i][axis], velocities[i][axis] = 10 - positions[i][axis], -abs(velocities[i][axis])
            if positions[i][axis] < -5:
                positions[i][axis], velocities[i][axis] = -10 - positions[i][axis], abs(velocities[i][axis])

    def update_velocities():
        for i, axis in coordinates:
            force = sum(
                coupling[i][j]
                * (positions[i][axis] - positions[j][axis])
                / (math.dist(positions[i], positions[j]) ** 3 if force_law == "coulomb" else 1)
                for j in range(len(positions))
                if j != i
            )
            velocities[i][axis] += 0.001 * max(-100, min(100, force))

    reflect_at_walls()
    update_velocities()
    states = []
    for step in range(1, frame_count * steps_per_frame + 1):
        for i, axis in coordinates:
            positions[i][axis] += 0.001 * velocities[i][axis]
        reflect_at_walls()
        if step % steps_per_frame == 0:
            states.append([positions[i] + velocities[i] for i in range(len(positions))])
        update_velocities()
    return np.array(states).transpose(1, 0, 2)


def make_small_source(source_class, **options):
    sizes = {"train_scenes": 20, "val_scenes": 20, "test_scenes": 20, "observed": 3, "predicted": 2}
    return source_class(name=source_class.__name__.lower(), **{**sizes, **options})


@pytest.mark.parametrize("source_class", [Charged, Springs])
def test_simulator_matches_scalar_reference(source_class, monkeypatch):
    monkeypatch.setattr(simulator, "SCENE_CHUNK_SIZE", 2)
    rng = np.random.default_rng(0)
    initial_states = rng.normal(size=(3, 5, 4))
    initial_states[0, 0] = [4.95, -4.95, 2, -2]  # about to hit two walls
    initial_states[1, 0] = [5.5, 0, 1, 0]  # starts out of bounds
    initial_states[2, 1, :2] = initial_states[2, 0, :2] + 0.03  # close enough for the force to be clipped
    _, coupling = make_small_source(source_class).sample_relations(rng, 3)
    expected = [
        run_reference_simulation(*scene, source_class.force_law, 4, 100)
        for scene in zip(initial_states, coupling, strict=True)
    ]
    np.testing.assert_allclose(
        simulator.simulate(initial_states, coupling, source_class.force_law, 4, 100), expected, atol=1e-8
    )


@pytest.mark.parametrize(
    ("source_class", "frame_interval", "force"),
    [
        (Springs, 0.1, lambda label, offset: -0.1 * label * offset),
        (
            Charged,
            0.2,
            lambda label, offset: (2 * label - 1) * offset / offset.norm(dim=-1, keepdim=True) ** 3,
        ),
    ],
)
def test_relation_labels_match_forces_in_graph_edge_order(source_class, frame_interval, force, tmp_path):
    scenes = make_small_source(source_class).load("train", tmp_path)
    graph, position = scenes.graph, scenes.positions
    edge_forces = force(scenes.relations[:, None], position[graph.receivers, 2] - position[graph.senders, 2])
    acceleration = (position[:, 3] - 2 * position[:, 2] + position[:, 1]) / frame_interval**2
    error = (graph.sum_incoming(edge_forces) - acceleration).norm(dim=-1)
    assert error.median() < 0.05 * acceleration.norm(dim=-1).median()


@pytest.mark.parametrize(("source_class", "expected_std"), [(Charged, 1.0), (Springs, 0.5)])
def test_initial_states_match_published_distribution(source_class, expected_std, tmp_path, monkeypatch):
    monkeypatch.setattr(simulator, "simulate", lambda initial_states, *_: initial_states[:, :, None])
    scenes = make_small_source(source_class, train_scenes=4000).load("train", tmp_path)
    assert scenes.positions.std().item() == pytest.approx(expected_std, rel=0.02)
    torch.testing.assert_close(scenes.states[:, 0, 2:].norm(dim=-1), torch.full((20_000,), 0.5))
    assert scenes.relations.float().mean().item() == pytest.approx(0.5, abs=0.01)


def test_splits_are_disjoint_and_stable_if_scene_count_increases(tmp_path):
    splits = [make_small_source(Charged).load(split, tmp_path) for split in ("train", "val", "test")]
    assert len(torch.cat([split.states for split in splits]).unique(dim=0)) == 3 * 20 * 5
    larger_split = make_small_source(Charged, test_scenes=30).load("test", tmp_path)
    assert torch.equal(larger_split.states[:100], splits[2].states)


def test_history_truncates_only_earliest_observed_frames(tmp_path):
    full_source, truncated_source = make_small_source(Springs), make_small_source(Springs, history=2)
    assert torch.equal(
        truncated_source.load("val", tmp_path).states, full_source.load("val", tmp_path).states[:, 1:]
    )
    assert (truncated_source.timing.observed, truncated_source.timing.predicted) == (2, 2)


def test_second_load_uses_cache(tmp_path, monkeypatch):
    expected = make_small_source(Springs).load("train", tmp_path)
    monkeypatch.setattr(simulator, "simulate", None)
    assert torch.equal(make_small_source(Springs).load("train", tmp_path).states, expected.states)
    assert sorted(file.name for file in tmp_path.rglob("*.*")) == ["names.json", "values.npy"]


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"observed": 4}, {"predicted": 3}, {"particles": 3}, {"train_scenes": 5}], ids=str
)
def test_cache_is_invalidated_if_settings_change(change, tmp_path):
    make_small_source(Springs).load("train", tmp_path / "warm")
    changed_source = make_small_source(Springs, **change)
    assert torch.equal(
        changed_source.load("train", tmp_path / "warm").states,
        changed_source.load("train", tmp_path / "cold").states,
    )
