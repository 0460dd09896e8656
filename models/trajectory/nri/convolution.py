"""A convolution over time, computed by a Fourier transform if that needs fewer multiplications.

Each frequency needs three real vector-matrix products. For 38 steps and a kernel size of 5 that is 56
products, against 170 for the direct convolution.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

# The transforms are narrow matrix products, which are less efficient than the wide ones that they replace.
MAX_TRANSFORM_COST_RATIO = 0.75


def build_convolution(weight: Tensor, bias: Tensor, steps: int) -> Callable[[Tensor], Tensor]:
    """Return a `conv1d` function from [rows, steps, channels] to [output steps, rows, channels]."""
    channels, _, kernel_size = weight.shape
    output_steps = steps - kernel_size + 1
    transform_cost = 1.5 * steps * (channels + steps + output_steps)
    # cuDNN selects the algorithm itself, and bf16 is too imprecise for the transform.
    can_transform = weight.is_cpu and not torch.is_autocast_enabled("cpu")
    if can_transform and transform_cost < MAX_TRANSFORM_COST_RATIO * output_steps * kernel_size * channels:
        return _build_fourier_convolution(weight, bias, steps)

    def convolve_directly(signal: Tensor) -> Tensor:
        # View the signal as a one-row image in channels-last format, which needs no copy.
        image = functional.conv2d(signal[:, None].permute(0, 3, 1, 2), weight[:, :, None], bias)
        return image.squeeze(2).permute(2, 0, 1).contiguous()

    return convolve_directly


def _build_fourier_convolution(weight: Tensor, bias: Tensor, steps: int) -> Callable[[Tensor], Tensor]:
    signal_transform, kernel_transform, output_transform = _compute_transform_matrices(
        steps, weight.shape[2], weight.dtype
    )
    kernels = torch.tensordot(kernel_transform, weight.permute(2, 1, 0), dims=1)

    def convolve(signal: Tensor) -> Tensor:
        row_count = len(signal)
        spectra = torch.bmm(signal_transform.expand(row_count, -1, -1), signal)
        products = torch.bmm(spectra.transpose(0, 1), kernels)
        return torch.addmm(bias.repeat(row_count), output_transform, products.flatten(1)).unflatten(
            1, (row_count, len(bias))
        )

    return convolve


@lru_cache(maxsize=4)
def _compute_transform_matrices(
    steps: int, kernel_size: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """Return A [products, steps], B [products, kernel] and C [outputs, products] with x * w = C (Ax ⊙ Bw).

    Output t takes x[n] w[k] where t + k - n = 0, which is the mean of cos θ(t + k - n) over the frequencies.
    And cos(a + b + c) is 4/3 of the sum of cos(a + φ) cos(b + φ) cos(c - 2φ) over φ = 0, π/3 and 2π/3.
    """
    terms = []
    for frequency in range(steps // 2 + 1):
        angle = 2 * math.pi * frequency / steps
        if 2 * frequency % steps:  # this term also covers the negative frequency
            terms += [(angle, phase_index * math.pi / 3, 2 * 4 / 3) for phase_index in range(3)]
        else:
            terms.append((angle, 0, 1))
    angles, phases, factors = torch.tensor(terms, dtype=torch.float64).T[..., None]
    step_angles = angles * torch.arange(steps)
    output_transform = (factors / steps * (step_angles[:, : steps - kernel_size + 1] - 2 * phases).cos()).T
    return (
        (phases - step_angles).cos().to(dtype),
        (phases + step_angles[:, :kernel_size]).cos().to(dtype),
        output_transform.to(dtype),
    )
