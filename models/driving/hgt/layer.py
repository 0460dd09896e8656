"""One HGT layer."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..graph.settings import NODE_TYPES, Relation
from ..inputs import EDGE_FEATURE_COUNT, EdgeBlock
from .kernels import compute_attention


def _make_uniform_parameter(bound: float, *shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


class HgtLayer(nn.Module):
    def __init__(self, hidden: int, head_count: int, relations: Sequence[Relation], dropout: float) -> None:
        super().__init__()
        self.head_count, self.dropout = head_count, dropout
        self.source_types = [relation.source for relation in relations]
        head_size, type_count = hidden // head_count, len(NODE_TYPES)
        self.query, self.out = (
            nn.ModuleList(nn.Linear(hidden, hidden) for _ in NODE_TYPES) for _ in range(2)
        )
        self.norm = nn.ModuleList(nn.LayerNorm(hidden) for _ in NODE_TYPES)
        self.skip = nn.Parameter(torch.ones(type_count))
        # The bias is the last row of `source` and the first row of `edge`. An axis of size 2 selects the key
        # or the message.
        self.source = _make_uniform_parameter(hidden**-0.5, type_count, 2, hidden + 1, head_count, head_size)
        self.relation = _make_uniform_parameter(
            math.sqrt(3 / head_size), len(relations), 2, head_count, head_size, head_size
        )
        self.edge = _make_uniform_parameter(
            EDGE_FEATURE_COUNT**-0.5, len(relations), 1 + EDGE_FEATURE_COUNT, head_count, head_size
        )
        self.priority = nn.Parameter(torch.ones(len(relations), head_count))

    def forward(self, nodes: Tensor, block: EdgeBlock) -> Tensor:
        target_nodes = (nodes if block.nodes is None else nodes.index_select(0, block.nodes)).split(
            block.type_sizes
        )
        queries = torch.cat([query(rows) for query, rows in zip(self.query, target_nodes, strict=True)])
        edges = torch.cat([block.sources.gather_rows(nodes), block.features], dim=1).split(
            block.relation_sizes
        )
        keys, messages = (
            torch.cat(
                [rows @ weight for rows, weight in zip(edges, weights, strict=True) if len(rows)]
                or [queries[:0]]
            )
            for weights in self._compute_edge_weights()
        )
        aggregated = functional.gelu(
            compute_attention(queries, keys, messages, block.targets, self.head_count)
        )
        by_type = zip(
            target_nodes,
            aggregated.split(block.type_sizes),
            self.out,
            self.norm,
            self.skip.sigmoid(),
            strict=True,
        )
        return torch.cat(
            [
                norm(
                    torch.lerp(
                        residual, functional.dropout(output_layer(update), self.dropout, self.training), gate
                    )
                )
                for residual, update, output_layer, norm, gate in by_type
            ]
        )

    def _compute_edge_weights(self) -> tuple[Tensor, Tensor]:
        """Return each relation's key and message matrices, which take [source, 1, edge features].

        The type, relation and edge projections are all linear, so they are fused into one product per edge. A
        node has about one edge per relation, so projecting the nodes would be no cheaper.
        """
        by_type = self.source.unbind()
        sources = torch.stack([by_type[node_type] for node_type in self.source_types])
        source_weights = torch.einsum("rkihc,rkhcd->krihd", sources, self.relation)
        hidden, head_size = sources.shape[2] - 1, sources.shape[-1]
        keys, messages = functional.pad(source_weights, (0, 0, 0, 0, 0, EDGE_FEATURE_COUNT)) + functional.pad(
            self.edge, (0, 0, 0, 0, hidden, 0)
        )
        keys = keys * (self.priority / math.sqrt(head_size))[:, None, :, None]
        return keys.flatten(2), messages.flatten(2)
