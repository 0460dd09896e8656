"""Multi-head attention of each agent over the other agents of its scene."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...common.precision import full_precision_linear
from ..graph import Graph


class Attention(nn.Module):
    def __init__(self, inputs: int, hidden: int, heads: int) -> None:
        super().__init__()
        self.senders = nn.ModuleList(nn.Linear(inputs, hidden, bias=False) for _ in range(heads))
        self.receivers = nn.ModuleList(nn.Linear(inputs, hidden, bias=False) for _ in range(heads))

    def forward(self, keys: Tensor, graph: Graph) -> Tensor:
        """Map [agents, inputs] to [edges, heads]. The weights of each receiver and head sum to 1."""
        # <W_s a, W_d b> = <a, W_s' W_d b>, so an edge costs a product as wide as the keys.
        bilinear_forms = [
            full_precision_linear(sender.get_parameter("weight").T, receiver.get_parameter("weight").T)
            for sender, receiver in zip(self.senders, self.receivers, strict=True)
        ]
        queries = graph.gather_receivers(full_precision_linear(keys, torch.cat(bilinear_forms)))
        products = (
            queries.unflatten(-1, (len(bilinear_forms), keys.shape[-1])) * graph.gather_senders(keys)[:, None]
        )
        return _apply_edge_softmax(functional.leaky_relu(products.sum(dim=-1)), graph)


def _apply_edge_softmax(scores: Tensor, graph: Graph) -> Tensor:
    max_scores = scores.new_zeros(graph.agent_count, scores.shape[1]).scatter_reduce_(
        0, graph.receivers[:, None].expand_as(scores), scores.detach(), "amax", include_self=False
    )
    # The clamp is far below rounding error and avoids denormals, which are many times slower on a CPU.
    weights = (scores - graph.gather_receivers(max_scores)).clamp(min=-40).exp()
    return weights / graph.gather_receivers(graph.sum_incoming(weights))
