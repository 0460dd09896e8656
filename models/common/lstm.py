"""LSTMs that store one sequence per column, so that each gate is a contiguous block.

They use the weights of an `nn.LSTMCell`, always run in full precision, and take about half the CPU time of
`nn.LSTM`. tanh(x) = 2 sigmoid(2x) - 1, and the sigmoid is three times cheaper, so the cell gate's weights are
doubled, and so is the cell state inside a pass.

`_apply_gates` is the cell, and `_GateDerivatives` is its gradient. The two entry points differ only in their
matrix products: `FusedLstm` includes narrow inputs in the recurrent product, and `run_chunked_lstms` projects
wide inputs before the loop.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, starmap
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .precision import upcast_bfloat16

# Gate derivatives that are computed in one call: sized to fit a CPU's cache, or to saturate a GPU.
MAX_CHUNK_ELEMENTS = {"cpu": 2**17, "cuda": 2**24}
MINUS_ONE = torch.tensor(-1.0)


class LstmState(NamedTuple):
    """Both tensors are [hidden, sequences], or [directions, hidden, sequences] in `run_chunked_lstms`."""

    hidden_state: Tensor
    cell_state: Tensor


@dataclass(frozen=True)
class FusedLstm:
    """An LSTM's weights, arranged so that a step is a single matrix product."""

    input_weight: Tensor
    hidden_weight: Tensor
    bias: Tensor  # [4 * hidden, 1]
    constant_projection: Tensor | None = None  # [4 * hidden, sequences], added to the gates at every step

    @classmethod
    def from_cell(cls, lstm: nn.LSTMCell) -> FusedLstm:
        factors = _make_gate_factors(lstm)
        bias = (lstm.bias_ih + lstm.bias_hh)[:, None]
        return cls(factors * lstm.weight_ih, factors * lstm.weight_hh, factors * bias)

    def bind_constant_inputs(self, constants: Tensor) -> FusedLstm:
        """Fix the leading input features at `constants` [sequences, width], which are projected only once."""
        constant_weight, input_weight = self.input_weight.tensor_split([constants.shape[1]], dim=1)
        with _disable_autocast(constants):
            return replace(self, input_weight=input_weight, constant_projection=constant_weight @ constants.T)

    def fold_input_layer(self, layer: nn.Linear) -> FusedLstm:
        """Return the LSTM that applies `layer` to its inputs first."""
        with _disable_autocast(layer.weight):
            bias = self.bias.addmm(self.input_weight, layer.bias[:, None])
            return replace(self, input_weight=self.input_weight @ layer.weight, bias=bias)

    def run_sequences(
        self, inputs: Tensor, initial_state: LstmState | None = None, reverse: bool = False
    ) -> tuple[Tensor, LstmState]:
        """Map [steps, sequences, width] to hidden states [hidden, steps, sequences] and the final state."""
        inputs = upcast_bfloat16(inputs)
        if initial_state is None:
            initial_state = LstmState(*inputs.new_zeros(2, self.hidden_weight.shape[1], inputs.shape[1]))
        tensors = self.stacked_weight, self.constant_projection, inputs, *initial_state
        with _disable_autocast(inputs):
            hidden_states, *final_state = _FusedPass.apply(*tensors, reverse, torch.is_grad_enabled())
        return hidden_states.transpose(0, 1), LstmState(*final_state)

    @cached_property
    def stacked_weight(self) -> Tensor:
        """The weight for an operand whose rows are [hidden state, inputs, 1]."""
        return torch.cat([self.hidden_weight, self.input_weight, self.bias], dim=1)


class LstmStepper:
    """Runs an LSTM step by step, for autoregressive decoding. It works in place and has no gradient."""

    def __init__(self, lstm: FusedLstm, initial_state: LstmState) -> None:
        hidden_state, cell_state = (values.detach() for values in initial_state)
        hidden_size, sequence_count = cell_state.shape
        self._lstm = lstm
        self._operand = cell_state.new_ones(lstm.stacked_weight.shape[1], sequence_count)
        self._hidden_state = self._operand[:hidden_size].copy_(hidden_state)
        self._cell_state = 2 * cell_state
        self._gates = cell_state.new_empty(4 * hidden_size, sequence_count)

    @torch.no_grad()
    def run_step(self, inputs: Tensor) -> Tensor:
        """Return the hidden state after `inputs` [sequences, width]. The next step overwrites it."""
        hidden_state, cell_state = self._hidden_state, self._cell_state
        self._operand[len(hidden_state) : -1] = inputs.T
        _project_operand(
            self._lstm.stacked_weight, self._lstm.constant_projection, self._operand, self._gates
        )
        _apply_gates(self._gates, cell_state, cell_state, hidden_state, hidden_state)
        return hidden_state


