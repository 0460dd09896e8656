"""Trajectron as a forecaster: a conditional VAE per agent, with discrete latents and a mixture decoder."""

import math
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from ...common.precision import upcast_bfloat16
from ..data.scenes import Scenes, Timing
from ..forecaster import Forecaster, ModelSettings, Progress, Update
from ..nri.gumbel import compute_kl_divergence, sample_gumbel_noise
from .decoder import Decoder
from .encoders import EdgeEncoder, FutureEncoder, PastEncoder
from .scales import Scales

KL_STEEPNESS = 6
MAX_LATENT_VALUES = 64  # the number of joint latent values that `nll` sums over

Dropout = Annotated[float, Field(ge=0, lt=1)]


class TrajectronSettings(ModelSettings):
    has_likelihood = True

    hidden: PositiveInt = 128
    components: PositiveInt = 16
    history_hidden: PositiveInt = 32
    future_hidden: PositiveInt = 32
    acceleration: bool = False

    edge_hidden: PositiveInt = 8
    edge_types: PositiveInt = 1
    radius: PositiveFloat | None = None
    edge_ramp: PositiveInt = 4
    neighbours: Literal["sum", "mean"] = "sum"

    latent_variables: PositiveInt = 2
    latent_classes: PositiveInt = 5
    prior_hidden: PositiveInt = 16
    latent_draw: Literal["full", "z_best"] = "full"
    max_step: PositiveFloat | None = None

    posterior_samples: PositiveInt = 3
    noise: NonNegativeFloat = 0.05
    dropout: Dropout = 0.25
    prior_dropout: Dropout = 0.1
    clip_value: PositiveFloat | None = 1.0
    kl_start: NonNegativeFloat = 1e-4
    kl_weight: NonNegativeFloat = 1.0
    kl_midpoint: PositiveInt = 8000
    kl_floor: NonNegativeFloat = 0.07
    temperature: PositiveFloat = 2.0
    final_temperature: PositiveFloat = 1e-3
    temperature_decay: float = Field(0.9999, gt=0, le=1)

    def build(self, timing: Timing) -> Trajectron:
        return Trajectron(self, timing)


