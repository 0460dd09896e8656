"""The simulated datasets: charged particles, and particles connected by springs."""

import hashlib
from abc import abstractmethod
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt

from orchestrator import ConfigError

from ...common.cache import load_or_compute_array
from ...common.splits import SPLITS, DataSplit
from . import FINGERPRINTED_MODULES, simulator
from .scenes import Scenes, Timing
from .source import DataSource

INITIAL_SPEED = 0.5
SPRING_CONSTANT = 0.1


class Particles(DataSource):
    has_relation_labels = True
    has_recorded_velocities = True
    has_fixed_agent_count = True
    force_law: ClassVar[simulator.ForceLaw]
    initial_position_std: ClassVar[float]
    steps_per_frame: ClassVar[int]
    teacher_forcing: ClassVar[int]

    train_scenes: PositiveInt
    val_scenes: PositiveInt
    test_scenes: PositiveInt
    observed: int
    predicted: PositiveInt = 20
    history: int | None = Field(None, ge=2)
    particles: int = Field(5, ge=2)
    seed: NonNegativeInt = 0

    @abstractmethod
    def sample_relations(self, rng: np.random.Generator, scene_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair's label and force-law coupling, both [scenes, particles, particles]."""

    def check_constraints(self) -> None:
        if self.history is not None and self.history > self.observed:
            raise ConfigError(
                "history",
                f"must not exceed data.observed: got {self.history}, "
                f"but only {self.observed} frames are observed.",
            )

    @property
    def timing(self) -> Timing:
        return Timing(self.history or self.observed, self.predicted, self.teacher_forcing)

    @property
    def units(self) -> str:
        return "simulator units"

    def files(self) -> list[Path]:
        return []

    def describe_data(self) -> str:
        return (
            f"{type(self).__name__}, simulated with {self.particles} particles and seed {self.seed}. "
            f"Independent scenes of {self.observed} observed and {self.predicted} predicted frames: "
            f"{self.train_scenes:,} training, {self.val_scenes:,} validation and {self.test_scenes:,} test."
        )

    def load(self, split: DataSplit, cache_directory: Path) -> Scenes:
        scene_count = {"train": self.train_scenes, "val": self.val_scenes, "test": self.test_scenes}[split]
        # Each split has an independent RNG, so no scene is in two splits. Each sampled quantity also has one,
        # so increasing the scene count preserves the existing scenes.
        split_rng = np.random.default_rng([self.seed, SPLITS.index(split)])
        relation_rng, position_rng, heading_rng = split_rng.spawn(3)
        labels, coupling = self.sample_relations(relation_rng, scene_count)
        positions = position_rng.normal(
            scale=self.initial_position_std, size=(scene_count, self.particles, 2)
        )
        headings = heading_rng.normal(size=positions.shape)
        velocities = INITIAL_SPEED * headings / np.linalg.norm(headings, axis=-1, keepdims=True)

        states = self._load_or_simulate(
            np.concatenate([positions, velocities], axis=-1), coupling, cache_directory
        )
        states = states[:, :, self.observed - self.timing.observed :]
        relations = labels[:, ~np.eye(self.particles, dtype=bool)]
        return Scenes(
            torch.from_numpy(states).flatten(0, 1).contiguous(),
            np.full(scene_count, self.particles),
            torch.from_numpy(relations).flatten().long(),
        )

    def _load_or_simulate(
        self, initial_states: np.ndarray, coupling: np.ndarray, cache_directory: Path
    ) -> np.ndarray:
        arguments = (self.force_law, self.observed + self.predicted, self.steps_per_frame)
        # The key covers the simulator's entire input, so it cannot omit a setting.
        cache_key = {
            "inputs": hashlib.sha256(initial_states.tobytes() + coupling.tobytes()).hexdigest(),
            "shape": initial_states.shape,
            "arguments": arguments,
        }
        return load_or_compute_array(
            cache_directory / "particles",
            cache_key,
            lambda: simulator.simulate(initial_states, coupling, *arguments).astype(np.float32, order="C"),
            FINGERPRINTED_MODULES,
        )


class Charged(Particles):
    """As in GRIN (Li et al., 2021). Label 1: the pair repels."""

    force_law = "coulomb"
    initial_position_std = 1.0
    steps_per_frame = 200
    teacher_forcing = 20

    train_scenes: PositiveInt = 5000
    val_scenes: PositiveInt = 1000
    test_scenes: PositiveInt = 1000
    observed: int = Field(80, ge=2)

    def sample_relations(self, rng: np.random.Generator, scene_count: int) -> tuple[np.ndarray, np.ndarray]:
        charges = np.where(rng.random((scene_count, self.particles)) < 0.5, 1.0, -1.0)
        products = charges[:, :, None] * charges[:, None, :]
        return products > 0, products


class Springs(Particles):
    """As in NRI (Kipf et al., 2018). Label 1: a spring connects the pair."""

    force_law = "spring"
    initial_position_std = 0.5
    steps_per_frame = 100
    teacher_forcing = 10

    train_scenes: PositiveInt = 50_000
    val_scenes: PositiveInt = 10_000
    test_scenes: PositiveInt = 10_000
    observed: int = Field(49, ge=2)

    def sample_relations(self, rng: np.random.Generator, scene_count: int) -> tuple[np.ndarray, np.ndarray]:
        upper_triangle = np.triu(rng.random((scene_count, self.particles, self.particles)) < 0.5, k=1)
        is_connected = upper_triangle | upper_triangle.transpose(0, 2, 1)
        return is_connected, -SPRING_CONSTANT * is_connected
