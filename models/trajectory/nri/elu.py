"""A faster ELU. In a narrow encoder, the ELU takes longer than the matrix products."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# The scratch buffer fits the cache. With fewer elements, the overhead of the additional calls dominates.
SCRATCH_ELEMENTS = 2**16


def elu_(values: Tensor) -> Tensor:
    """Apply the ELU in place. The gradient is computed from the output, without a second exponential."""
    if values.is_cpu and values.dtype != torch.bfloat16 and values.numel() >= SCRATCH_ELEMENTS:
        return _Exp2Elu.apply(values)
    return functional.elu_(values)


class _Exp2Elu(torch.autograd.Function):
    """On a CPU, exp2 takes a quarter of the time of expm1. In float32 the results differ by about 1e-7."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        zero, one, log2_e = values.new_tensor([0, 1, math.log2(math.e)])
        for chunk in values.view(-1).split(SCRATCH_ELEMENTS):
            # exp(x) - 1 >= x, and the ELU is 0 clamped to the interval between them.
            torch.clamp(zero, chunk, (chunk * log2_e).exp2_().sub_(one), out=chunk)
        ctx.mark_dirty(values)
        ctx.save_for_backward(values)
        return values

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        return torch.ops.aten.elu_backward(grad_output, 1, 1, 1, True, *ctx.saved_tensors)
