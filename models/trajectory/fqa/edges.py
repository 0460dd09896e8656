"""FQA's per-edge computation, as a single autograd function."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...common.gradients import backpropagate_relu_
from ...common.precision import upcast_bfloat16
from ..graph import Graph


class EdgeWeights(NamedTuple):
    directions: Tensor  # [inputs + hidden, keys and queries]
    decision_bias: Tensor  # [queries, 1]
    yes: Tensor  # both [response hidden + 1, queries * response size]; the last row is the bias
    no: Tensor
    message: Tensor  # [message size, queries * response size]
    product_sums: Tensor  # [queries, keys]: a 0/1 matrix that sums the terms of each key-query dot product


def compute_max_messages(
    key_projections: Tensor,
    response_projections: Tensor,
    directions: Tensor,
    weights: EdgeWeights,
    graph: Graph,
    cutoff_mask: Tensor | None,
) -> Tensor:
    """Return [agents, message size] before the bias and the ReLU, or -inf where no message arrives.

    The projections hold each agent's terms of an edge's first layers, as sender and then as receiver.
    """
    if not graph.edge_count:
        return directions.new_full((graph.agent_count, len(weights.message)), -torch.inf)
    return _MaxMessagesFunction.apply(
        key_projections, response_projections, directions, *weights, graph, cutoff_mask
    )


class _MaxMessagesFunction(torch.autograd.Function):
    """Decisions and responses have edges on the last axis, so the interpolation runs on contiguous rows."""

    @staticmethod
    def forward(
        ctx: Any, key_projections: Tensor, response_projections: Tensor, directions: Tensor, *arguments: Any
    ) -> Tensor:
        weights, (graph, cutoff_mask) = EdgeWeights(*arguments[:-2]), arguments[-2:]
        keys_and_queries, response_hidden = (
            graph.pair_sum.sum_rows(projections.view(2 * graph.agent_count, -1))
            for projections in (key_projections, response_projections)
        )
        keys, queries = keys_and_queries.addmm_(directions, weights.directions).chunk(2, dim=1)
        decisions = torch.addmm(weights.decision_bias, weights.product_sums, (keys * queries).T).sigmoid_()

        response_hidden = response_hidden.relu_().to(weights.yes.dtype)
        yes_hidden, no_hidden = response_hidden.T.chunk(2)
        response_shape = (len(decisions), -1, graph.edge_count)
        yes = (weights.yes.T @ yes_hidden).relu_().view(response_shape)
        no = (weights.no.T @ no_hidden).relu_().view(response_shape)
        decisions = decisions.unsqueeze(1).to(yes.dtype)
        blended = torch.lerp(no, yes, decisions).view(-1, graph.edge_count)

        messages = upcast_bfloat16(blended.T @ weights.message.T)
        if cutoff_mask is not None:
            messages.masked_fill_(cutoff_mask[:, None], -torch.inf)
        max_messages, argmax_edges = graph.compute_max_incoming(messages)
        ctx.graph, ctx.weights = graph, weights
        ctx.save_for_backward(
            directions, keys, queries, decisions, response_hidden, yes, no, blended, argmax_edges
        )
        return max_messages

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        directions, keys, queries, decisions, response_hidden, yes, no, blended, argmax_edges = (
            ctx.saved_tensors
        )
        graph, weights = ctx.graph, ctx.weights
        grad_messages = blended.new_zeros(graph.edge_count, grad_output.shape[1])
        grad_messages.scatter_add_(0, argmax_edges, grad_output.to(blended.dtype))
        grad_message_weight = grad_messages.T @ blended.T

        grad_blended = weights.message.T @ grad_messages.T
        grad_yes = grad_blended.view_as(yes) * decisions
        grad_no = grad_blended.view_as(no).sub_(grad_yes)
        # The blend's derivative by its decision's logit, d (1 - d) (yes - no), equals d (yes - blend).
        grad_logits = upcast_bfloat16((yes - blended.view_as(yes)).mul_(grad_yes).sum(dim=1))

        grad_yes = backpropagate_relu_(grad_yes, yes).view_as(blended).T
        grad_no = backpropagate_relu_(grad_no, no).view_as(blended).T
        grad_response_hidden = torch.empty_like(response_hidden)
        (yes_hidden, no_hidden), (grad_yes_hidden, grad_no_hidden) = (
            response_hidden.T.chunk(2),
            grad_response_hidden.chunk(2, dim=1),
        )
        torch.mm(grad_yes, weights.yes.T, out=grad_yes_hidden)
        torch.mm(grad_no, weights.no.T, out=grad_no_hidden)
        backpropagate_relu_(grad_response_hidden, response_hidden)
        grad_response_weights = yes_hidden @ grad_yes, no_hidden @ grad_no

        grad_products = grad_logits.T @ weights.product_sums
        grad_keys_and_queries = keys.new_empty(graph.edge_count, 2 * keys.shape[1])
        for factor, grad_half in zip((queries, keys), grad_keys_and_queries.chunk(2, dim=1), strict=True):
            torch.mul(grad_products, factor, out=grad_half)

        sum_per_agent = graph.pair_sum.transposed.sum_rows
        return (
            sum_per_agent(grad_keys_and_queries).view(graph.agent_count, -1),
            sum_per_agent(upcast_bfloat16(grad_response_hidden)).view(graph.agent_count, -1),
            grad_keys_and_queries @ weights.directions.T if ctx.needs_input_grad[2] else None,
            directions.T @ grad_keys_and_queries,
            grad_logits.sum(dim=1, keepdim=True),
            *grad_response_weights,
            grad_message_weight,
            *[None] * 3,
        )
