"""The MLP decoder's step, and its rollout with a custom backward pass.

With a small batch, per-operation overhead dominates a step. This backward pass needs fewer operations than
autograd, and computes the output network's weight gradients for all steps at once.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ...common.gradients import backpropagate_relu_
from ...common.precision import cast_to_autocast_dtype, full_precision_linear, upcast_bfloat16
from ..graph import Graph
from .chunking import iter_chunks
from .messages import MessageRouting, build_soft_routing, compute_messages


class Activations(NamedTuple):
    """The intermediate outputs of one step."""

    message_hidden: Tensor  # this and the next field are [messages, hidden]
    messages: Tensor
    received: Tensor  # this and the remaining fields are [agents, hidden]
    first: Tensor
    second: Tensor


class MlpCell(NamedTuple):
    """The decoder's weights, arranged for one rollout."""

    pair_weight: Tensor
    pair_bias: Tensor
    message_weight: Tensor  # [sending types, inputs, outputs]
    message_bias: Tensor
    state_weight: Tensor
    received_weight: Tensor
    first_bias: Tensor
    second_weight: Tensor
    second_bias: Tensor
    change_weight: Tensor
    change_bias: Tensor

    def predict_next_state(self, state: Tensor, routing: MessageRouting) -> Tensor:
        """Return the next state. Not differentiable."""
        return self.trace_step(state, routing)[0]

    def trace_step(self, state: Tensor, routing: MessageRouting) -> tuple[Tensor, Activations]:
        projections = full_precision_linear(state, self.pair_weight, self.pair_bias)
        message_hidden, messages = compute_messages(
            projections, self.message_weight, self.message_bias, torch.relu_, routing
        )
        received = cast_to_autocast_dtype(
            routing.scatter.sum_rows(upcast_bfloat16(messages), routing.weights)
        )
        from_state = cast_to_autocast_dtype(full_precision_linear(state, self.state_weight, self.first_bias))
        first = from_state.addmm_(received, self.received_weight.T).relu_()
        second = functional.linear(first, self.second_weight, self.second_bias).relu_()
        next_state = full_precision_linear(second, self.change_weight, self.change_bias).add_(state)
        return next_state, Activations(message_hidden, messages, received, first, second)

    def roll_out(self, state: Tensor, graph: Graph, edges: Tensor) -> Tensor:
        """Return [agents, steps, 4] after `state`, given weights `edges` [edges, steps, sending types]."""
        chunks = iter_chunks(graph, self.message_bias.numel(), state, edges)
        return torch.cat([_RolloutFunction.apply(torch.is_grad_enabled(), *chunk, *self) for chunk in chunks])


class _RolloutFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, needs_grad: bool, graph: Graph, initial_state: Tensor, edges: Tensor, *weights: Tensor
    ) -> Tensor:
        cell, states, saved_activations = MlpCell(*weights), [initial_state], list[Tensor]()
        ctx.routings = [build_soft_routing(graph, step) for step in edges.permute(1, 2, 0).contiguous().mT]
        for routing in ctx.routings:
            state, activations = cell.trace_step(states[-1], routing)
            states.append(state)
            if needs_grad:
                saved_activations += activations
        ctx.save_for_backward(torch.stack(states[:-1]), *weights, *saved_activations)
        return torch.stack(states[1:], dim=1)

    @staticmethod
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor | None, ...]:
        states, *saved = ctx.saved_tensors
        weight_count, field_count = len(MlpCell._fields), len(Activations._fields)
        steps = [
            Activations(*saved[index : index + field_count])
            for index in range(weight_count, len(saved), field_count)
        ]
        with torch.autocast(states.device.type, enabled=False):
            return (
                None,
                None,
                *_compute_gradients(MlpCell(*saved[:weight_count]), states, steps, ctx.routings, grad_states),
            )


def _compute_gradients(
    cell: MlpCell,
    states: Tensor,
    steps: list[Activations],
    routings: list[MessageRouting],
    grad_states: Tensor,
) -> tuple[Tensor, ...]:
    """Return the gradients of the initial state, the edges and the cell's weights.

    For the output of a ReLU, `grad_x` is the gradient of the pre-activation.
    """
    type_count, hidden, _ = cell.message_weight.shape
    message_shape = (type_count, routings[0].graph.edge_count, hidden)
    hidden_dtype = cell.message_weight.dtype
    # With a column of ones, one product gives the gradients of both the weight and the bias.
    inputs = functional.pad(states, (0, 1), value=1)
    grad_pair_layer = states.new_zeros(inputs.shape[2], len(cell.pair_weight))
    grad_message_weight = cell.message_weight.new_zeros(cell.message_weight.shape)
    grad_state, step_gradients = torch.zeros_like(states[0]), []
    for step, routing, step_inputs, grad_from_loss in reversed(
        list(zip(steps, routings, inputs.mT, grad_states.unbind(dim=1), strict=True))
    ):
        grad_change = grad_state + grad_from_loss
        grad_second = backpropagate_relu_((grad_change @ cell.change_weight).to(hidden_dtype), step.second)
        grad_first = backpropagate_relu_(grad_second @ cell.second_weight, step.first)
        grad_received = upcast_bfloat16(grad_first @ cell.received_weight)
        grad_edges = routing.scatter.compute_weight_gradient(upcast_bfloat16(step.messages), grad_received)
        grad_messages = routing.scatter.transposed.sum_rows(grad_received, routing.weights).to(hidden_dtype)
        grad_messages = backpropagate_relu_(grad_messages, step.messages).view(message_shape)
        grad_message_weight.baddbmm_(step.message_hidden.view(message_shape).mT, grad_messages)
        grad_message_hidden = backpropagate_relu_(
            torch.bmm(grad_messages, cell.message_weight.mT).flatten(0, 1), step.message_hidden
        )
        grad_projections = routing.gather.transposed.sum_rows(upcast_bfloat16(grad_message_hidden)).view(
            len(grad_change), -1
        )
        grad_pair_layer.addmm_(step_inputs, grad_projections)
        grad_state = grad_change.addmm(grad_projections, cell.pair_weight).addmm_(
            upcast_bfloat16(grad_first), cell.state_weight
        )
        step_gradients.append((grad_change, grad_second, grad_first, grad_edges, grad_messages.sum(dim=1)))

    grad_change, grad_second, grad_first, grad_edges, grad_message_bias = map(
        torch.cat, zip(*step_gradients[::-1], strict=True)
    )
    received, first, second = map(torch.cat, zip(*(step[2:] for step in steps), strict=True))
    grad_state_layer = inputs.flatten(0, 1).T @ upcast_bfloat16(grad_first)
    grad_cell = MlpCell(
        pair_weight=grad_pair_layer[:-1].T,
        pair_bias=grad_pair_layer[-1],
        message_weight=grad_message_weight,
        message_bias=grad_message_bias.view(-1, type_count, hidden).sum(dim=0),
        state_weight=grad_state_layer[:-1].T,
        received_weight=grad_first.T @ received,
        first_bias=grad_state_layer[-1],
        second_weight=grad_second.T @ first,
        second_bias=grad_second.sum(dim=0),
        change_weight=grad_change.T @ upcast_bfloat16(second),
        change_bias=grad_change.sum(dim=0),
    )
    return grad_state, grad_edges.view(len(steps), *message_shape[:2]).permute(2, 0, 1), *grad_cell
