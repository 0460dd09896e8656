"""GRIN as a forecaster: a conditional VAE whose latents set each agent's attention and intention."""

import math
from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from ..data.scenes import Scenes, Timing
from ..forecaster import Forecaster, ModelSettings, Update
from ..graph import Graph
from .attention import Attention
from .decoder import Decoder
from .encoder import Encoder, LatentDistribution
from .rollout import Conditioning, FusedDecoder, RolloutTrace, attach_gradient, iter_chunks, roll_out

RELATION, INTENTION = "z_G", "z_A"


class GrinSettings(ModelSettings):
    has_likelihood = True

    latents: Literal["both", "z_G", "z_A"] = "both"
    z_dim: PositiveInt = 2
    hidden: PositiveInt = 128
    heads: PositiveInt = 2
    train_samples: PositiveInt = 4
    teacher_forcing: PositiveInt | None = None
    sigma: PositiveFloat = 0.1
    learn_sigma: bool = True

    def build(self, timing: Timing) -> Grin:
        return Grin(self, timing)


class Grin(Forecaster):
    def __init__(self, settings: GrinSettings, timing: Timing) -> None:
        super().__init__()
        self.settings = settings
        self.timing = timing
        self.teacher_forcing_period = settings.teacher_forcing or timing.teacher_forcing
        hidden, z_dim = settings.hidden, settings.z_dim
        names = [RELATION, INTENTION] if settings.latents == "both" else [settings.latents]
        # The columns of each latent in a sample.
        self.latent_slices = {
            name: slice(index * z_dim, (index + 1) * z_dim) for index, name in enumerate(names)
        }
        self.encoder = Encoder(hidden, z_dim, names)
        self.attention = Attention(z_dim if RELATION in names else hidden, hidden, settings.heads)
        self.decoder = Decoder(hidden, settings.heads, z_dim if INTENTION in names else 0)
        self.log_sigma = nn.Parameter(
            torch.tensor(math.log(settings.sigma)), requires_grad=settings.learn_sigma
        )

    def updates(self) -> list[Update]:
        return [Update("loss", self.loss, [weight for weight in self.parameters() if weight.requires_grad])]

    def loss(self, batch: Scenes) -> Tensor:
        """Return the negative ELBO per agent of each scene's best sample, averaged over scenes."""
        hidden_state, posterior, kl_divergence = self._infer_posterior(batch)
        decoder, segment_count = self.decoder.fuse_layers(), len(self._get_segment_starts(batch))
        noise, trace = self._select_best_samples(batch, hidden_state, posterior, decoder)
        weights, offsets = self._compute_weights_and_offsets(
            batch.graph, hidden_state, posterior.reparameterise(noise)[None]
        )
        states = attach_gradient(
            trace, decoder, Conditioning.from_samples(weights, offsets, batch.graph, segment_count)
        )
        squared_errors = _compute_squared_errors(states, batch.states, samples=1)[0]
        agent_losses = self._compute_gaussian_nll(squared_errors, batch.states[0, 1:].numel()) + kl_divergence
        return (agent_losses / batch.graph.agent_scene_sizes).sum() / len(batch)

    def forecast(self, past: Scenes, samples: int) -> Tensor:
        hidden_state, prior = self.infer_prior(past)
        return self.decode_positions(past, hidden_state, prior.sample(samples))

    def nll(self, windows: Scenes, samples: int) -> Tensor:
        hidden_state, posterior, kl_divergence = self._infer_posterior(windows)
        positions = self.decode_positions(
            windows.past(self.timing.observed), hidden_state, posterior.sample(samples)
        )
        future = windows.positions[:, None, self.timing.observed :]
        squared_errors = (positions - future).square().sum(dim=(2, 3)).mean(dim=1)
        return self._compute_gaussian_nll(squared_errors, future[0].numel()) + kl_divergence

    def infer_prior(self, past: Scenes) -> tuple[Tensor, LatentDistribution]:
        """Return each agent's hidden state after `past`, and the prior over its latents."""
        hidden_state = self.encoder.encode_states(past.states)
        return hidden_state, self.encoder.infer_distribution(hidden_state, past.graph)

    @torch.no_grad()
    def decode_positions(self, past: Scenes, hidden_state: Tensor, latent_samples: Tensor) -> Tensor:
        """Decode `latent_samples` [samples, agents, latents * z] to [agents, samples, predicted, 2]."""
        weights, offsets = self._compute_weights_and_offsets(past.graph, hidden_state, latent_samples)
        conditioning = Conditioning.from_samples(weights, offsets, past.graph, segment_count=1)
        initial_state = past.states[:, -1].repeat(len(latent_samples), 1)
        states = roll_out(
            self.decoder.fuse_layers(),
            initial_state,
            conditioning,
            self.timing.predicted,
            store_activations=False,
        ).states
        return states[1:, :, :2].unflatten(1, latent_samples.shape[:2]).transpose(0, 2)

    def compute_attention(self, graph: Graph, hidden_state: Tensor, latent_samples: Tensor) -> Tensor:
        """Return [samples, edges, heads]. Without z_G it depends only on the past, also in training."""
        samples = len(latent_samples)
        if RELATION not in self.latent_slices:
            return self.attention(hidden_state, graph).expand(samples, -1, -1)
        weights = self.attention(
            latent_samples[..., self.latent_slices[RELATION]].flatten(0, 1), graph.repeat_scenes(samples)
        )
        return weights.unflatten(0, (samples, graph.edge_count))

    def _infer_posterior(self, windows: Scenes) -> tuple[Tensor, LatentDistribution, Tensor]:
        """Return the hidden state after the past, the posterior, and each agent's KL from its prior."""
        hidden_state, prior = self.infer_prior(windows.past(self.timing.observed))
        final_hidden_state = self.encoder.encode_states(
            windows.states[:, self.timing.observed :], hidden_state
        )
        posterior = self.encoder.infer_distribution(final_hidden_state, windows.graph)
        return hidden_state, posterior, posterior.compute_kl_divergence(prior)

    def _compute_weights_and_offsets(
        self, graph: Graph, hidden_state: Tensor, latent_samples: Tensor
    ) -> tuple[Tensor, Tensor]:
        weights = (
            self.compute_attention(graph, hidden_state, latent_samples)
            / graph.sender_count[graph.receivers, None]
        )
        return weights, self.decoder.compute_offsets(
            latent_samples[..., self.latent_slices.get(INTENTION, slice(0))]
        )

    def _get_segment_starts(self, batch: Scenes) -> Tensor:
        """Return [segments, agents, 4]: the ground-truth states from which teacher forcing restarts."""
        return batch.states[:, : -1 : self.teacher_forcing_period].transpose(0, 1)

    @torch.no_grad()
    def _select_best_samples(
        self, batch: Scenes, hidden_state: Tensor, posterior: LatentDistribution, decoder: FusedDecoder
    ) -> tuple[Tensor, RolloutTrace]:
        """Return the noise and the trace of each scene's best sample, the only one with a gradient."""
        samples, segment_starts = self.settings.train_samples, self._get_segment_starts(batch)
        segment_count, steps = (
            len(segment_starts),
            min(self.teacher_forcing_period, batch.states.shape[1] - 1),
        )
        noise = posterior.sample_noise(samples)
        weights, offsets = self._compute_weights_and_offsets(
            batch.graph, hidden_state, posterior.reparameterise(noise)
        )
        best_noise, best_traces = [], []
        for agents, edges, graph in iter_chunks(batch.graph, segment_count * samples * self.settings.hidden):
            conditioning = Conditioning.from_samples(
                weights[:, edges], offsets[:, agents], graph, segment_count
            )
            initial_state = segment_starts[:, None, agents].expand(-1, samples, -1, -1).flatten(0, 2)
            trace = roll_out(decoder, initial_state, conditioning, steps, store_activations=True)
            errors = _compute_squared_errors(trace.states, batch.states[agents], samples)
            best_samples = graph.sum_scenes(errors.T).argmin(dim=1)[graph.agent_scene_index]
            agent_indices = torch.arange(graph.agent_count, device=graph.device)
            best_noise.append(noise[:, agents][best_samples, agent_indices])
            row_indices = torch.arange(len(initial_state), device=graph.device).view(
                segment_count, samples, -1
            )
            rows = row_indices[:, best_samples, agent_indices].flatten()
            best_traces.append(
                [field.index_select(1, rows).unflatten(1, (segment_count, -1)) for field in trace]
            )
        fields = (torch.cat(values, dim=2).flatten(1, 2) for values in zip(*best_traces, strict=True))
        return torch.cat(best_noise), RolloutTrace(*fields)

    def _compute_gaussian_nll(self, squared_errors: Tensor, element_count: int) -> Tensor:
        log_normaliser = element_count * (self.log_sigma + math.log(2 * math.pi) / 2)
        return squared_errors / (2 * (2 * self.log_sigma).exp()) + log_normaliser


def _compute_squared_errors(states: Tensor, ground_truth: Tensor, samples: int) -> Tensor:
    """Return [samples, agents]: the error of a trace's `states` on frames 1 onward of `ground_truth`."""
    tracks = states[1:].unflatten(1, (-1, samples, len(ground_truth))).permute(2, 3, 1, 0, 4).flatten(2, 3)
    return (tracks[:, :, : ground_truth.shape[1] - 1] - ground_truth[:, 1:]).square().sum(dim=(2, 3))