def run_chunked_lstms(
    lstms: Sequence[nn.LSTMCell],
    chunks: Sequence[Tensor],
    step_counts: Sequence[int],
    fold_input_map: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    initial_state: LstmState | None = None,
) -> tuple[list[Tensor], LstmState]:
    """Run `lstms[0]` forward in time and `lstms[1]`, if any, in reverse, with one input product and one loop.

    Chunk i is [step_counts[i] * sequences, width], and its hidden states are [directions * hidden, steps,
    sequences]. `fold_input_map` folds an affine map of the inputs into the input weight and bias. No gradient
    flows through the initial or the final state.
    """
    parameters = ((lstm.weight_ih, lstm.weight_hh, lstm.bias_ih + lstm.bias_hh) for lstm in lstms)
    input_weight, hidden_weight, bias = map(torch.stack, zip(*parameters, strict=True))
    direction_count, gate_size, hidden_size = hidden_weight.shape
    sequence_count = len(chunks[0]) // step_counts[0]
    factors = _make_gate_factors(lstms[0])
    weight, bias = fold_input_map((factors * input_weight).flatten(0, 1), (factors.T * bias).flatten())
    if initial_state is None:
        initial_state = LstmState(*weight.new_zeros(2, direction_count, hidden_size, sequence_count))
    with _disable_autocast(weight):
        projections = [
            (weight @ chunk.T).view(direction_count, gate_size, count, sequence_count)
            for chunk, count in zip(chunks, step_counts, strict=True)
        ]
        *outputs, hidden_state, cell_state = _ChunkedPass.apply(
            torch.is_grad_enabled(),
            initial_state,
            factors * hidden_weight,
            bias.view(direction_count, gate_size, 1),
            *projections,
        )
    return [output.flatten(0, 1) for output in outputs], LstmState(hidden_state, cell_state)


def _disable_autocast(tensor: Tensor) -> torch.autocast:
    return torch.autocast(tensor.device.type, enabled=False)


def _make_gate_factors(lstm: nn.LSTMCell) -> Tensor:
    """Return [4 * hidden, 1]: 2 in the cell gate's rows and 1 elsewhere."""
    factors = lstm.bias_ih.new_ones(4 * lstm.hidden_size, 1)
    factors.chunk(4)[2].fill_(2)
    return factors


def _allocate_activations(
    cell_state: Tensor, step_count: int, needs_grad: bool
) -> tuple[list[Tensor], list[tuple[Tensor, ...]]]:
    """Return the arguments of `_iter_gate_derivatives`, and each step's first four of `_apply_gates`.

    `cell_state` is the doubled initial state. Unless `needs_grad`, it is overwritten, and all steps share one
    set of buffers, which stays in the cache.
    """
    *directions, hidden_size, sequence_count = shape = cell_state.shape
    gate_shape = (*directions, 4 * hidden_size, sequence_count)
    if not needs_grad:
        buffers = cell_state.new_empty(gate_shape), cell_state, cell_state, torch.empty_like(cell_state)
        return [], [buffers] * step_count
    gates = cell_state.new_empty(step_count, *gate_shape)
    cell_states = cell_state.new_empty(step_count + 1, *shape)
    tanh_cell_states = cell_state.new_empty(step_count, *shape)
    cell_states[0] = cell_state
    cells = cell_states.unbind()
    steps = zip(gates.unbind(), cells[:-1], cells[1:], tanh_cell_states.unbind(), strict=True)
    return [gates, cell_states, tanh_cell_states], list(steps)


def _apply_gates(
    gates: Tensor, cell_state: Tensor, next_cell_state: Tensor, tanh_cell_state: Tensor, hidden_state: Tensor
) -> None:
    """Activate `gates` in place and write the last three arguments. Both cell states are doubled."""
    input_gate, forget_gate, cell_gate, output_gate = gates.sigmoid_().chunk(4, dim=-2)
    torch.add(MINUS_ONE, cell_gate, alpha=2, out=cell_gate)
    torch.mul(forget_gate, cell_state, out=next_cell_state).addcmul_(input_gate, cell_gate, value=2)
    torch.add(MINUS_ONE, torch.sigmoid(next_cell_state, out=tanh_cell_state), alpha=2, out=tanh_cell_state)
    torch.mul(output_gate, tanh_cell_state, out=hidden_state)


class _GateDerivatives(NamedTuple):
    """The local derivatives of one `_apply_gates` call, which depend on no other step."""

    gates: Tensor  # the next two fields are views of it
    cell_by_gates: Tensor  # of the next cell state, by the input, forget and cell gates: [3, ..., sequences]
    hidden_by_output_gate: Tensor
    hidden_by_cell: Tensor  # by the undoubled cell state
    forget_gate: Tensor  # the derivative of the next cell state by the previous one

    def backpropagate_(self, grad_hidden: Tensor, grad_cell: Tensor) -> Tensor:
        """Return the gradient of the gates' pre-activations, and move `grad_cell` one step back in place."""
        self.cell_by_gates.mul_(grad_cell.addcmul_(grad_hidden, self.hidden_by_cell, value=0.5))
        self.hidden_by_output_gate.mul_(grad_hidden)
        grad_cell.mul_(self.forget_gate)
        return self.gates


