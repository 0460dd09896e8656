"""A reference implementation of NRI's equations: the test oracle and the benchmark baseline.

It uses the optimised model's weights and none of its code. Every layer runs on concatenated pairs, every edge
type on every edge, and every sample with gradients. Tracks are [scenes, agents, frames, 4], so all scenes of
a batch have the same size.
"""

import math

import torch
from torch.nn import functional


class ReferenceNri:
    def __init__(self, model, agent_count):
        self.model, self.settings, self.agent_count = model, model.settings, agent_count
        pairs = [
            (sender, receiver)
            for receiver in range(agent_count)
            for sender in range(agent_count)
            if sender != receiver
        ]
        one_hot = torch.eye(agent_count).to(model.log_variance)
        self.from_sender = one_hot[[sender for sender, _ in pairs]]
        self.from_receiver = one_hot[[receiver for _, receiver in pairs]]
        self.sending_types = range(int(self.settings.skip_first), self.settings.edge_types)

    def loss(self, tracks, noise):
        """`noise` is standard Gumbel, [samples, scenes, edges, edge types]."""
        logits = self.encode(tracks[:, :, : self.model.timing.observed])
        variance = self.model.log_variance.exp()
        nll_by_sample = []
        for sample_noise in noise:
            edges = ((logits + sample_noise) / self.settings.temperature).softmax(-1)
            if self.settings.straight_through:
                edges = (edges == edges.amax(-1, keepdim=True)).to(edges) - edges.detach() + edges
            error = self.reconstruct(tracks, edges) - tracks[:, :, 1:]
            nll = error**2 / (2 * variance) + torch.log(2 * math.pi * variance) / 2
            nll_by_sample.append(nll.sum((1, 2, 3)))
        posterior = logits.softmax(-1)
        kl = (posterior * (posterior * self.settings.edge_types).log()).sum()
        return (torch.stack(nll_by_sample).min(0).values.sum() + kl) / (len(tracks) * self.agent_count)

    def forecast(self, past, noise):
        """Return positions [scenes, agents, samples, steps, 2]."""
        logits, steps, samples = self.encode(past), self.model.timing.predicted, []
        if self.settings.decoder == "mlp":
            past = past[:, :, -1:]
        last_observed = past.shape[2] - 1
        for sample_noise in noise:
            edges = functional.one_hot((logits + sample_noise).argmax(-1), self.settings.edge_types).to(past)
            samples.append(
                self.unroll(past, edges, last_observed + steps, last_observed)[:, :, last_observed:, :2]
            )
        return torch.stack(samples, 2)

    def gather_pairs(self, nodes):
        return torch.cat([self.from_sender @ nodes, self.from_receiver @ nodes], -1)

    def sum_incoming(self, edges):
        return self.from_receiver.T @ edges

    def encode(self, past):
        encoder = self.model.encoder
        if self.settings.encoder == "mlp":
            edges = apply_block(
                encoder.pair_block, self.gather_pairs(apply_block(encoder.track_block, past.flatten(2)))
            )
        else:
            edges = apply_block(encoder.pair_block, self.convolve(past))
        classifier = encoder.classifier
        nodes = apply_block(classifier.agent_block, self.sum_incoming(edges) / self.agent_count)
        return classifier.logits(
            apply_block(classifier.edge_block, torch.cat([self.gather_pairs(nodes), edges], -1))
        )

    def convolve(self, past):
        encoder = self.model.encoder
        while past.shape[2] < 14:
            past = torch.cat([past[:, :, :1], past], 2)
        signal = self.gather_pairs(past.transpose(1, 2)).permute(0, 2, 3, 1).flatten(0, 1)
        signal = functional.max_pool1d(apply_batch_norm(encoder.first_norm, encoder.first(signal).relu()), 2)
        signal = apply_batch_norm(encoder.second_norm, encoder.second(signal).relu())
        pooled = (encoder.attention(signal).softmax(2) * encoder.value(signal)).mean(2)
        return pooled.unflatten(0, (len(past), -1))

    def reconstruct(self, tracks, edges):
        frames, period = tracks.shape[2], self.model.teacher_forcing_period
        if self.settings.decoder == "rnn":
            return self.unroll(tracks, edges, frames - 1, max(frames - period, 0))
        # Segments are batched, as in the original, so that the benchmark baseline is fair.
        state, predicted = tracks[:, :, : frames - 1 : period].transpose(1, 2), {}
        for step in range(1, period + 1):
            state = self.run_mlp_step(state, edges[:, None])
            predicted |= {segment * period + step: value for segment, value in enumerate(state.unbind(1))}
        return torch.stack([predicted[frame] for frame in range(1, frames)], 2)

    def unroll(self, tracks, edges, steps, last_forced_frame):
        hidden_state = tracks.new_zeros(len(tracks), self.agent_count, self.settings.hidden)
        states = []
        for frame in range(steps):
            state = tracks[:, :, frame] if frame <= last_forced_frame else states[-1]
            if self.settings.decoder == "mlp":
                states.append(self.run_mlp_step(state, edges))
            else:
                hidden_state = self.run_rnn_step(state, hidden_state, edges)
                states.append(state + self.apply_output_network(hidden_state))
        return torch.stack(states, 2)

    def run_mlp_step(self, state, edges):
        return state + self.apply_output_network(
            torch.cat([state, self.aggregate_messages(state, edges, torch.relu)], -1)
        )

    def run_rnn_step(self, state, hidden_state, edges):
        message = self.aggregate_messages(hidden_state, edges, torch.tanh) / (
            (self.agent_count - 1) * len(self.sending_types)
        )
        a_reset, a_update, a_new = self.model.decoder.from_state(state).chunk(3, -1)
        u_reset, u_update, u_new = self.model.decoder.from_messages(message).chunk(3, -1)
        reset, update = torch.sigmoid(a_reset + u_reset), torch.sigmoid(a_update + u_update)
        return (1 - update) * torch.tanh(a_new + reset * u_new) + update * hidden_state

    def aggregate_messages(self, nodes, edges, activate):
        layers, pairs = self.model.decoder.messages, self.gather_pairs(nodes)
        total = sum(
            edges[..., edge_type, None]
            * activate(layers.second[edge_type](activate(layers.first[edge_type](pairs))))
            for edge_type in self.sending_types
        )
        return self.sum_incoming(total)

    def apply_output_network(self, features):
        layers = self.model.decoder.output
        return layers.change(layers.second(layers.first(features).relu()).relu())


def apply_block(layers, inputs):
    hidden = functional.elu(layers.second(functional.elu(layers.first(inputs))))
    return apply_batch_norm(layers.norm, hidden.flatten(0, 1)).view_as(hidden)


def apply_batch_norm(norm, values):
    return functional.batch_norm(
        values, norm.running_mean, norm.running_var, norm.weight, norm.bias, norm.training
    )


def sample_gumbel_noise(samples, scenes, agent_count, edge_types, dtype=torch.float32, device="cpu"):
    """Return the noise that the optimised model samples from the same RNG state."""
    uniform = torch.rand(
        scenes, agent_count * (agent_count - 1), samples, edge_types, dtype=dtype, device=device
    )
    return -torch.log(-torch.log(uniform)).permute(2, 0, 1, 3)
