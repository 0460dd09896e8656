"""The base of NRI and dNRI: a decoder trained on Gumbel-softmax samples of typed edges."""

import math
from abc import abstractmethod
from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from orchestrator import ConfigError

from ..data.scenes import Scenes, Timing
from ..forecaster import Forecaster, ModelSettings, Update
from .decoders import MlpDecoder, RnnDecoder
from .gumbel import sample_gumbel_noise


class RelationalSettings(ModelSettings):
    infers_edges = True

    decoder: Literal["mlp", "rnn"] = "mlp"
    hidden: PositiveInt = 256
    encoder_hidden: PositiveInt | None = None
    edge_types: PositiveInt = 2
    skip_first: bool = False
    teacher_forcing: PositiveInt | None = None
    variance: PositiveFloat = 5e-5
    learn_variance: bool = True
    train_samples: PositiveInt = 1
    temperature: PositiveFloat = 0.5
    straight_through: bool = False

    def check_constraints(self) -> None:
        if self.skip_first and self.edge_types == 1:
            raise ConfigError(
                "skip_first", "requires edge_types of at least 2, got 1: no edge type would send messages."
            )


class RelationalModel(Forecaster):
    """Logits and edges have one row per edge, and the edge types on their last axis."""

    def __init__(self, settings: RelationalSettings, timing: Timing, encoder: nn.Module) -> None:
        super().__init__()
        self.settings = settings
        self.timing = timing
        self.teacher_forcing_period = settings.teacher_forcing or timing.teacher_forcing
        self.encoder = encoder
        self.decoder: MlpDecoder | RnnDecoder = (MlpDecoder if settings.decoder == "mlp" else RnnDecoder)(
            settings.hidden, settings.edge_types, settings.skip_first
        )
        self.log_variance = nn.Parameter(
            torch.tensor(math.log(settings.variance)), requires_grad=settings.learn_variance
        )

    def updates(self) -> list[Update]:
        return [Update("loss", self.loss, [weight for weight in self.parameters() if weight.requires_grad])]

    @abstractmethod
    def loss(self, batch: Scenes) -> Tensor: ...

    @abstractmethod
    def _reconstruct_states(self, batch: Scenes, edges: Tensor) -> Tensor:
        """Predict frames 1 onward, as [agents, frames - 1, 4]."""

    def _compute_best_squared_errors(self, batch: Scenes, logits: Tensor) -> Tensor:
        """Return each agent's reconstruction error, for the sample with the lowest error in its scene."""
        noise = sample_gumbel_noise(logits, self.settings.train_samples)
        edges = self._relax_edges(logits + self._select_best_noise(batch, logits, noise))
        return self._compute_squared_errors(batch, edges)

    def _compute_gaussian_nll(self, squared_errors: Tensor, element_count: int) -> Tensor:
        log_normaliser = element_count * (self.log_variance + math.log(2 * math.pi))
        return (squared_errors / self.log_variance.exp() + log_normaliser) / 2

    def _relax_edges(self, noisy_logits: Tensor) -> Tensor:
        soft_edges = self._apply_softmax(noisy_logits / self.settings.temperature)
        if not self.settings.straight_through:
            return soft_edges
        return functional.one_hot(soft_edges.argmax(dim=-1), soft_edges.shape[-1]) + (
            soft_edges - soft_edges.detach()
        )

    def _apply_softmax(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=-1)

    def _compute_squared_errors(self, batch: Scenes, edges: Tensor) -> Tensor:
        return (self._reconstruct_states(batch, edges) - batch.states[:, 1:]).square().sum(dim=(1, 2))

    @torch.no_grad()
    def _select_best_noise(self, batch: Scenes, logits: Tensor, noise: Tensor) -> Tensor:
        """Return each scene's best `noise`. Only that sample has a gradient, so only it is recomputed."""
        samples, graph = len(noise), batch.graph
        if samples == 1:
            return noise[0]
        errors = self._compute_squared_errors(
            batch.repeat_scenes(samples), self._relax_edges(logits + noise).flatten(0, 1)
        )
        best_samples = graph.sum_scenes(errors.view(samples, -1).T).argmin(dim=1)
        edge_indices = torch.arange(graph.edge_count, device=graph.device)
        return noise[best_samples[graph.agent_scene_index[graph.receivers]], edge_indices]
