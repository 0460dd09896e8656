"""Small scenes, configs and tasks for the model tests."""

from pathlib import Path

import numpy as np
import pytest
import torch

from orchestrator import Context
from orchestrator_models.trajectory import TrajectoryTask
from orchestrator_models.trajectory.data.scenes import Scenes
from orchestrator_models.trajectory.registry import MODELS

DGL_REFERENCE = Path(__file__).parents[1] / "fixtures" / "dgl-reference.pt"
REAL_DATA = Path(__file__).parents[3] / "shared" / "data"
REAL_ETHUCY, REAL_NBA = REAL_DATA / "ethucy", REAL_DATA / "nba"
needs_real_nba = pytest.mark.skipif(not REAL_NBA.is_dir(), reason="the NBA files are missing")
needs_real_ethucy = pytest.mark.skipif(not REAL_ETHUCY.is_dir(), reason="the ETH/UCY files are missing")

# A registered model that is not listed here is tested at its defaults.
SMALL_VARIANTS = {
    "nri": [
        {"hidden": 32, "encoder": "mlp", "decoder": "mlp", "train_samples": 3},
        {"hidden": 32, "encoder": "mlp", "decoder": "rnn", "edge_types": 3, "skip_first": True},
        {"hidden": 32, "encoder": "cnn", "decoder": "mlp", "skip_first": True},
        {"hidden": 32, "encoder": "cnn", "decoder": "rnn", "teacher_forcing": 4},
    ],
    "fqa": [{"curriculum_share": 0.5}],
    "social_gan": [{"pooling_hidden": 32, "train_samples": 2, "discriminator_steps": 1}],
    "grin": [
        {"hidden": 32, "train_samples": 2},
        {"hidden": 32, "latents": "z_G", "heads": 1, "train_samples": 1},
        {"hidden": 32, "latents": "z_A", "z_dim": 3, "train_samples": 1, "teacher_forcing": 3},
    ],
    "dnri": [{"hidden": 16, "train_samples": 2}],
    "trajectron": [{"hidden": 32, "components": 3, "edge_types": 2, "acceleration": True}],
}
ALL_MODEL_SETTINGS = [
    {"name": name, **variant} for name in MODELS for variant in SMALL_VARIANTS.get(name, [{}])
]

TINY_SPRINGS = {
    "name": "springs",
    "train_scenes": 12,
    "val_scenes": 6,
    "test_scenes": 7,
    "observed": 6,
    "predicted": 4,
}
TINY_NRI = {"name": "nri", "hidden": 8, "encoder": "mlp"}
TINY_GRIN = {"name": "grin", "hidden": 8, "train_samples": 1}


def make_tiny_data_config(name, ethucy_directory):
    """Return a `data` section for the dataset `name`, which ignores the keys of other datasets."""
    path = write_plays(ethucy_directory / "plays.npz") if name == "nba" else ethucy_directory / "fqa"
    return {**TINY_SPRINGS, "name": name, "path": str(path), "rotate": True, "mirror": True}


def format_test_id(settings):
    return "-".join(str(value) for value in settings.values())


def make_random_scenes(sizes, frames, dtype=torch.float32):
    return Scenes(torch.randn(sum(sizes), frames, 4, dtype=dtype) / 2, np.array(sizes))


def perturb_weights(model):
    """Convert `model` to float64 and add noise to its state, since initial values can mask a bug."""
    for values in model.double().state_dict().values():
        if values.is_floating_point():
            values.add_(0.1 * torch.rand_like(values))
    return model


def load_dgl_reference(case):
    """Return the inputs and DGL's outputs for `case`, which `make dgl-reference` writes."""
    return torch.load(DGL_REFERENCE)[case]


def get_gradients(model):
    return {name: weight.grad for name, weight in model.named_parameters()}


def run_reference_lstm(cell, inputs, state=None):
    """Run `nn.LSTM` on `inputs`, [sequences, steps, width], with the weights of an `nn.LSTMCell`."""
    state = state or [inputs.new_zeros(1, len(inputs), cell.hidden_size)] * 2
    options = {"num_layers": 1, "dropout": 0.0, "bidirectional": False, "batch_first": True}
    hidden_states, *state = torch.lstm(
        inputs, state, list(cell.parameters()), True, train=cell.training, **options
    )
    return hidden_states, state


def make_task(directory, config=None, *, seed=0, **context):
    """Build the task as the job runner does. `config` replaces whole sections of a tiny default."""
    defaults = {"device": "cpu", "threads": 1, "epochs": 4, "objective": "ade_20"}
    torch.manual_seed(seed)
    return TrajectoryTask(
        {"data": TINY_SPRINGS, "model": TINY_NRI, "batch_size": 4, **(config or {})},
        Context(seed=seed, folder=directory / "trial", cache=directory / "cache", **{**defaults, **context}),
    )


def evaluate_seeded(task, split):
    with torch.random.fork_rng():
        torch.manual_seed(1)
        return task.evaluate(split)


def make_random_play(frames, seed=0):
    """Return positions, [frames, 11, 2], in multiples of 0.25 feet, which every format stores exactly."""
    generator = np.random.default_rng(seed)
    return generator.integers(10, 40, (11, 2)) + generator.integers(-2, 3, (frames, 11, 2)).cumsum(axis=0) / 4


def write_plays(path, games=10, plays_per_game=2):
    plays = [make_random_play(50, seed) for seed in range(games * plays_per_game)]
    np.savez(path, positions=plays, game_id=np.repeat(21500001 + np.arange(games), plays_per_game))
    return path


def write_pedestrian_tracks(path, frames=120, seed=0):
    """Write a recording with staggered tracks, so that windows hold from one to several pedestrians."""
    generator = np.random.default_rng(seed)
    lines = []
    for agent, first_frame in enumerate(range(-20, frames, 7)):
        steps = generator.normal(0, 0.3, size=2) + generator.normal(0, 0.03, (generator.integers(25, 50), 2))
        track = generator.normal(0, 3, size=2) + steps.cumsum(axis=0)
        rows = [(frame, *xy) for frame, xy in enumerate(track, start=first_frame) if 0 <= frame < frames]
        lines += [f"{10 * frame}\t{agent}.0\t{x:.3f}\t{y:.3f}\n" for frame, x, y in rows]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(lines))