class Trajectron(Forecaster):
    def __init__(self, settings: TrajectronSettings, timing: Timing) -> None:
        super().__init__()
        self.settings = settings
        self.timing = timing
        self.steps_done = 0
        self.scales = Scales(settings.acceleration)
        state_width = self.scales.state_width
        context_width = settings.edge_hidden + settings.history_hidden
        latent_width = settings.latent_variables * settings.latent_classes
        edges = EdgeEncoder(
            state_width,
            settings.edge_hidden,
            settings.edge_types,
            settings.edge_ramp,
            uses_mean=settings.neighbours == "mean",
        )
        self.past_encoder = PastEncoder(
            state_width, settings.history_hidden, edges, settings.edge_hidden, settings.dropout
        )
        self.future_encoder = FutureEncoder(state_width, settings.future_hidden, settings.dropout)
        self.prior = nn.Sequential(
            nn.Linear(context_width, settings.prior_hidden),
            nn.ReLU(),
            nn.Dropout(settings.prior_dropout),
            nn.Linear(settings.prior_hidden, latent_width),
        )
        self.posterior = nn.Linear(context_width + 4 * settings.future_hidden, latent_width)
        self.decoder = Decoder(latent_width + context_width, settings.hidden, settings.components)

    def calibrate(self, train: Scenes, unit: float) -> None:
        radius, max_step = (
            distance and distance / unit for distance in (self.settings.radius, self.settings.max_step)
        )
        self.scales.fit(train, radius, max_step)

    def updates(self) -> list[Update]:
        return [Update("loss", self.loss, list(self.parameters()), clip_value=self.settings.clip_value)]

    def update_schedules(self, progress: Progress) -> None:
        self.steps_done = progress.steps_done

    @property
    def kl_weight(self) -> float:
        settings = self.settings
        sigmoid_progress = 1 / (1 + math.exp(KL_STEEPNESS * (1 - self.steps_done / settings.kl_midpoint)))
        return settings.kl_start + (settings.kl_weight - settings.kl_start) * sigmoid_progress

    @property
    def temperature(self) -> float:
        settings = self.settings
        decay = settings.temperature_decay**self.steps_done
        return settings.final_temperature + (settings.temperature - settings.final_temperature) * decay

    def loss(self, batch: Scenes) -> Tensor:
        """Return the NLL of an agent's standardised future steps, plus each latent variable's weighted KL."""
        context, steps, prior, posterior = self._infer_latents(batch, self.settings.noise)
        noisy_logits = posterior + sample_gumbel_noise(posterior, self.settings.posterior_samples)
        latents = (noisy_logits / self.temperature).softmax(dim=-1).transpose(0, 1)
        kl = compute_kl_divergence(posterior, prior).mean(dim=0).clamp(min=self.settings.kl_floor).sum()
        return self.kl_weight * kl - self._compute_log_likelihood(latents, context, steps).mean()

    def forecast(self, past: Scenes, samples: int) -> Tensor:
        context = self.past_encoder(self.scales.compute_states(past), past, self.scales.radius)
        prior = self._reshape_logits(self.prior(context))
        noise = sample_gumbel_noise(prior, samples).transpose(0, 1)
        classes = (prior[:, None] + noise * (self.settings.latent_draw == "full")).argmax(dim=-1)
        shape = (len(context), samples, self.timing.predicted)
        steps = self.decoder.sample_steps(
            _build_conditions(functional.one_hot(classes, self.settings.latent_classes), context),
            self.scales.compute_steps(past.positions[:, -2:])[:, 0].repeat_interleave(samples, dim=0),
            torch.rand(*shape, dtype=context.dtype, device=context.device).flatten(0, 1),
            torch.randn(*shape, 2, dtype=context.dtype, device=context.device).flatten(0, 1),
        )
        positions = self.scales.integrate_steps(past.positions[:, None, -1:], steps.view(*shape, 2))
        # Propagate divergence: argmax maps non-finite logits to a valid latent.
        return torch.where(prior.isfinite().all(), positions, torch.nan)

    def nll(self, windows: Scenes, samples: int) -> Tensor:
        """Marginalise over the latents, without sampling. Above `MAX_LATENT_VALUES` it is an upper bound."""
        context, steps, prior, posterior = self._infer_latents(windows, noise_std=0)
        if self.settings.latent_draw == "z_best":
            classes, log_prior = prior.argmax(dim=-1)[:, None], prior.new_zeros(())
        else:
            classes = _find_top_assignments(posterior, MAX_LATENT_VALUES)
            log_prior = prior.log_softmax(dim=-1).gather(2, classes.mT).sum(dim=1)
        latents = functional.one_hot(classes, self.settings.latent_classes)
        log_likelihood = (log_prior + self._compute_log_likelihood(latents, context, steps)).logsumexp(dim=1)
        # The cumulative sum has a unit Jacobian, so only the standardisation changes the density.
        return self.timing.predicted * self.scales.of_steps.deviation.log().sum() - log_likelihood

    def _infer_latents(self, windows: Scenes, noise_std: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the context, the steps from the last observed one on, and the prior and posterior logits."""
        past = windows.past(self.timing.observed)
        states = _add_noise(self.scales.compute_states(past), noise_std)
        steps = _add_noise(
            self.scales.compute_steps(windows.positions[:, self.timing.observed - 2 :]), noise_std
        )
        context = self.past_encoder(states, past, self.scales.radius)
        posterior = self.posterior(
            torch.cat([context, self.future_encoder(states[:, -1], steps[:, 1:])], dim=1)
        )
        return context, steps, self._reshape_logits(self.prior(context)), self._reshape_logits(posterior)

    def _reshape_logits(self, outputs: Tensor) -> Tensor:
        """Return `outputs` as [agents, variables, classes]."""
        return upcast_bfloat16(outputs).unflatten(1, (-1, self.settings.latent_classes))

    def _compute_log_likelihood(self, latents: Tensor, context: Tensor, steps: Tensor) -> Tensor:
        """Return [agents, samples], given `latents` [agents, samples, variables, classes]."""
        rows = _build_conditions(latents, context), steps.repeat_interleave(latents.shape[1], dim=0)
        return self.decoder.compute_log_likelihood(*rows).view(latents.shape[:2])


def _build_conditions(latents: Tensor, context: Tensor) -> Tensor:
    """Return a row of [latent, context] for each sample of each agent."""
    contexts = context[:, None].expand(-1, latents.shape[1], -1)
    return torch.cat([latents.flatten(2), contexts], dim=2).flatten(0, 1)


def _add_noise(values: Tensor, std: float) -> Tensor:
    if std == 0:
        return values
    return values + std * torch.randn(*values.shape, dtype=values.dtype, device=values.device)


def _find_top_assignments(logits: Tensor, max_count: int) -> Tensor:
    """Return each agent's `max_count` most probable joint latent values, [agents, values, variables]."""
    agents, _, class_count = logits.shape
    scores, classes = logits.new_zeros(agents, 1), logits.new_zeros(agents, 1, 0, dtype=torch.long)
    for variable in logits.unbind(dim=1):
        joint_scores = (scores[:, :, None] + variable[:, None]).flatten(1)
        scores, top_indices = joint_scores.topk(min(max_count, joint_scores.shape[1]), dim=1)
        prefix_classes = classes.take_along_dim(top_indices[..., None] // class_count, dim=1)
        classes = torch.cat([prefix_classes, top_indices[..., None] % class_count], dim=2)
    return classes
