import pytest
import torch
from torch import nn

from orchestrator_models.common.lstm import (
    MAX_CHUNK_ELEMENTS,
    FusedLstm,
    LstmState,
    LstmStepper,
    run_chunked_lstms,
)
from tests.models.support import run_reference_lstm

STEP_COUNT, SEQUENCE_COUNT, HIDDEN_SIZE = 5, 3, 2


def sample_normal(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def assert_outputs_and_gradients_close(actual, expected, leaves):
    torch.testing.assert_close(actual, expected)
    for outputs in zip(actual, expected, strict=True):
        grad_output = torch.randn_like(outputs[0])
        gradients = (
            torch.autograd.grad(output, leaves, grad_output, retain_graph=True) for output in outputs
        )
        torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("steps_per_chunk", [1, 2, STEP_COUNT])
@pytest.mark.parametrize("reverse", [False, True])
def test_fused_lstm_outputs_and_gradients_equal_torch_lstm(reverse, steps_per_chunk, monkeypatch):
    monkeypatch.setitem(MAX_CHUNK_ELEMENTS, "cpu", steps_per_chunk * 4 * HIDDEN_SIZE * SEQUENCE_COUNT)
    cell, embedding = nn.LSTMCell(1 + 4, HIDDEN_SIZE).double(), nn.Linear(3, 4).double()
    inputs, constants = sample_normal(STEP_COUNT, SEQUENCE_COUNT, 3), sample_normal(SEQUENCE_COUNT, 1)
    initial_state = sample_normal(2, HIDDEN_SIZE, SEQUENCE_COUNT)

    lstm = FusedLstm.from_cell(cell).bind_constant_inputs(constants).fold_input_layer(embedding)
    hidden_states, final_state = lstm.run_sequences(inputs, LstmState(*initial_state), reverse)
    actual = [hidden_states.permute(2, 1, 0), *(state.T[None] for state in final_state)]

    flip_dims = [1] if reverse else []
    features = torch.cat([constants.expand(STEP_COUNT, -1, -1), embedding(inputs)], dim=2).transpose(0, 1)
    hidden_states, final_state = run_reference_lstm(
        cell, features.flip(flip_dims), list(initial_state.mT[:, None])
    )
    expected = [hidden_states.flip(flip_dims), *final_state]

    leaves = [inputs, constants, initial_state, *cell.parameters(), *embedding.parameters()]
    assert_outputs_and_gradients_close(actual, expected, leaves)


@pytest.mark.parametrize("steps_per_chunk", [1, 2, STEP_COUNT])
@pytest.mark.parametrize("direction_count", [1, 2])
def test_chunked_lstm_outputs_and_gradients_equal_torch_lstm(direction_count, steps_per_chunk, monkeypatch):
    step_size = direction_count * 4 * HIDDEN_SIZE * SEQUENCE_COUNT
    monkeypatch.setitem(MAX_CHUNK_ELEMENTS, "cpu", steps_per_chunk * step_size)
    cells = nn.ModuleList(nn.LSTMCell(3, HIDDEN_SIZE) for _ in range(direction_count)).double()
    inputs, scale, step_counts = sample_normal(STEP_COUNT, SEQUENCE_COUNT, 3), sample_normal(3), [2, 3]

    chunks = [chunk.flatten(0, 1) for chunk in inputs.split(step_counts)]
    outputs, _ = run_chunked_lstms(cells, chunks, step_counts, lambda weight, bias: (weight * scale, bias))

    features = (inputs * scale).transpose(0, 1)
    expected = [
        run_reference_lstm(cell, features.flip(flip_dims))[0].flip(flip_dims)
        for cell, flip_dims in zip(cells, [[], [1]], strict=False)
    ]
    assert_outputs_and_gradients_close(
        [torch.cat(outputs, dim=1).permute(2, 1, 0)],
        [torch.cat(expected, dim=2)],
        [inputs, scale, *cells.parameters()],
    )


@torch.no_grad()
def test_chunked_lstm_resumes_from_final_state_without_modifying_it():
    cell, inputs = nn.LSTMCell(3, HIDDEN_SIZE).double(), sample_normal(STEP_COUNT, SEQUENCE_COUNT, 3)

    def run_steps(steps, state=None):
        return run_chunked_lstms([cell], [steps.flatten(0, 1)], [len(steps)], lambda *layer: layer, state)

    (expected,), _ = run_steps(inputs)
    _, state = run_steps(inputs[:2])
    for _ in range(2):
        torch.testing.assert_close(run_steps(inputs[2:], state)[0], [expected[:, 2:]])


def test_stepper_equals_full_pass_without_modifying_initial_state():
    lstm = FusedLstm.from_cell(nn.LSTMCell(3, HIDDEN_SIZE).double())
    inputs = sample_normal(STEP_COUNT, SEQUENCE_COUNT, 3)
    initial_state = LstmState(*sample_normal(2, HIDDEN_SIZE, SEQUENCE_COUNT))
    stepper = LstmStepper(lstm, initial_state)
    hidden_states = torch.stack([stepper.run_step(step).clone() for step in inputs], dim=1)
    torch.testing.assert_close(hidden_states, lstm.run_sequences(inputs, initial_state)[0])
