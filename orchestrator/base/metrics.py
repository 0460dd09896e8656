"""Conversion of the metrics that a task reports to Python floats."""

import math
import re
import sys
from collections.abc import Mapping
from typing import Any

Metrics = dict[str, float | None]  # None represents NaN, infinite and masked values
EPOCH_DECIMALS = 6
# test_loss, test/loss, testLoss, eval/test_loss or loss_test, but not unit_test_pass_rate
_TEST_NAME = re.compile(r"((?i:best|final)[\W_]|.*/)?([Tt]est[A-Z]|(?i:test)[\W_]).*|(.*[\W_])?(?i:test)")
_CONVERSION_ERRORS = (TypeError, ValueError, RuntimeError, OverflowError)


def convert_metrics(raw_metrics: Any, source_name: str) -> Metrics:
    """Convert each value to a float. `source_name` identifies the producer in error messages."""
    if not isinstance(raw_metrics, Mapping):
        raise TypeError(
            f"{source_name} must return a mapping of metric names to numbers, "
            f"got {type(raw_metrics).__name__}."
        )
    return {str(name): _convert_metric(value, str(name), source_name) for name, value in raw_metrics.items()}


def _convert_metric(value: Any, name: str, source_name: str) -> float | None:
    if value is None:
        return None
    try:
        if _is_masked(value):
            return None
        if getattr(getattr(value, "dtype", None), "kind", None) in ("c", "m", "M"):  # complex, or a time
            raise TypeError
        scalar = value.item() if hasattr(value, "item") else value
        if isinstance(scalar, str | bytes | bytearray):
            raise TypeError
        number = float(scalar)
    except _CONVERSION_ERRORS:
        shape_suffix = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
        raise TypeError(
            f"{source_name} reported a {type(value).__name__}{shape_suffix} as '{name}'; "
            "expected a real scalar."
        ) from None
    return number if math.isfinite(number) else None


def _is_masked(value: Any) -> bool:
    """`item` returns the data under a mask, which is 0.0 for the mean of no unmasked elements."""
    if type(value).__name__ == "MaskedTensor":  # torch's mask marks the valid elements
        return not value.get_mask().item()
    masked_arrays = sys.modules.get("numpy.ma")
    return masked_arrays is not None and masked_arrays.is_masked(value) and value.size == 1


def has_test_name(metric: str) -> bool:
    return bool(_TEST_NAME.fullmatch(metric))


def normalize_epoch(epoch: float) -> float:
    """Remove floating-point noise from a number of epochs. Return an int if it is whole, for printing."""
    rounded = round(float(epoch), EPOCH_DECIMALS)
    return int(rounded) if rounded.is_integer() else rounded


def format_metrics(label: str, metrics: Metrics) -> str:
    values = " ".join(f"{name}={math.nan if value is None else value:.5g}" for name, value in metrics.items())
    return f"{label}: {values}" if values else ""
