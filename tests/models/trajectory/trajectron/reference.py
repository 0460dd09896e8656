"""A reference implementation of Trajectron's equations: the test oracle and the benchmark baseline.

It uses the optimised model's weights and scales, and none of its code. The decoder projects [latent, context,
step] at every step, and every component is sampled before one is selected. Tracks are [scenes, agents,
frames, 4]. Random numbers are sampled in the same order as in the optimised model.
"""

import itertools
import math

import torch
from torch.distributions import Categorical, kl_divergence
from torch.nn import functional

from tests.models.support import run_reference_lstm


class ReferenceTrajectron:
    def __init__(self, model):
        self.model, self.settings = model, model.settings
        self.scales, self.timing = model.scales, model.timing

    def loss(self, tracks, steps_done=0):
        settings = self.settings
        sigmoid_progress = torch.sigmoid(
            tracks.new_tensor(6 * (steps_done - settings.kl_midpoint) / settings.kl_midpoint)
        )
        beta = settings.kl_start + (settings.kl_weight - settings.kl_start) * sigmoid_progress
        temperature_gap = (
            settings.temperature - settings.final_temperature
        ) * settings.temperature_decay**steps_done

        past = tracks[:, :, : self.timing.observed]
        states, steps = self.compute_states(past), self.compute_steps(tracks)
        if settings.noise:
            states, steps = (values + settings.noise * torch.randn_like(values) for values in (states, steps))
        context = self.encode_context(past, states)
        posterior, prior = self.infer_posterior(context, states, steps), self.infer_prior(context)
        noisy_logits = posterior + sample_gumbel_noise(posterior, settings.posterior_samples)
        latents = (noisy_logits / (settings.final_temperature + temperature_gap)).softmax(-1)
        log_likelihood = self.compute_log_densities(latents, context, steps).clamp(max=50).sum(-1).mean()
        kl = kl_divergence(Categorical(logits=posterior), Categorical(logits=prior))
        return beta * kl.mean(0).clamp(min=settings.kl_floor).sum() - log_likelihood

    def nll(self, tracks):
        """Return [scenes * agents], marginalised over every value of the latents."""
        past = tracks[:, :, : self.timing.observed]
        context = self.encode_context(past, self.compute_states(past))
        prior, classes, terms = (
            Categorical(logits=self.infer_prior(context)),
            self.settings.latent_classes,
            [],
        )
        for values in itertools.product(range(classes), repeat=self.settings.latent_variables):
            values = torch.tensor(values).expand(len(context), -1)
            latents = functional.one_hot(values, classes).to(context)[None]
            log_densities = self.compute_log_densities(latents, context, self.compute_steps(tracks))[0]
            log_likelihood = (log_densities - self.scales.of_steps.deviation.prod().log()).sum(-1)
            if self.settings.latent_draw == "z_best":
                terms.append(log_likelihood + (values == prior.mode).all(-1).log())
            else:
                terms.append(log_likelihood + prior.log_prob(values).sum(-1))
        return -torch.stack(terms).logsumexp(0)

    def forecast(self, past, samples):
        """Return positions [scenes * agents, samples, steps, 2]."""
        context, scale = self.encode_context(past, self.compute_states(past)), self.scales.of_steps
        prior = self.infer_prior(context)
        noisy_logits = prior + sample_gumbel_noise(prior, samples)
        logits = noisy_logits if self.settings.latent_draw == "full" else prior.expand_as(noisy_logits)
        latents = functional.one_hot(logits.argmax(-1), self.settings.latent_classes).to(past)
        shape = (len(context), samples, self.timing.predicted)
        uniform = torch.rand(shape, dtype=past.dtype, device=past.device).permute(2, 1, 0).flatten(1, 2)
        normal = torch.randn(*shape, 2, dtype=past.dtype, device=past.device).transpose(0, 2).flatten(1, 2)

        conditions, state = self.initialise_decoder(latents, context)
        step = self.compute_steps(past)[:, 0].repeat(samples, 1)
        positions = [past[:, :, -1, :2].flatten(0, 1).repeat(samples, 1)]
        for uniform_sample, noise in zip(uniform, normal, strict=True):
            state = self.model.decoder.lstm(torch.cat([conditions, step], -1), state)
            weights, means, deviations, rho = self.predict_mixture(state[0])
            x, y = noise[:, None].unbind(-1)
            points = means + deviations * torch.stack(
                [x.expand_as(rho), rho * x + compute_residual_variance(rho).sqrt() * y], -1
            )
            component_indices = (weights.exp().cumsum(-1)[:, :-1] <= uniform_sample[:, None]).sum(-1)
            step = points[torch.arange(len(points)), component_indices]
            displacement = step * scale.deviation + scale.mean
            clip_factor = (self.scales.max_step / displacement.norm(dim=-1, keepdim=True)).clamp(max=1)
            positions.append(positions[-1] + displacement * clip_factor)
        return torch.stack(positions[1:], 1).unflatten(0, (samples, -1)).transpose(0, 1)

    def compute_states(self, past):
        if self.settings.acceleration:
            previous = torch.cat([past[:, :, :1], past[:, :, :-1]], 2)
            past = torch.cat([past, (past - previous)[..., 2:]], -1)
        return ((past - self.scales.of_states.mean) / self.scales.of_states.deviation).flatten(0, 1)

    def compute_steps(self, tracks):
        """Return the standardised displacements from the last observed one onward."""
        positions, first = tracks[..., :2].flatten(0, 1), self.timing.observed - 1
        steps = positions[:, first:] - positions[:, first - 1 : -1]
        return (steps - self.scales.of_steps.mean) / self.scales.of_steps.deviation

    def encode_context(self, past, states):
        encoder, (scenes, agents, frames, _) = self.model.past_encoder, past.shape
        history = self.apply_dropout(run_reference_lstm(encoder.history, states)[0][:, -1].contiguous())
        distances = (past[:, :, None, :, :2] - past[:, None, :, :, :2]).norm(dim=-1)
        off_diagonal = 1 - torch.eye(agents).to(past)[..., None]
        ring_width, edges = self.scales.radius / self.settings.edge_types, []
        for ring, lstm in enumerate(encoder.edges.lstms):
            adjacent = off_diagonal * (distances >= ring * ring_width) * (distances < (ring + 1) * ring_width)
            neighbours = torch.einsum("sijt,sjtd->sitd", adjacent, states.unflatten(0, (scenes, agents)))
            if self.settings.neighbours == "mean":
                neighbours = neighbours / adjacent.sum(2).clamp(min=1)[..., None]
            weight = 0
            for frame in range(frames):
                weight = (adjacent[..., frame] * (weight + 1 / self.settings.edge_ramp)).clamp(max=1)
            output = run_reference_lstm(lstm, torch.cat([neighbours.flatten(0, 1), states], -1))[0][:, -1]
            edges.append(output * weight.sum(2).clamp(max=1).reshape(-1, 1))
        edges, layers = self.apply_dropout(torch.stack(edges)), encoder.attention
        attention = layers.score(torch.tanh(layers.from_edge(edges) + layers.from_history(history))).softmax(
            0
        )
        return torch.cat([self.apply_dropout((attention * edges).sum(0)), history], -1)

    def infer_prior(self, context):
        first, last = self.model.prior[0], self.model.prior[-1]
        hidden = functional.dropout(first(context).relu(), self.settings.prior_dropout, self.model.training)
        return last(hidden).unflatten(1, (self.settings.latent_variables, -1))

    def infer_posterior(self, context, states, steps):
        encoder, current_state = self.model.future_encoder, states[:, -1]
        start = encoder.start.memory(current_state)[None], encoder.start.cell(current_state)[None]
        forward_state = run_reference_lstm(encoder.forward_lstm, steps[:, 1:], start)[1]
        backward_state = run_reference_lstm(encoder.backward_lstm, steps[:, 1:].flip(1))[1]
        future = self.apply_dropout(
            torch.cat([forward_state[0], backward_state[0], forward_state[1], backward_state[1]], -1)[0]
        )
        logits = self.model.posterior(torch.cat([context, future], -1))
        return logits.unflatten(1, (self.settings.latent_variables, -1))

    def initialise_decoder(self, latents, context):
        conditions = torch.cat([latents.flatten(2).flatten(0, 1), context.repeat(len(latents), 1)], -1)
        layers = self.model.decoder.start
        return conditions, (layers.memory(conditions), layers.cell(conditions))

    def compute_log_densities(self, latents, context, steps):
        """Return [samples, scenes * agents, steps]."""
        (conditions, state), steps = (
            self.initialise_decoder(latents, context),
            steps.repeat(len(latents), 1, 1),
        )
        hidden_states = []
        for step in steps[:, :-1].unbind(1):
            state = self.model.decoder.lstm(torch.cat([conditions, step], -1), state)
            hidden_states.append(state[0])
        weights, means, deviations, rho = self.predict_mixture(torch.stack(hidden_states, 1))
        x, y = ((steps[:, 1:, None] - means) / deviations).unbind(-1)
        exponent = -(x**2 - 2 * rho * x * y + y**2) / (2 * compute_residual_variance(rho))
        normaliser = 2 * math.pi * deviations.prod(-1) * compute_residual_variance(rho).sqrt()
        return (weights + exponent - normaliser.log()).logsumexp(-1).unflatten(0, (len(latents), -1))

    def predict_mixture(self, hidden_state):
        logits, mean_x, mean_y, log_x, log_y, rho = self.model.decoder.head(hidden_state).chunk(6, -1)
        deviations = torch.stack([log_x, log_y], -1).clamp(-10, 10).exp()
        return logits.log_softmax(-1), torch.stack([mean_x, mean_y], -1), deviations, rho.tanh()

    def apply_dropout(self, values):
        return functional.dropout(values, self.settings.dropout, self.model.training)


def compute_residual_variance(rho):
    return (1 - rho**2).clamp(min=1e-5)


def sample_gumbel_noise(logits, samples):
    uniform = torch.rand(len(logits), samples, *logits.shape[1:], dtype=logits.dtype, device=logits.device)
    return -torch.log(-torch.log(uniform)).transpose(0, 1)
