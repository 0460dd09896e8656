"""Maps tracks to Gaussian distributions over each agent's latents."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...common.precision import full_precision_linear
from ..data.scenes import STATE_WIDTH
from ..graph import Graph
from ..layers import make_encoder_linear


@dataclass(frozen=True)
class LatentDistribution:
    """A diagonal Gaussian over the concatenated latents of each agent."""

    mean: Tensor  # both [agents, latents * z]
    std: Tensor

    def sample_noise(self, samples: int) -> Tensor:
        """Return standard normal noise, [samples, agents, latents * z]."""
        agents, width = self.mean.shape
        noise = torch.randn(agents, samples, width, dtype=self.mean.dtype, device=self.mean.device)
        return noise.transpose(0, 1)

    def reparameterise(self, noise: Tensor) -> Tensor:
        return self.mean + self.std * noise

    def sample(self, samples: int) -> Tensor:
        return self.reparameterise(self.sample_noise(samples))

    def compute_kl_divergence(self, prior: LatentDistribution) -> Tensor:
        """Return each agent's KL divergence from `prior`."""
        ratio, shift = self.std / prior.std, (self.mean - prior.mean) / prior.std
        return ((ratio.square() + shift.square() - 1) / 2 - ratio.log()).sum(dim=-1)


class Encoder(nn.Module):
    """Shared by the prior and the posterior. Its inputs are states, so it runs in full precision."""

    def __init__(self, hidden: int, z_dim: int, latents: Sequence[str]) -> None:
        super().__init__()
        self.rnn = nn.RNN(STATE_WIDTH, hidden)  # only stores the weights that `encode_states` uses
        self.convolution = nn.Linear(hidden, hidden)
        nn.init.xavier_uniform_(self.convolution.weight)
        nn.init.zeros_(self.convolution.bias)
        self.means = nn.ModuleDict({name: make_encoder_linear(hidden, z_dim) for name in latents})
        self.deviations = nn.ModuleDict({name: make_encoder_linear(hidden, z_dim) for name in latents})

    def encode_states(self, states: Tensor, hidden_state: Tensor | None = None) -> Tensor:
        """Return the RNN's final state [agents, hidden], starting from `hidden_state` or from zero."""
        input_weight, hidden_weight, input_bias, hidden_bias = self.rnn.parameters()
        # tanh(x) = 2 sigmoid(2x) - 1, and the sigmoid is three times cheaper, so the loop keeps the sigmoid.
        bias = input_bias + hidden_bias - hidden_weight.sum(dim=1)
        weight = 2 * torch.column_stack([2 * hidden_weight, input_weight, bias])
        frames = functional.pad(states, (0, 1), value=1).permute(1, 2, 0).contiguous()
        sigmoid = (
            states.new_full((len(weight), len(states)), 0.5)
            if hidden_state is None
            else (hidden_state.T + 1) / 2
        )
        with torch.autocast(states.device.type, enabled=False):
            for frame in frames:
                sigmoid = (weight @ torch.cat([sigmoid, frame])).sigmoid_()
        return (2 * sigmoid - 1).T.contiguous()

    def infer_distribution(self, hidden_state: Tensor, graph: Graph) -> LatentDistribution:
        scene_sums = graph.sum_scenes.transposed(graph.sum_scenes(hidden_state))
        neighbour_mean = (scene_sums - hidden_state) / graph.sender_count[:, None]
        context = full_precision_linear(neighbour_mean, *self.convolution.parameters())
        mean, std = (
            torch.cat([full_precision_linear(context, *head.parameters()) for head in heads.values()], dim=-1)
            for heads in (self.means, self.deviations)
        )
        return LatentDistribution(mean, functional.softplus(std))
