"""The gradient of the held-out loss after a look-ahead step, without unrolling that step.

With fold f held out, sample i of another fold has the weight w_i · scale_f. Since that factorises, the number
of passes over a fold does not depend on the number of look-aheads that use it:

1. G_g, the gradient of Σ w_i · loss_i over fold g, gives every look-ahead as a sum.
2. g_f is the gradient of fold f's forecast loss at its look-ahead.
3. One more pass over fold g gives ∇loss_i · Σ_f scale_f g_f for all its samples, as the derivative of
   G_g · Σ_f scale_f g_f with respect to w.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.func import functional_call

from ..hgt import Hgt
from ..multitask_model import Examples, MultitaskModel, SampleLosses


class UnnormalisedWeights(NamedTuple):
    """The output of the weighting network, per fold."""

    per_sample: list[Tensor]  # divided by the batch's mean number of samples per scene in that task
    primary_totals: Tensor


def compute_meta_objective(
    multitask_model: MultitaskModel,
    folds: Sequence[Examples],
    samples: Sequence[SampleLosses],
    raw_weights: UnnormalisedWeights,
    held_out_count: int,
    learning_rate: float,
) -> Tensor:
    """Return a scalar whose gradient for the weighting network is the meta-gradient over `learning_rate`.

    Each of the first `held_out_count` folds is held out once. The autograd graphs of `samples` are retained
    for another backward pass.
    """
    # The heads are excluded, since they do not affect the forecast.
    parameters = dict(multitask_model.model.named_parameters())
    parameter_list = list(parameters.values())
    training_mask = 1 - torch.eye(held_out_count, len(folds)).to(raw_weights.primary_totals)
    scales = 1 / (training_mask @ raw_weights.primary_totals)
    training_folds = range(len(folds)) if held_out_count > 1 else range(1, len(folds))
    training_mask = training_mask[:, training_folds.start :]

    weight_leaves = [raw_weights.per_sample[fold].detach().requires_grad_() for fold in training_folds]
    fold_gradients = [
        torch.autograd.grad(
            samples[fold].losses, parameter_list, weight_leaf, create_graph=True, materialize_grads=True
        )
        for fold, weight_leaf in zip(training_folds, weight_leaves, strict=True)
    ]
    directions = training_mask @ torch.stack([_flatten_tensors(gradients) for gradients in fold_gradients])
    lookahead_parameters = (
        _flatten_tensors(parameter_list) - learning_rate * scales.detach()[:, None] * directions
    )
    held_out_gradients = torch.stack(
        [
            _compute_held_out_gradient(
                multitask_model.model,
                dict(zip(parameters, _unflatten_like(lookahead, parameter_list), strict=True)),
                fold,
            )
            for lookahead, fold in zip(lookahead_parameters, folds, strict=False)
        ]
    )
    tangents = (training_mask.T * scales.detach()) @ held_out_gradients
    alignments = [
        torch.autograd.grad(
            gradients, weight_leaf, _unflatten_like(tangent, parameter_list), retain_graph=True
        )[0]
        for gradients, weight_leaf, tangent in zip(fold_gradients, weight_leaves, tangents, strict=True)
    ]

    weight_term = sum(
        raw_weights.per_sample[fold] @ alignment
        for fold, alignment in zip(training_folds, alignments, strict=True)
    )
    scale_term = scales @ (directions * held_out_gradients).sum(dim=1)
    return -(weight_term + scale_term) / held_out_count


def _compute_held_out_gradient(model: Hgt, parameters: dict[str, Tensor], fold: Examples) -> Tensor:
    leaves = [tensor.requires_grad_() for tensor in parameters.values()]
    forecast = functional_call(model, parameters, (fold.inputs,), tie_weights=False)
    loss = forecast.compute_losses(fold.futures).mean()
    return _flatten_tensors(torch.autograd.grad(loss, leaves, materialize_grads=True))


@torch.no_grad()
def _flatten_tensors(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def _unflatten_like(flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view_as(tensor) for part, tensor in zip(parts, tensors, strict=True)]
