"""Decoders that predict the next states from the current states and a graph of typed edges.

Tracks are [agents, frames, 4]. Edges are [edges, edge types]: soft weights in training, one-hot in a
forecast.
"""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn

from ...common.precision import cast_to_autocast_dtype, full_precision_linear, upcast_bfloat16
from ..data.scenes import STATE_WIDTH
from ..graph import Graph
from ..layers import to_column_major
from .messages import MessageNetworks, MessageRouting, build_hard_routing, build_soft_routing
from .mlp_cell import MlpCell


class OutputNetwork(nn.Module):
    """A three-layer MLP that outputs the change of state."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, hidden)
        self.second = nn.Linear(hidden, hidden)
        self.change = nn.Linear(hidden, STATE_WIDTH)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.second(self.first(features).relu_()).relu_()
        return full_precision_linear(hidden, self.change.weight, self.change.bias)


class MlpDecoder(nn.Module):
    def __init__(self, hidden: int, edge_types: int, skip_first: bool) -> None:
        super().__init__()
        self.messages = MessageNetworks(STATE_WIDTH, hidden, edge_types, skip_first)
        self.output = OutputNetwork(STATE_WIDTH + hidden, hidden)

    def reconstruct_states(
        self, tracks: Tensor, graph: Graph, edges: Tensor, teacher_forcing_period: int
    ) -> Tensor:
        """Predict frames 1 onward, restarting from the ground truth every `teacher_forcing_period`."""
        steps = tracks.shape[1] - 1
        initial_states = tracks[:, :steps:teacher_forcing_period].transpose(0, 1)
        segment_count = len(initial_states)
        # Segments are independent, so they are batched as additional scenes.
        weights = edges[:, None, self.messages.sending_types].repeat(
            segment_count, min(teacher_forcing_period, steps), 1
        )
        predicted = self.build_cell().roll_out(
            initial_states.flatten(0, 1), graph.repeat_scenes(segment_count), weights
        )
        return predicted.unflatten(0, (segment_count, -1)).transpose(0, 1).flatten(1, 2)[:, :steps]

    def forecast(self, past: Tensor, graph: Graph, edges: Tensor, steps: int) -> Tensor:
        routing = build_hard_routing(graph, edges[:, self.messages.sending_types])
        return torch.stack(
            roll_out_autoregressively(self.build_cell(), past[:, -1], [routing] * steps), dim=1
        )

    def build_cell(self) -> MlpCell:
        pair_weight, pair_bias, message_weight, message_bias = self.messages.stack_weights()
        first, second, change = self.output.first, self.output.second, self.output.change
        state_weight, received_weight = first.weight.tensor_split([STATE_WIDTH], dim=1)
        return MlpCell(
            pair_weight=to_column_major(pair_weight),
            pair_bias=pair_bias,
            message_weight=cast_to_autocast_dtype(message_weight),
            message_bias=cast_to_autocast_dtype(message_bias),
            state_weight=to_column_major(state_weight),
            received_weight=cast_to_autocast_dtype(received_weight),
            first_bias=first.bias,
            second_weight=cast_to_autocast_dtype(second.weight),
            second_bias=cast_to_autocast_dtype(second.bias),
            change_weight=change.weight,
            change_bias=change.bias,
        )


class RnnDecoder(nn.Module):
    def __init__(self, hidden: int, edge_types: int, skip_first: bool) -> None:
        super().__init__()
        self.hidden = hidden
        self.messages = MessageNetworks(hidden, hidden, edge_types, skip_first)
        # Each layer outputs the reset gate, the update gate and the candidate, in that order.
        self.from_state = nn.Linear(STATE_WIDTH, 3 * hidden)
        self.from_messages = nn.Linear(hidden, 3 * hidden, bias=False)
        self.output = OutputNetwork(hidden, hidden)

    def reconstruct_states(
        self, tracks: Tensor, graph: Graph, edges: Tensor, teacher_forcing_period: int
    ) -> Tensor:
        """Predict frames 1 onward, with teacher forcing through `frames - teacher_forcing_period`."""
        steps = tracks.shape[1] - 1
        forced_step_count = min(max(tracks.shape[1] - teacher_forcing_period, 0) + 1, steps)
        routing = build_soft_routing(graph, edges[:, self.messages.sending_types])
        return RnnCell(self, tracks).roll_out(tracks[:, :forced_step_count], [routing] * steps)

    def forecast(self, past: Tensor, graph: Graph, edges: Tensor, steps: int) -> Tensor:
        cell, routing = RnnCell(self, past), build_hard_routing(graph, edges[:, self.messages.sending_types])
        for state in past[:, :-1].unbind(dim=1):
            cell.update_hidden_state(state, routing)
        return torch.stack(roll_out_autoregressively(cell, past[:, -1], [routing] * steps), dim=1)


class RnnCell:
    """The recurrent decoder's step and hidden state, with weights arranged for one rollout of `tracks`."""

    def __init__(self, decoder: RnnDecoder, tracks: Tensor) -> None:
        # NRI uses one routing for the whole rollout.
        self.get_aggregator = lru_cache(maxsize=1)(decoder.messages.build_tanh_aggregator())
        self.output = decoder.output
        self.hidden_state = tracks.new_zeros(len(tracks), decoder.hidden)
        # Three separate products, since elementwise operations on slices of a single one are slower.
        state_weights = map(to_column_major, decoder.from_state.weight.chunk(3))
        self.state_layers = list(zip(state_weights, decoder.from_state.bias.chunk(3), strict=True))
        self.message_weights = cast_to_autocast_dtype(decoder.from_messages.weight.T).chunk(3, dim=1)

    def predict_next_state(self, state: Tensor, routing: MessageRouting) -> Tensor:
        return state + self.output(self.update_hidden_state(state, routing))

    def update_hidden_state(self, state: Tensor, routing: MessageRouting) -> Tensor:
        """Update the hidden state with `state`, and return it."""
        return self._apply_gru(self._project_inputs(state), routing)

    def roll_out(self, ground_truth: Tensor, routings: Sequence[MessageRouting]) -> Tensor:
        """Return [agents, len(routings), 4]: teacher-forced on `ground_truth`, then autoregressive."""
        # Teacher-forced steps depend on no output, so their input and output layers are batched.
        frames = ground_truth.transpose(0, 1).contiguous()
        inputs = zip(*self._project_inputs(frames), strict=True)
        hidden_states = [
            self._apply_gru(*frame) for frame in zip(inputs, routings[: len(frames)], strict=True)
        ]
        forced_states = frames + self.output(torch.cat(hidden_states)).view_as(frames)
        free_running_states = roll_out_autoregressively(self, forced_states[-1], routings[len(frames) :])
        return torch.cat([forced_states, *(state[None] for state in free_running_states)]).transpose(0, 1)

    def _project_inputs(self, states: Tensor) -> list[Tensor]:
        return [full_precision_linear(states, weight, bias) for weight, bias in self.state_layers]

    def _apply_gru(self, inputs: Sequence[Tensor], routing: MessageRouting) -> Tensor:
        message = self.get_aggregator(routing)(self.hidden_state)
        reset_gate = torch.addmm(inputs[0], message, self.message_weights[0]).sigmoid_()
        update_gate = torch.addmm(inputs[1], message, self.message_weights[1]).sigmoid_()
        candidate = torch.addcmul(inputs[2], reset_gate, message @ self.message_weights[2]).tanh_()
        self.hidden_state = torch.lerp(candidate, self.hidden_state, upcast_bfloat16(update_gate))
        return self.hidden_state


def roll_out_autoregressively(
    cell: MlpCell | RnnCell, state: Tensor, routings: Sequence[MessageRouting]
) -> list[Tensor]:
    """Return the states that follow `state`, one per entry of `routings`."""
    states = []
    for routing in routings:
        state = cell.predict_next_state(state, routing)
        states.append(state)
    return states
