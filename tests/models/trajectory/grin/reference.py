"""A reference implementation of GRIN. It takes weights by name and shares no code with the model.

A graph object provides the graph operations: DGL's for the reference outputs, or `EdgeListGraph` for the
benchmarks. DGL's interpreter imports this module, so it imports only torch.
"""

import torch
from torch.distributions import Normal, kl_divergence
from torch.nn import functional


class EdgeListGraph:
    """A complete graph for each scene, in plain torch."""

    def __init__(self, sizes, device=None):
        self.sizes = [int(size) for size in sizes]
        adjacency = torch.block_diag(*(~torch.eye(size, dtype=torch.bool) for size in self.sizes)).to(device)
        self.receivers, self.senders = adjacency.nonzero().T.contiguous()
        self.degrees = adjacency.sum(dim=1).clamp(min=1)

    def sum_incoming(self, messages):
        return messages.new_zeros(len(self.degrees), *messages.shape[1:]).index_add(
            0, self.receivers, messages
        )

    def convolve(self, features, weight):
        scale = self.degrees.to(features).rsqrt()[:, None]
        return scale * self.sum_incoming((scale * features).index_select(0, self.senders)) @ weight.T

    def softmax_incoming(self, scores):
        maxima = scores.new_zeros(len(self.degrees), *scores.shape[1:]).scatter_reduce(
            0, self.receivers[:, None, None].expand_as(scores), scores.detach(), "amax", include_self=False
        )
        exponentials = (scores - maxima[self.receivers]).exp()
        return exponentials / self.sum_incoming(exponentials)[self.receivers]

    def average_messages(self, features, compute_message):
        messages = compute_message(
            *(features.index_select(0, indices) for indices in (self.senders, self.receivers))
        )
        return self.sum_incoming(messages) / self.degrees[:, None, None]


