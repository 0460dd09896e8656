"""FQA as a forecaster: constant velocity, corrected by an LSTM whose state attends to the other agents."""

from collections.abc import Callable
from typing import Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from ..data.scenes import STATE_WIDTH, Scenes, Timing
from ..forecaster import Forecaster, ModelSettings, Progress, Update
from ..graph import Graph
from ..layers import MotionScales
from .attention import Attention


class FqaSettings(ModelSettings):
    inputs: Literal["state", "position"] = "state"
    hidden: PositiveInt = 32
    queries: PositiveInt = 8
    key_size: PositiveInt = 4
    response_size: PositiveInt = 6
    message_size: PositiveInt = 32
    update_hidden: PositiveInt = 48
    output_hidden: PositiveInt = 16
    cutoff: PositiveFloat | None = None
    detach_features: bool = True
    inertia: bool = True
    curriculum_share: float | None = Field(None, ge=0, le=1)
    loss_on_past: bool = True
    standardise: bool = True

    def build(self, timing: Timing) -> Fqa:
        return Fqa(self, timing)


class Fqa(Forecaster):
    draws_samples = False

    def __init__(self, settings: FqaSettings, timing: Timing) -> None:
        super().__init__()
        self.settings = settings
        self.timing = timing
        self.input_width = STATE_WIDTH if settings.inputs == "state" else 2
        hidden = settings.hidden
        self.units = MotionScales()
        self.cell = nn.LSTMCell(self.input_width, hidden)
        self.attention = Attention(
            self.input_width,
            hidden,
            settings.queries,
            settings.key_size,
            settings.response_size,
            settings.message_size,
        )
        self.update = _make_mlp(self.input_width + 2 * hidden, settings.update_hidden, hidden)
        self.output = _make_mlp(hidden, settings.output_hidden, 2)
        self.update_schedules(Progress(epochs_done=0, epochs=1, steps_done=0))

    def updates(self) -> list[Update]:
        return [Update("loss", self.loss, list(self.parameters()))]

    def calibrate(self, train: Scenes, unit: float) -> None:
        if self.settings.standardise:
            self.units.fit(train.positions)

    def update_schedules(self, progress: Progress) -> None:
        """Apply the curriculum, which reduces the number of teacher-forced future frames to zero."""
        fraction, max_withheld = self.settings.curriculum_share, self.timing.predicted - 1
        if fraction is None:
            withheld_count = int(progress.epochs_done)
        else:
            withheld_count = (
                int(max_withheld * progress.epochs_done / (fraction * progress.epochs))
                if fraction
                else max_withheld
            )
        self.forced_frame_count = self.timing.observed + max(max_withheld - withheld_count, 0)

    def loss(self, batch: Scenes) -> Tensor:
        """Return the mean squared error of each next position, in units of the typical displacement."""
        first_frame = 1 if self.settings.loss_on_past else self.timing.observed
        predicted = self._predict_positions(batch.positions[:, : self.forced_frame_count], batch.graph)
        return (
            ((predicted[:, first_frame - 1 :] - batch.positions[:, first_frame:]) / self.units.step)
            .square()
            .mean()
        )

    def forecast(self, past: Scenes, samples: int) -> Tensor:
        future = self._predict_positions(past.positions, past.graph)[:, -self.timing.predicted :]
        return future[:, None].expand(-1, samples, -1, -1)

    def _predict_positions(self, known_positions: Tensor, graph: Graph) -> Tensor:
        """Predict every position after the first, autoregressively beyond `known_positions`.

        Agents are columns, so that concatenating features and splitting gates operate on contiguous blocks.
        """
        attend, cell = self.attention.fuse_layers(self.settings.detach_features), self.cell
        gate_weight = torch.cat([cell.weight_ih, cell.weight_hh], dim=1)
        gate_bias = (cell.bias_ih + cell.bias_hh)[:, None]
        update, output = _build_column_mlp(self.update), _build_column_mlp(self.output)
        true_states = self.units.compute_states(known_positions).permute(1, 2, 0).contiguous()
        step_in_positions = self.units.step / self.units.position
        hidden_state = cell_state = known_positions.new_zeros(cell.hidden_size, len(known_positions))

        def update_hidden_state(state: Tensor) -> Tensor:
            nonlocal hidden_state, cell_state
            inputs = state[: self.input_width]
            gates = torch.addmm(gate_bias, gate_weight, torch.cat([inputs, hidden_state]))
            input_gate, forget_gate, cell_gate, output_gate = gates.chunk(4)
            cell_state = torch.addcmul(
                forget_gate.sigmoid() * cell_state, input_gate.sigmoid(), cell_gate.tanh()
            )
            hidden_state = output_gate.sigmoid() * cell_state.tanh()
            agents = torch.cat([inputs, hidden_state])
            attended = attend(agents, graph, self._compute_cutoff_mask(state, graph))
            hidden_state = hidden_state + update(torch.cat([agents, attended]))
            return hidden_state

        def predict_next_states(states: Tensor, hidden_states: Tensor) -> Tensor:
            position, previous_step = states.chunk(2)
            step = output(hidden_states) + previous_step if self.settings.inertia else output(hidden_states)
            return torch.cat([position.addcmul(step, step_in_positions), step])

        # Only the per-edge layers benefit from bf16, and `attend` has already cast their weights.
        with torch.autocast(known_positions.device.type, enabled=False):
            # The first frame has no velocity to correct, so its prediction is the frame itself.
            hidden_states = torch.cat([update_hidden_state(state) for state in true_states][1:], dim=1)
            forced_predictions = predict_next_states(
                true_states[1:].transpose(0, 1).flatten(1), hidden_states
            )
            states = [true_states[0], forced_predictions]
            state = forced_predictions[:, -len(known_positions) :]
            for _ in range(self.timing.observed + self.timing.predicted - 1 - len(true_states)):
                state = predict_next_states(state, update_hidden_state(state))
                states.append(state)
        positions = torch.cat(states, dim=1)[:2].unflatten(1, (-1, len(known_positions)))
        return positions.permute(2, 1, 0) * self.units.position

    def _compute_cutoff_mask(self, state: Tensor, graph: Graph) -> Tensor | None:
        if self.settings.cutoff is None:
            return None
        positions = state.detach()[:2].T * self.units.position
        return (positions[graph.senders] - positions[graph.receivers]).norm(dim=1) > self.settings.cutoff


def _make_mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def _build_column_mlp(mlp: nn.Sequential) -> Callable[[Tensor], Tensor]:
    first_weight, first_bias, second_weight, second_bias = mlp.parameters()
    first_column_bias, second_column_bias = first_bias[:, None], second_bias[:, None]
    return lambda columns: torch.addmm(
        second_column_bias, second_weight, torch.addmm(first_column_bias, first_weight, columns).relu_()
    )
