"""Encoders of an agent's history, its neighbours' histories and its future."""

import torch
from torch import Tensor, nn

from ...common.lstm import FusedLstm, LstmState
from ...common.precision import full_precision_linear, upcast_bfloat16
from ..data.scenes import Scenes


class InitialStateLayer(nn.Module):
    """Computes an LSTM's initial hidden state (`memory`) and cell state (`cell`) as affine maps."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.memory = nn.Linear(inputs, hidden)
        self.cell = nn.Linear(inputs, hidden)

    def forward(self, values: Tensor) -> LstmState:
        layers = self.memory, self.cell
        return LstmState(
            *(full_precision_linear(values, *layer.parameters()).T.contiguous() for layer in layers)
        )


class EdgeAttention(nn.Module):
    """Additive attention over edge types, with the agent's history as the query."""

    def __init__(self, edge_hidden: int, history_hidden: int) -> None:
        super().__init__()
        attention_size = (edge_hidden + history_hidden) // 2
        self.from_edge = nn.Linear(edge_hidden, attention_size, bias=False)
        self.from_history = nn.Linear(history_hidden, attention_size, bias=False)
        self.score = nn.Linear(attention_size, 1, bias=False)

    def forward(self, edges: Tensor, history: Tensor) -> Tensor:
        """Map `edges` [types, agents, width] to [agents, width]."""
        if len(edges) == 1:
            return edges[0]
        scores = self.score((self.from_edge(edges) + self.from_history(history)).tanh())
        return (upcast_bfloat16(scores).softmax(dim=0) * edges).sum(dim=0)


class EdgeEncoder(nn.Module):
    """An LSTM for each edge type. The types divide the radius into rings of equal width."""

    def __init__(
        self, state_width: int, hidden: int, type_count: int, ramp_frames: int, uses_mean: bool
    ) -> None:
        super().__init__()
        self.lstms = nn.ModuleList(nn.LSTMCell(2 * state_width, hidden) for _ in range(type_count))
        self.ramp_frames = ramp_frames
        self.uses_mean = uses_mean

    def forward(self, states: Tensor, past: Scenes, radius: Tensor) -> Tensor:
        """Return [types, agents, hidden], from standardised `states` and the positions of `past`."""
        graph = past.graph
        offsets = (
            coordinate.index_select(0, graph.senders).sub_(coordinate.index_select(0, graph.receivers))
            for coordinate in past.positions.permute(2, 0, 1).contiguous()
        )
        rings = torch.hypot(*offsets).mul_(len(self.lstms) / radius).floor_()  # [edges, frames]
        # With frames on the last axis, the masking vectorises over the long axis.
        agent_states = states.mT.contiguous()
        sender_states = graph.gather_senders(agent_states.flatten(1)).unflatten(1, agent_states.shape[1:])
        encodings = []
        for ring, lstm in enumerate(self.lstms):
            assert isinstance(lstm, nn.LSTMCell)
            adjacency = (rings == ring).to(states.dtype)
            neighbours = graph.sum_incoming((sender_states * adjacency[:, None]).flatten(1)).view_as(
                agent_states
            )
            if self.uses_mean:
                neighbours /= graph.sum_incoming(adjacency).clamp_(min=1)[:, None]
            # An edge's weight increases with the number of consecutive frames in which it exists.
            weights = (
                adjacency[:, -self.ramp_frames :].flip(1).cumprod(dim=1).sum(dim=1, keepdim=True)
                / self.ramp_frames
            )
            inputs = torch.cat([neighbours, agent_states], dim=1).permute(2, 0, 1)
            hidden_state = FusedLstm.from_cell(lstm).run_sequences(inputs)[1].hidden_state.T
            encodings.append(hidden_state * graph.sum_incoming(weights).clamp_(max=1))
        return torch.stack(encodings)


class PastEncoder(nn.Module):
    def __init__(
        self, state_width: int, hidden: int, edges: EdgeEncoder, edge_hidden: int, dropout: float
    ) -> None:
        super().__init__()
        self.history = nn.LSTMCell(state_width, hidden)
        self.edges = edges
        self.attention = EdgeAttention(edge_hidden, hidden)
        self.dropout = nn.Dropout(dropout)

    def forward(self, states: Tensor, past: Scenes, radius: Tensor) -> Tensor:
        """Return each agent's context: the attended edge encoding, concatenated with the history encoding."""
        final_state = FusedLstm.from_cell(self.history).run_sequences(states.transpose(0, 1))[1]
        history = self.dropout(final_state.hidden_state.T.contiguous())
        edges = self.dropout(self.edges(states, past, radius))
        return torch.cat([self.dropout(self.attention(edges, history)), history], dim=1)


class FutureEncoder(nn.Module):
    def __init__(self, state_width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.start = InitialStateLayer(state_width, hidden)
        self.forward_lstm = nn.LSTMCell(2, hidden)
        self.backward_lstm = nn.LSTMCell(2, hidden)
        self.dropout = nn.Dropout(dropout)

    def forward(self, current_state: Tensor, steps: Tensor) -> Tensor:
        """Return [agents, 4 * hidden], from `current_state` and future `steps` [agents, predicted, 2]."""
        steps = steps.transpose(0, 1)
        forward_state = FusedLstm.from_cell(self.forward_lstm).run_sequences(
            steps, self.start(current_state)
        )[1]
        backward_state = FusedLstm.from_cell(self.backward_lstm).run_sequences(steps, reverse=True)[1]
        return self.dropout(
            torch.cat(
                [
                    forward_state.hidden_state.T,
                    backward_state.hidden_state.T,
                    forward_state.cell_state.T,
                    backward_state.cell_state.T,
                ],
                dim=1,
            )
        )