def _iter_gate_derivatives(
    gates: Tensor, cell_states: Tensor, tanh_cell_states: Tensor
) -> Iterator[_GateDerivatives]:
    """Yield each step's derivatives, last step first. They are computed for a chunk of steps at a time."""
    aten, step_count = torch.ops.aten, len(gates)
    chunk_size = max(MAX_CHUNK_ELEMENTS[gates.device.type] * step_count // max(gates.numel(), 1), 1)
    for start in reversed(range(0, step_count, chunk_size)):
        steps = slice(start, min(start + chunk_size, step_count))
        chunk, tanh_cell_state = gates[steps], tanh_cell_states[steps]
        input_gate, forget_gate, cell_gate, output_gate = chunk.chunk(4, dim=-2)
        derivatives = torch.empty_like(chunk)
        by_input_gate, by_forget_gate, by_cell_gate, by_output_gate = derivatives.chunk(4, dim=-2)
        aten.sigmoid_backward.grad_input(cell_gate, input_gate, grad_input=by_input_gate).mul_(2)
        aten.sigmoid_backward.grad_input(cell_states[steps], forget_gate, grad_input=by_forget_gate)
        aten.tanh_backward.grad_input(input_gate, cell_gate, grad_input=by_cell_gate)
        aten.sigmoid_backward.grad_input(tanh_cell_state, output_gate, grad_input=by_output_gate)
        hidden_by_cell = aten.tanh_backward.default(output_gate, tanh_cell_state)
        cell_by_gates = derivatives.unflatten(-2, (4, -1)).movedim(-3, 1)[:, :3]
        fields = derivatives, cell_by_gates, by_output_gate, hidden_by_cell, forget_gate
        yield from starmap(_GateDerivatives, zip(*(field.unbind()[::-1] for field in fields), strict=True))


def _project_operand(
    weight: Tensor, constant_projection: Tensor | None, operand: Tensor, out: Tensor
) -> None:
    if constant_projection is None:
        torch.mm(weight, operand, out=out)
    else:
        torch.addmm(constant_projection, weight, operand, out=out)


class _FusedPass(torch.autograd.Function):
    """The pass of `FusedLstm`. Each step writes its hidden state into the next step's operand."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
        weight, constant_projection, inputs, hidden_state, cell_state, reverse, needs_grad = arguments
        step_count, (hidden_size, sequence_count) = len(inputs), hidden_state.shape
        activations, steps = _allocate_activations(2 * cell_state.contiguous(), step_count, needs_grad)
        buffer = hidden_state.new_empty(step_count + 1, weight.shape[1], sequence_count)  # in time order
        operands, next_operands = (buffer[1:], buffer[:-1]) if reverse else (buffer[:-1], buffer[1:])
        times, hidden_states = range(step_count)[:: -1 if reverse else 1], next_operands[:, :hidden_size]
        operands[times[0], :hidden_size] = hidden_state
        operands[:, hidden_size:-1], operands[:, -1] = inputs.mT, 1
        in_execution_order = (values.unbind()[:: times.step] for values in (operands, hidden_states))
        for operand, output, buffers in zip(*in_execution_order, steps, strict=True):
            gates, previous_cell_state, cell_state, tanh_cell_state = buffers
            _project_operand(weight, constant_projection, operand, gates)
            _apply_gates(gates, previous_cell_state, cell_state, tanh_cell_state, output)
        ctx.times = times
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(weight, operands, *activations)
        return hidden_states, hidden_states[times[-1]].clone(), cell_state / 2

    @staticmethod
    def backward(ctx: Any, grad_outputs: Tensor | None, *grad_final_state: Tensor | None) -> tuple[Any, ...]:
        weight, operands, gates, cell_states, tanh_cell_states = ctx.saved_tensors
        needs_weight_grad, needs_constant_grad, needs_inputs_grad = ctx.needs_input_grad[:3]
        hidden_size, zeros = cell_states.shape[1], torch.zeros_like(cell_states[0])
        grad_hidden, grad_cell = (zeros + (0 if grad is None else grad) for grad in grad_final_state)
        grad_cell /= 2
        # BLAS writes fastest along an axis of aligned length, so the weight's gradient is stored transposed.
        grad_weight, grad_constant = weight.new_zeros(weight.T.shape), torch.zeros_like(gates[0])
        grad_inputs = torch.empty_like(operands[:, hidden_size:-1])
        transposed_weight = weight.T[: -1 if needs_inputs_grad else hidden_size]
        step_derivatives = _iter_gate_derivatives(gates, cell_states, tanh_cell_states)
        for time, derivatives in zip(reversed(ctx.times), step_derivatives, strict=True):
            if grad_outputs is not None:
                grad_hidden += grad_outputs[time]
            grad_gates = derivatives.backpropagate_(grad_hidden, grad_cell)
            grad_operand = transposed_weight @ grad_gates
            grad_hidden = grad_operand[:hidden_size]
            if needs_weight_grad:
                grad_weight.addmm_(operands[time], grad_gates.T)
            if needs_constant_grad:
                grad_constant += grad_gates
            if needs_inputs_grad:
                grad_inputs[time] = grad_operand[hidden_size:]
        return (
            grad_weight.T,
            grad_constant if needs_constant_grad else None,
            grad_inputs.mT if needs_inputs_grad else None,
            grad_hidden,
            2 * grad_cell,
            None,
            None,
        )


def _unbind_steps(chunks: Sequence[Tensor]) -> list[tuple[Tensor, ...]]:
    """Split chunks [directions, rows, steps, sequences] into a view per direction, in execution order."""
    by_direction = [
        [step for chunk in chunks for step in chunk[direction].unbind(dim=1)][:: -1 if direction else 1]
        for direction in range(len(chunks[0]))
    ]
    return list(zip(*by_direction, strict=True))


class _ChunkedPass(torch.autograd.Function):
    """The pass of `run_chunked_lstms`, batched over the directions."""

    @staticmethod
    def forward(
        ctx: Any,
        needs_grad: bool,
        initial_state: LstmState,
        weight: Tensor,
        bias: Tensor,
        *projections: Tensor,
    ) -> tuple[Tensor, ...]:
        hidden_state, cell_state = initial_state.hidden_state, 2 * initial_state.cell_state
        outputs = [chunk.new_empty(*hidden_state.shape[:2], *chunk.shape[2:]) for chunk in projections]
        views = zip(_unbind_steps(projections), _unbind_steps(outputs), strict=True)
        biases, saved_activations, saved_hidden_states = bias.unbind(), list[Tensor](), list[Tensor]()
        # Activations are allocated per chunk, since one large buffer would page-fault on every pass.
        for chunk in projections:
            activations, steps = _allocate_activations(cell_state, chunk.shape[2], needs_grad)
            for buffers, (projection, output) in zip(steps, views, strict=False):
                gates, previous_cell_state, cell_state, tanh_cell_state = buffers
                for values, direction_bias, out in zip(projection, biases, gates.unbind(), strict=True):
                    torch.add(values, direction_bias, out=out)
                gates.baddbmm_(weight, hidden_state)
                if needs_grad:
                    saved_hidden_states.append(hidden_state)
                hidden_state = torch.empty_like(cell_state) if needs_grad else tanh_cell_state
                _apply_gates(gates, previous_cell_state, cell_state, tanh_cell_state, hidden_state)
                torch.unbind_copy(hidden_state, out=output)
            saved_activations += activations
        cell_state = cell_state / 2
        ctx.step_count = len(saved_hidden_states)
        ctx.mark_non_differentiable(hidden_state, cell_state)
        ctx.save_for_backward(weight, *saved_hidden_states, *saved_activations)
        return *outputs, hidden_state, cell_state

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        weight, *saved = ctx.saved_tensors
        hidden_states = saved[: ctx.step_count]
        activations = [saved[index : index + 3] for index in range(ctx.step_count, len(saved), 3)]
        grad_outputs, grad_cell = grads[:-2], torch.zeros_like(grads[-1])
        grad_projections = [chunk.new_empty(*weight.shape[:2], *chunk.shape[2:]) for chunk in grad_outputs]
        grad_weight, transposed_weight = weight.new_zeros(weight.mT.shape), weight.mT.contiguous()
        grad_gates, grad_biases = None, []
        for grad_output, grad_projection, hidden_state, derivatives in zip(
            reversed(_unbind_steps(grad_outputs)),
            reversed(_unbind_steps(grad_projections)),
            reversed(hidden_states),
            chain.from_iterable(starmap(_iter_gate_derivatives, reversed(activations))),
            strict=True,
        ):
            grad_hidden = torch.stack(grad_output)
            if grad_gates is not None:
                grad_hidden.baddbmm_(transposed_weight, grad_gates)
            grad_gates = derivatives.backpropagate_(grad_hidden, grad_cell)
            torch.unbind_copy(grad_gates, out=grad_projection)
            grad_biases.append(grad_gates.sum(dim=2, keepdim=True))
            grad_weight.baddbmm_(hidden_state, grad_gates.mT)
        return None, None, grad_weight.mT, torch.stack(grad_biases).sum(dim=0), *grad_projections
