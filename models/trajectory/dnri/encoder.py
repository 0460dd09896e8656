"""Maps tracks [agents, frames, 4] to edge type logits per frame, [edges, frames, types]."""

import itertools
from typing import cast

import torch
from torch import Tensor, nn

from ...common.lstm import LstmState, run_chunked_lstms
from ...common.precision import upcast_bfloat16
from ..data.scenes import STATE_WIDTH
from ..graph import Graph
from ..layers import make_encoder_linear
from ..nri.batch_norm import NormalisedChunks
from ..nri.chunking import get_max_chunk_pairs, split_agent_rows
from ..nri.elu import elu_
from ..nri.layers import MlpBlock


class Head(nn.Module):
    """Maps the LSTMs' hidden states [width, frames, edges] to logits [types, frames, edges]."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(itertools.starmap(make_encoder_linear, itertools.pairwise(widths)))

    def forward(self, hidden_states: Tensor) -> Tensor:
        columns = hidden_states.flatten(1)
        *hidden_layers, (weight, bias) = (
            cast(tuple[Tensor, Tensor], (layer.weight, layer.bias)) for layer in self.layers
        )
        for hidden_weight, hidden_bias in hidden_layers:
            columns = elu_(torch.addmm(hidden_bias[:, None], hidden_weight, columns))
        with torch.autocast(columns.device.type, enabled=False):
            logits = torch.addmm(bias[:, None], weight, upcast_bfloat16(columns))
        return logits.unflatten(1, hidden_states.shape[1:])


class Encoder(nn.Module):
    def __init__(self, hidden: int, lstm_hidden: int, head_widths: list[int]) -> None:
        super().__init__()
        self.hidden = hidden
        self.state_block = MlpBlock(STATE_WIDTH, hidden)
        self.pair_block = MlpBlock(2 * hidden, hidden)
        self.agent_block = MlpBlock(hidden, hidden)
        self.edge_block = MlpBlock(3 * hidden, hidden)
        self.forward_lstm = nn.LSTMCell(hidden, lstm_hidden)
        self.backward_lstm = nn.LSTMCell(hidden, lstm_hidden)
        self.prior_head = Head([lstm_hidden, *head_widths])
        self.posterior_head = Head([2 * lstm_hidden, *head_widths])

    def forward(self, tracks: Tensor, graph: Graph) -> tuple[Tensor, Tensor]:
        """Return the prior, which is causal, and the posterior, which depends on all frames."""
        edges, frame_counts = self._embed_edges(tracks, graph)
        lstms = [self.forward_lstm, self.backward_lstm]
        hidden_states, _ = run_chunked_lstms(lstms, edges.chunks, frame_counts, edges.fold_into_layer)
        priors = [self.prior_head(chunk[: self.forward_lstm.hidden_size]) for chunk in hidden_states]
        return _concatenate_logits(priors), _concatenate_logits(
            [self.posterior_head(chunk) for chunk in hidden_states]
        )

    def infer_prior(
        self, tracks: Tensor, graph: Graph, initial_state: LstmState | None = None
    ) -> tuple[Tensor, LstmState]:
        """Return only the prior, and the LSTM state from which to continue on later frames."""
        edges, frame_counts = self._embed_edges(tracks, graph)
        hidden_states, state = run_chunked_lstms(
            [self.forward_lstm], edges.chunks, frame_counts, edges.fold_into_layer, initial_state
        )
        return _concatenate_logits([self.prior_head(chunk) for chunk in hidden_states]), state

    def _embed_edges(self, tracks: Tensor, graph: Graph) -> tuple[NormalisedChunks, list[int]]:
        """Return edge embeddings and each chunk's frame count. Frames are batched as additional scenes."""
        frames = tracks.shape[1]
        chunk_size = max(get_max_chunk_pairs(graph, self.hidden) // max(graph.edge_count, 1), 1)
        frame_counts = [min(chunk_size, frames - start) for start in range(0, frames, chunk_size)]
        graphs = [graph.repeat_scenes(count) for count in frame_counts]
        agents = self.state_block.embed_states(split_agent_rows(tracks.transpose(0, 1).flatten(0, 1), graphs))
        edges = self.pair_block.embed_pairs(agents, graphs)
        agents = self.agent_block.embed_incoming(edges, graphs, lambda chunk: chunk.sender_count)
        return self.edge_block.embed_pairs_and_edges(agents, edges, graphs), frame_counts


def _concatenate_logits(logits: list[Tensor]) -> Tensor:
    return torch.cat(logits, dim=1).permute(2, 1, 0)
