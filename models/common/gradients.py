"""Helpers for custom backward passes."""

import torch
from torch import Tensor


def backpropagate_relu_(grad_output: Tensor, output: Tensor) -> Tensor:
    """Convert `grad_output`, the gradient of a ReLU's `output`, to the gradient of its input in place."""
    return torch.ops.aten.threshold_backward.grad_input(grad_output, output, 0, grad_input=grad_output)