class ReferenceGrin:
    """Values are [agents, samples, width], and `noise` is [agents, samples, latents * z]."""

    def __init__(self, weights, graph, observed, predicted):
        self.weights, self.graph, self.observed, self.predicted = weights, graph, observed, predicted
        self.latent_names = [name for name in ("z_G", "z_A") if f"encoder.means.{name}.weight" in weights]
        self.head_count = sum(name.startswith("attention.senders.") for name in weights)

    def apply_layer(self, name, inputs, suffix=""):
        weight, bias = (self.weights.get(f"{name}.{kind}{suffix}") for kind in ("weight", "bias"))
        return functional.linear(inputs, weight, bias)

    def apply_mlp(self, name, inputs):
        return self.apply_layer(
            f"decoder.{name}_second", self.apply_layer(f"decoder.{name}_first", inputs).relu()
        )

    def encode(self, states):
        weight, bias = (self.weights[f"encoder.convolution.{kind}"] for kind in ("weight", "bias"))
        hidden_state = states.new_zeros(len(states), len(weight))
        for state in states.unbind(1):
            from_state = self.apply_layer("encoder.rnn", state, "_ih_l0")
            hidden_state = torch.tanh(from_state + self.apply_layer("encoder.rnn", hidden_state, "_hh_l0"))
        context = self.graph.convolve(hidden_state, weight) + bias
        return hidden_state, {
            name: Normal(
                self.apply_layer(f"encoder.means.{name}", context),
                functional.softplus(self.apply_layer(f"encoder.deviations.{name}", context)),
            )
            for name in self.latent_names
        }

    def sample_latents(self, distributions, noise):
        parts = zip(distributions.items(), noise.chunk(len(distributions), dim=-1), strict=True)
        return {
            name: distribution.loc[:, None] + distribution.scale[:, None] * latent_noise
            for (name, distribution), latent_noise in parts
        }

    def compute_attention(self, latents, hidden_state):
        keys = latents["z_G"] if "z_G" in latents else hidden_state[:, None]
        scores = [
            torch.linalg.vecdot(
                self.apply_layer(f"attention.senders.{head}", keys[self.graph.senders]),
                self.apply_layer(f"attention.receivers.{head}", keys[self.graph.receivers]),
            )
            for head in range(self.head_count)
        ]
        return self.graph.softmax_incoming(functional.leaky_relu(torch.stack(scores, dim=-1)))

    def predict_next_state(self, state, attention, latents):
        def compute_message(sender, receiver):
            messages = self.apply_mlp("message", torch.cat([sender, receiver], dim=-1))
            return (attention[..., None] * messages[:, :, None]).flatten(2)

        received = self.graph.average_messages(self.apply_layer("decoder.embedding", state), compute_message)
        update = self.apply_mlp("update", received)
        if "z_A" in latents:
            update = torch.cat([update, latents["z_A"]], dim=-1)
        return state + self.apply_mlp("output", update)

    def roll_out(self, ground_truth, steps, teacher_forcing_period, latents, hidden_state):
        """Return [agents, samples, steps, 4], restarting from `ground_truth` once per period."""
        samples = next(iter(latents.values())).shape[1]
        attention, states = self.compute_attention(latents, hidden_state), []
        for frame in range(steps):
            state = (
                ground_truth[:, frame, None].expand(-1, samples, -1)
                if frame % teacher_forcing_period == 0
                else states[-1]
            )
            states.append(self.predict_next_state(state, attention, latents))
        return torch.stack(states, dim=2)

    def infer_posterior(self, states, noise):
        hidden_state, prior = self.encode(states[:, : self.observed])
        posterior = self.encode(states)[1]
        kl = sum(kl_divergence(posterior[name], prior[name]).sum(dim=-1) for name in prior)
        return hidden_state, self.sample_latents(posterior, noise), kl

    def compute_gaussian_nll(self, predicted, ground_truth):
        return (
            -Normal(predicted, self.weights["log_sigma"].exp())
            .log_prob(ground_truth[:, None])
            .sum(dim=(2, 3))
        )

    def loss(self, states, noise, teacher_forcing_period):
        hidden_state, latents, kl = self.infer_posterior(states, noise)
        predicted = self.roll_out(states, states.shape[1] - 1, teacher_forcing_period, latents, hidden_state)
        nll = self.compute_gaussian_nll(predicted, states[:, 1:])
        scenes = zip(nll.split(self.graph.sizes), kl.split(self.graph.sizes), strict=True)
        return torch.stack(
            [scene_nll.sum(dim=0).min() / len(scene_nll) + scene_kl.mean() for scene_nll, scene_kl in scenes]
        ).mean()

    def decode_positions(self, past, latents, hidden_state):
        return self.roll_out(past[:, -1:], self.predicted, self.predicted, latents, hidden_state)[..., :2]

    def forecast(self, past, noise):
        hidden_state, prior = self.encode(past)
        return self.decode_positions(past, self.sample_latents(prior, noise), hidden_state)

    def nll(self, states, noise):
        hidden_state, latents, kl = self.infer_posterior(states, noise)
        past, future = states.tensor_split([self.observed], dim=1)
        return (
            self.compute_gaussian_nll(
                self.decode_positions(past, latents, hidden_state), future[..., :2]
            ).mean(dim=1)
            + kl
        )


def compute_outputs(case, graph):
    """Return the outputs for a reference case, and the gradients of the loss divided by its value."""
    weights = {name: weight.clone().requires_grad_() for name, weight in case["weights"].items()}
    states, timing = case["states"], case["timing"]
    model = ReferenceGrin(weights, graph, timing["observed"], timing["predicted"])
    teacher_forcing_period = case["settings"].get("teacher_forcing", timing["teacher_forcing"])
    loss = model.loss(states, case["train_noise"], teacher_forcing_period)
    (loss / loss.detach()).backward()
    with torch.no_grad():
        outputs = {
            "loss": loss.detach(),
            "forecast": model.forecast(states[:, : timing["observed"]], case["test_noise"]),
            "nll": model.nll(states, case["test_noise"]),
        }
    return outputs, {name: weight.grad for name, weight in weights.items()}
