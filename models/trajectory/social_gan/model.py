"""Social-GAN as a forecaster: a generator, its discriminator, and the losses that train them."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from orchestrator import ConfigError

from ..data.scenes import STATE_WIDTH, Scenes, Timing
from ..forecaster import Forecaster, ModelSettings, Update
from ..graph import Graph
from ..layers import MotionScales
from .discriminator import Discriminator
from .generator import Decoder, Generator, Pooling
from .layers import EmbeddedLstm

# For each `label_smoothing`, the ranges from which real and generated labels are sampled.
LABEL_RANGES = {
    "both": ((0.7, 1.2), (0.0, 0.3)),
    "real": ((0.7, 1.2), (0.0, 0.0)),
    "none": ((1.0, 1.0), (0.0, 0.0)),
}


class SocialGanSettings(ModelSettings):
    inputs: Literal["state", "step"] = "state"
    embedding: PositiveInt = 16
    hidden: PositiveInt = 32
    encoder_hidden: PositiveInt | None = None
    discriminator_hidden: PositiveInt = 64
    mlp_hidden: PositiveInt = 64
    pooling: bool = True
    pooling_hidden: PositiveInt = 512
    pooled_size: PositiveInt = 32
    noise_dim: PositiveInt = 8
    noise_per: Literal["scene", "agent"] = "scene"
    train_samples: PositiveInt = 10
    variety_weight: NonNegativeFloat = 1.0
    variety_on: Literal["steps", "positions"] = "steps"
    discriminator_steps: NonNegativeInt = 2
    label_smoothing: Literal["both", "real", "none"] = "both"
    generator_clip_norm: PositiveFloat | None = 1.5
    standardise: bool = True

    def check_constraints(self) -> None:
        if self.noise_dim >= self.hidden:
            raise ConfigError(
                "noise_dim",
                f"must be less than model.hidden ({self.hidden}), got {self.noise_dim}: "
                "the noise would fill the decoder's entire initial state.",
            )
        if not self.variety_weight and not self.discriminator_steps:
            raise ConfigError(
                "variety_weight",
                "must be positive if discriminator_steps is 0, got 0: the generator has no loss.",
            )

    def build(self, timing: Timing) -> SocialGan:
        return SocialGan(self, timing)


class SocialGan(Forecaster):
    """Tracks are [frames, features, agents], scaled by `units`. Features are position, then displacement."""

    def __init__(self, settings: SocialGanSettings, timing: Timing) -> None:
        super().__init__()
        self.settings = settings
        self.observed = timing.observed
        self.input_width = STATE_WIDTH if settings.inputs == "state" else 2
        embedding, encoder_hidden = settings.embedding, settings.encoder_hidden or settings.hidden
        self.units = MotionScales()
        self.generator = Generator(
            EmbeddedLstm(self.input_width, embedding, encoder_hidden),
            Pooling(embedding, encoder_hidden, settings.pooling_hidden, settings.pooled_size)
            if settings.pooling
            else None,
            settings.mlp_hidden,
            settings.noise_dim,
            Decoder(embedding, settings.hidden, timing.predicted),
        )
        self.discriminator = Discriminator(
            EmbeddedLstm(self.input_width, embedding, settings.discriminator_hidden), settings.mlp_hidden
        )

    def updates(self) -> list[Update]:
        discriminator = Update(
            "discriminator", self.compute_discriminator_loss, list(self.discriminator.parameters())
        )
        generator = Update(
            "generator",
            self.compute_generator_loss,
            list(self.generator.parameters()),
            clip_norm=self.settings.generator_clip_norm,
        )
        return [discriminator] * self.settings.discriminator_steps + [generator]

    def calibrate(self, train: Scenes, unit: float) -> None:
        if self.settings.standardise:
            self.units.fit(train.positions)

    def forecast(self, past: Scenes, samples: int) -> Tensor:
        steps = self._sample_steps(self._compute_tracks(past), past.graph, samples)
        return past.positions[:, None, -1:] + (steps.cumsum(dim=0) * self.units.step).permute(3, 2, 0, 1)

    def compute_discriminator_loss(self, batch: Scenes) -> Tensor:
        past, future = self._compute_tracks(batch).tensor_split([self.observed])
        with torch.no_grad():
            fake_steps = self._sample_steps(past, batch.graph, 1)
        real_logits, fake_logits = self._compute_logits(
            past, torch.cat([future[:, 2:, None], fake_steps], dim=2), trains_lstm=True
        )
        real_label_range, fake_label_range = LABEL_RANGES[self.settings.label_smoothing]
        return _compute_cross_entropy(real_logits, *real_label_range) + _compute_cross_entropy(
            fake_logits, *fake_label_range
        )

    def compute_generator_loss(self, batch: Scenes) -> Tensor:
        """Return the variety loss, summed over scenes, plus the adversarial loss of the last sample."""
        settings, graph = self.settings, batch.graph
        past, future = self._compute_tracks(batch).tensor_split([self.observed])
        context = self._encode_past(past, graph)
        noise = self._sample_noise(graph, settings.train_samples)
        if settings.train_samples > 1:
            best_noise = self._select_best_noise(context, past, future, noise, graph)
            noise = torch.stack(
                [best_noise, noise[:, -1]] if settings.discriminator_steps else [best_noise], dim=1
            )
        steps = self.generator.decode(context, past[-1, 2:], noise)
        errors = self._compute_squared_errors(steps[:, :, :1], future)[0]
        loss = settings.variety_weight * (errors / graph.agent_scene_sizes).sum() / len(future)
        if not settings.discriminator_steps:
            return loss
        real_label_range, _ = LABEL_RANGES[settings.label_smoothing]
        return loss + _compute_cross_entropy(
            self._compute_logits(past, steps[:, :, -1:], trains_lstm=False), *real_label_range
        )

    def _compute_tracks(self, scenes: Scenes) -> Tensor:
        return self.units.compute_states(scenes.positions).permute(1, 2, 0).contiguous()

    def _encode_past(self, past: Tensor, graph: Graph) -> Tensor:
        return self.generator.encode(past[:, -self.input_width :], past[-1, :2].T, graph)

    def _sample_noise(self, graph: Graph, samples: int) -> Tensor:
        """Return [agents, samples, noise_dim]."""
        is_per_scene = self.settings.noise_per == "scene"
        shape = (graph.scene_count if is_per_scene else graph.agent_count, samples, self.settings.noise_dim)
        noise = torch.randn(*shape, dtype=self.units.step.dtype, device=graph.device)
        return noise.index_select(0, graph.agent_scene_index) if is_per_scene else noise

    def _sample_steps(self, past: Tensor, graph: Graph, samples: int) -> Tensor:
        return self.generator.decode(
            self._encode_past(past, graph), past[-1, 2:], self._sample_noise(graph, samples)
        )

    @torch.no_grad()
    def _select_best_noise(
        self, context: Tensor, past: Tensor, future: Tensor, noise: Tensor, graph: Graph
    ) -> Tensor:
        """Return each scene's best `noise`. Only that sample has a gradient, so only it is recomputed."""
        errors = self._compute_squared_errors(self.generator.decode(context, past[-1, 2:], noise), future)
        best_samples = graph.sum_scenes(errors.T).argmin(dim=1)
        return noise[
            torch.arange(graph.agent_count, device=graph.device), best_samples[graph.agent_scene_index]
        ]

    def _compute_squared_errors(self, steps: Tensor, future: Tensor) -> Tensor:
        """Return [samples, agents]."""
        errors = steps - future[:, 2:, None]
        if self.settings.variety_on == "positions":
            errors = errors.cumsum(dim=0)
        return errors.square().sum(dim=(0, 1))

    def _compute_logits(self, past: Tensor, steps: Tensor, trains_lstm: bool) -> Tensor:
        """Return the discriminator's logits for the futures in `steps` [predicted, 2, futures, agents]."""
        futures = steps
        if self.settings.inputs == "state":
            positions = past[-1, :2, None] + steps.cumsum(dim=0) * (self.units.step / self.units.position)
            futures = torch.cat([positions, steps], dim=1)
        return self.discriminator(past[:, -self.input_width :], futures, trains_lstm)


def _compute_cross_entropy(logits: Tensor, low: float, high: float) -> Tensor:
    """Return the binary cross-entropy against a single label sampled from U(`low`, `high`)."""
    label = low + (high - low) * torch.rand(1, dtype=logits.dtype, device=logits.device)
    return functional.binary_cross_entropy_with_logits(logits, label.expand_as(logits))
