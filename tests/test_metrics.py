from decimal import Decimal

import numpy as np
import pytest
import torch

from orchestrator.base.metrics import convert_metrics


@pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors")
def test_masked_metric_is_missing_and_not_zero():
    values = {
        "masked mean": np.ma.array([1.0], mask=[True]).mean(),
        "masked element": np.ma.array([3.0], mask=[True]),
        "masked tensor": torch.masked.masked_tensor(torch.ones(2), torch.tensor([False, False])).mean(),
        "unmasked mean": np.ma.array([3.0, 9.0], mask=[False, True]).mean(),
        "unmasked tensor": torch.masked.masked_tensor(torch.ones(2), torch.tensor([False, True])).mean(),
        "decimal": Decimal("0.5"),
    }
    assert list(convert_metrics(values, "evaluate").values()) == [None, None, None, 3.0, 1.0, 0.5]


@pytest.mark.parametrize(
    "value",
    [
        np.ma.array([3.0, 4.0], mask=[True, True]),
        np.timedelta64(3, "ns"),
        np.clongdouble(2j),
        torch.ones(1, device="meta"),
        iter([1.0]),
        lambda: 1.0,
        [1.0],
        bytearray(b"1"),
        10**400,
    ],
    ids=lambda value: type(value).__name__,
)
def test_metric_that_is_no_real_scalar_is_rejected(value):
    with pytest.raises(TypeError, match=r"evaluate reported a .* as 'loss'; expected a real scalar"):
        convert_metrics({"loss": value}, "evaluate")
