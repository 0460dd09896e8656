"""Rolls scenes out with fixed attention and intentions, and differentiates a recorded rollout afterwards."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ...common.gradients import backpropagate_relu_
from ...common.precision import upcast_bfloat16
from ..graph import Graph
from .messages import compute_sums_and_gradients, sum_weighted_messages

# Agent pairs times width in one chunk: sized to fit a CPU's cache, or to saturate a GPU.
MAX_CHUNK_ELEMENTS = {"cpu": 2**20, "cuda": 2**27}


class FusedDecoder(NamedTuple):
    """The decoder's weights, with consecutive linear layers multiplied into one."""

    projection_weight: Tensor  # the embedding and F2's first layer, as sender and as receiver
    projection_bias: Tensor
    update_weight: Tensor  # F2's second layer and F1's first
    output_hidden_weight: Tensor  # F1's second layer and the output's first
    output_weight: Tensor
    output_bias: Tensor

    def project_state(self, state: Tensor) -> Tensor:
        return torch.addmm(self.projection_bias, state, self.projection_weight)


class Conditioning(NamedTuple):
    """The values that the latents determine for a whole rollout."""

    weights: Tensor  # [edges, heads], the weights of the message sum
    offsets: Tensor  # [agents, hidden], added to the output's first layer
    graph: Graph

    @classmethod
    def from_samples(cls, weights: Tensor, offsets: Tensor, graph: Graph, segment_count: int) -> Conditioning:
        """Batch all segments and samples. The first axis of `weights` and `offsets` is the sample."""
        repeated_graph = graph.repeat_scenes(segment_count * len(offsets))
        weights, offsets = (values.flatten(0, 1).repeat(segment_count, 1) for values in (weights, offsets))
        return cls(weights, offsets, repeated_graph)


class RolloutTrace(NamedTuple):
    """A rollout's states, including the initial one, and hidden activations. All [steps, agents, width]."""

    states: Tensor
    first_hidden: Tensor
    second_hidden: Tensor


def iter_chunks(graph: Graph, width: int) -> Iterator[tuple[slice, slice, Graph]]:
    """Yield each chunk's agent slice, edge slice and graph, given `width` elements per agent pair."""
    agents = edges = slice(0)
    for chunk in graph.split_into_chunks(MAX_CHUNK_ELEMENTS[graph.device.type] // width):
        agents = slice(agents.stop, agents.stop + chunk.agent_count)
        edges = slice(edges.stop, edges.stop + chunk.edge_count)
        yield agents, edges, chunk


@torch.no_grad()
def roll_out(
    decoder: FusedDecoder,
    initial_state: Tensor,
    conditioning: Conditioning,
    steps: int,
    store_activations: bool,
) -> RolloutTrace:
    """Roll out `initial_state` [agents, 4]. Unless `store_activations`, steps share their hidden buffers."""
    weights, offsets, graph = conditioning
    layers = (offsets.new_empty(steps if store_activations else 1, *offsets.shape) for _ in range(2))
    trace = RolloutTrace(
        initial_state.repeat(steps + 1, 1, 1), *(layer.expand(steps, -1, -1) for layer in layers)
    )
    with torch.autocast(graph.device.type, enabled=False):
        for agents, edges, chunk in iter_chunks(graph, offsets.shape[1]):
            states, first_hidden, second_hidden = (values[:, agents] for values in trace)
            for state, first, second, next_state in zip(
                states[:-1], first_hidden, second_hidden, states[1:], strict=True
            ):
                sums = sum_weighted_messages(decoder.project_state(state), weights[edges], chunk)
                torch.mm(sums.to(first.dtype), decoder.update_weight, out=first).relu_()
                torch.addmm(offsets[agents], first, decoder.output_hidden_weight, out=second).relu_()
                change = functional.linear(
                    upcast_bfloat16(second), decoder.output_weight, decoder.output_bias
                )
                torch.add(state, change, out=next_state)
    return trace


def attach_gradient(trace: RolloutTrace, decoder: FusedDecoder, conditioning: Conditioning) -> Tensor:
    """Return `trace.states` as a differentiable function of the `decoder` and `conditioning` that made it."""
    return _RecordedRollout.apply(trace, *conditioning, *decoder)


class _RecordedRollout(torch.autograd.Function):
    """Recomputes the messages in the backward pass, which is faster than loading them from memory."""

    @staticmethod
    def forward(
        ctx: Any, trace: RolloutTrace, weights: Tensor, offsets: Tensor, graph: Graph, *decoder: Tensor
    ) -> Tensor:
        ctx.graph = graph
        ctx.save_for_backward(weights, *trace, *decoder)
        return trace.states.clone()

    @staticmethod
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor | None, ...]:
        weights, states, first_hidden, second_hidden, *layers = ctx.saved_tensors
        decoder, grad_decoder = (
            FusedDecoder(*layers),
            FusedDecoder(*(states.new_zeros(layer.shape) for layer in layers)),
        )
        grad_weights, grad_offsets = torch.zeros_like(weights), states.new_zeros(second_hidden.shape[1:])
        for agents, edges, chunk in iter_chunks(ctx.graph, second_hidden.shape[2]):
            chunk_weights, grad_state = weights[edges], grad_states[-1, agents]
            for time in reversed(range(len(first_hidden))):
                state, first, second = (
                    states[time, agents],
                    first_hidden[time, agents],
                    second_hidden[time, agents],
                )
                grad_second = backpropagate_relu_(
                    (grad_state @ decoder.output_weight).to(second.dtype), second
                )
                grad_first = backpropagate_relu_(grad_second @ decoder.output_hidden_weight.T, first)
                grad_sums = upcast_bfloat16(grad_first @ decoder.update_weight.T)
                sums, grad_projections, grad_chunk_weights = compute_sums_and_gradients(
                    decoder.project_state(state), chunk_weights, chunk, grad_sums
                )

                grad_weights[edges].add_(grad_chunk_weights)
                grad_offsets[agents].add_(grad_second)
                grad_decoder.projection_weight.addmm_(state.T, grad_projections)
                grad_decoder.projection_bias.add_(grad_projections.sum(dim=0))
                grad_decoder.update_weight.add_(sums.to(first.dtype).T @ grad_first)
                grad_decoder.output_hidden_weight.add_(first.T @ grad_second)
                grad_decoder.output_weight.addmm_(grad_state.T, upcast_bfloat16(second))
                grad_decoder.output_bias.add_(grad_state.sum(dim=0))
                grad_state = torch.addmm(
                    grad_state + grad_states[time, agents], grad_projections, decoder.projection_weight.T
                )
        return None, grad_weights, grad_offsets, None, *grad_decoder
