"""Mixed precision: hidden layers may run in bfloat16, while states, sums and losses stay float32."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

Precision = Literal["float32", "bf16"]


def get_native_precision(device: torch.device) -> Precision:
    """Return bf16 only if `device` multiplies in it natively. Emulated bf16 is slower than float32."""
    if device.type == "cuda":
        has_native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities()
        has_native_bf16 = any(capabilities.get(feature) for feature in ("avx512_bf16", "amx_bf16"))
    return "bf16" if has_native_bf16 else "float32"


def make_autocast_context(precision: Precision, device: torch.device) -> torch.autocast:
    """Return the autocast context for a call of a model."""
    # A cast cached under no_grad would detach its weight from autograd for the rest of the step.
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False)


def cast_to_autocast_dtype(values: Tensor) -> Tensor:
    """Cast `values` as autocast would, for a weight that a loop reuses or a product with `out=`."""
    return values.bfloat16() if torch.is_autocast_enabled(values.device.type) else values


def upcast_bfloat16(values: Tensor) -> Tensor:
    """Convert a hidden layer's bfloat16 output to float32, before it is summed or stored as a state."""
    return values.float() if values.dtype == torch.bfloat16 else values


def full_precision_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply a linear layer outside autocast.

    Use it for a layer that reads or writes a state, since bf16 would round a position to 1 part in 256.
    """
    device_type = inputs.device.type
    if not torch.is_autocast_enabled(device_type):
        return functional.linear(inputs, weight, bias)
    with torch.autocast(device_type, enabled=False):
        return functional.linear(upcast_bfloat16(inputs), weight, bias)
