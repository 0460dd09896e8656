"""A reference implementation of dNRI's equations: the test oracle and the benchmark baseline.

It extends `ReferenceNri`, and uses the optimised model's weights and none of its code. Tracks are [scenes,
agents, frames, 4]. Logits and edges are [scenes, edges, steps, edge types]; noise has a leading sample axis.
"""

import math

import torch
from torch.nn import functional

from tests.models.support import run_reference_lstm
from tests.models.trajectory.nri.reference import ReferenceNri, apply_block


class ReferenceDnri(ReferenceNri):
    def loss(self, tracks, noise):
        prior, posterior = self.encode(tracks[:, :, :-1])
        nll_by_sample = []
        for sample_noise in noise:
            edges = ((posterior + sample_noise) / self.settings.temperature).softmax(-1)
            if self.settings.straight_through:
                edges = (edges == edges.amax(-1, keepdim=True)).to(edges) - edges.detach() + edges
            hidden_state, states = self.make_initial_state(tracks), []
            for step in range(tracks.shape[2] - 1):
                state = tracks[:, :, step] if step < self.model.teacher_forcing_period else states[-1]
                state, hidden_state = self.decode(state, hidden_state, edges[:, :, step])
                states.append(state)
            nll_by_sample.append(
                self.compute_gaussian_nll(torch.stack(states, 2), tracks[:, :, 1:]).mean((1, 2))
            )
        kl = compute_kl_divergence(posterior, prior).mean()
        return torch.stack(nll_by_sample).min(0).values.mean() + self.settings.kl_weight * kl

    def forecast(self, past, noise):
        """Return positions [scenes, agents, samples, steps, 2]. The past is encoded once."""
        encoded = self.infer_prior(past)
        return torch.stack([self.roll_out(past, *encoded, sample_noise)[0] for sample_noise in noise], 2)

    def nll(self, tracks, noise):
        """Return [scenes, agents]."""
        observed, bounds = self.model.timing.observed, []
        past, posterior = tracks[:, :, :observed], self.encode(tracks[:, :, :-1])[1][:, :, observed - 1 :]
        for sample_noise in noise:
            positions, priors = self.roll_out(past, *self.infer_prior(past), sample_noise, posterior)
            nll = self.compute_gaussian_nll(positions, tracks[:, :, observed:, :2])
            bounds.append((nll + self.sum_incoming(compute_kl_divergence(posterior, priors))).sum(-1))
        return torch.stack(bounds).mean(0)

    def roll_out(self, past, logits, lstm_state, noise, posterior=None):
        hidden_state, step_noises = self.make_initial_state(past), iter(noise.unbind(2))

        def sample_edges(logits):
            return functional.one_hot((logits + next(step_noises)).argmax(-1), self.settings.edge_types).to(
                past
            )

        if self.settings.decoder == "rnn":
            for frame in range(past.shape[2] - 1):
                _, hidden_state = self.decode(
                    past[:, :, frame], hidden_state, sample_edges(logits[:, :, frame])
                )
        states, priors = [past[:, :, -1]], [logits[:, :, -1]]
        for step in range(self.model.timing.predicted):
            if step:
                logits, lstm_state = self.infer_prior(states[-1][:, :, None], lstm_state)
                priors.append(logits[:, :, 0])
            edges = sample_edges(priors[-1] if posterior is None else posterior[:, :, step])
            state, hidden_state = self.decode(states[-1], hidden_state, edges)
            states.append(state)
        return torch.stack(states[1:], 2)[..., :2], torch.stack(priors, 2)

    def embed(self, tracks):
        """Return [scenes * edges, frames, hidden]."""
        encoder, frames = self.model.encoder, tracks.transpose(1, 2).flatten(0, 1)
        edges = apply_block(encoder.pair_block, self.gather_pairs(apply_block(encoder.state_block, frames)))
        nodes = apply_block(encoder.agent_block, self.sum_incoming(edges) / (self.agent_count - 1))
        edges = apply_block(encoder.edge_block, torch.cat([self.gather_pairs(nodes), edges], -1))
        return edges.unflatten(0, (len(tracks), -1)).transpose(1, 2).flatten(0, 1)

    def infer_prior(self, tracks, lstm_state=None):
        forward_states, lstm_state = run_reference_lstm(
            self.model.encoder.forward_lstm, self.embed(tracks), lstm_state
        )
        return apply_head(self.model.encoder.prior_head, forward_states, len(tracks)), lstm_state

    def encode(self, tracks):
        encoder, edges = self.model.encoder, self.embed(tracks)
        forward_states = run_reference_lstm(encoder.forward_lstm, edges)[0]
        backward_states = run_reference_lstm(encoder.backward_lstm, edges.flip(1))[0].flip(1)
        return (
            apply_head(encoder.prior_head, forward_states, len(tracks)),
            apply_head(encoder.posterior_head, torch.cat([forward_states, backward_states], -1), len(tracks)),
        )

    def make_initial_state(self, tracks):
        return tracks.new_zeros(len(tracks), self.agent_count, self.settings.hidden)

    def decode(self, state, hidden_state, edges):
        if self.settings.decoder == "mlp":
            return self.run_mlp_step(state, edges), hidden_state
        hidden_state = self.run_rnn_step(state, hidden_state, edges)
        return state + self.apply_output_network(hidden_state), hidden_state

    def compute_gaussian_nll(self, means, ground_truth):
        variance = self.model.log_variance.exp()
        return ((means - ground_truth) ** 2 / (2 * variance) + torch.log(2 * math.pi * variance) / 2).sum(-1)


def apply_head(network, values, scenes):
    for layer in network.layers[:-1]:
        values = functional.elu(layer(values))
    return network.layers[-1](values).unflatten(0, (scenes, -1))


def compute_kl_divergence(posterior, prior):
    return (posterior.softmax(-1) * (posterior.log_softmax(-1) - prior.log_softmax(-1))).sum(-1)


def sample_gumbel_noise(model, tracks, samples, steps=None):
    """Return the optimised model's noise for the same RNG state. `steps` defaults to a forecast's."""
    (scenes, agents), timing = tracks.shape[:2], model.timing
    steps = steps or timing.predicted + (timing.observed - 1 if model.settings.decoder == "rnn" else 0)
    shape = (scenes, agents * (agents - 1), samples, steps, model.settings.edge_types)
    return -torch.log(-torch.log(torch.rand(shape, dtype=tracks.dtype, device=tracks.device))).movedim(2, 0)
