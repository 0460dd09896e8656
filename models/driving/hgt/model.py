"""The HGT model: an encoder per node type, HGT layers, and a decoder on the focal agent."""

from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from orchestrator import ConfigError

from ..data.scene import Horizon
from ..forecaster import Forecast, Forecaster, ModelSettings
from ..graph.scene_graph import LANE_FEATURE_COUNT, count_agent_features, get_step_scale_metres
from ..graph.settings import GraphSettings
from ..inputs import EdgeBlock, Inputs
from .decoder import Decoder
from .layer import HgtLayer


class HgtSettings(ModelSettings):
    hidden: PositiveInt = 32
    heads: PositiveInt = 4
    layers: PositiveInt = 2
    modes: PositiveInt = 6
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0

    def check_constraints(self) -> None:
        if self.hidden % self.heads:
            raise ConfigError("heads", f"must divide hidden ({self.hidden}), got {self.heads}.")

    def build(self, horizon: Horizon, graph: GraphSettings) -> Hgt:
        return Hgt(self, horizon, graph)


def _make_encoder(in_features: int, hidden: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(in_features, hidden), nn.GELU(), nn.Linear(hidden, hidden), nn.LayerNorm(hidden)
    )


class Hgt(Forecaster):
    def __init__(self, settings: HgtSettings, horizon: Horizon, graph: GraphSettings) -> None:
        super().__init__()
        self.settings = settings
        self.lane_encoder = _make_encoder(LANE_FEATURE_COUNT, settings.hidden)
        self.agent_encoder = _make_encoder(count_agent_features(horizon), settings.hidden)
        self.layers = nn.ModuleList(
            HgtLayer(settings.hidden, settings.heads, graph.relations, settings.dropout)
            for _ in range(settings.layers)
        )
        self.decoder = Decoder(
            settings.modes, settings.hidden, horizon.predicted, get_step_scale_metres(horizon)
        )

    def forward(self, inputs: Inputs) -> Forecast:
        return Forecast(*self.decoder(self._embed_nodes(inputs, inputs.focal_block)))

    def forward_with_pairs(self, inputs: Inputs) -> tuple[Forecast, Tensor]:
        """Return the forecast, and the embeddings of each pair's lane segments, [2, pairs, hidden]."""
        block, endpoints = inputs.focal_and_pair_block
        nodes = self._embed_nodes(inputs, block)
        forecast = Forecast(*self.decoder(nodes[block.type_sizes[0] :]))
        return forecast, endpoints.gather_rows(nodes).unflatten(0, (2, len(endpoints.ids) // 2))

    def _embed_nodes(self, inputs: Inputs, last_block: EdgeBlock) -> Tensor:
        nodes = torch.cat([self.lane_encoder(inputs.lanes), self.agent_encoder(inputs.agents)])
        for layer_number, layer in enumerate(self.layers, start=1):
            nodes = layer(nodes, last_block if layer_number == len(self.layers) else inputs.full_block)
        return nodes
