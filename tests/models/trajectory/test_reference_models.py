"""The benchmark baselines compute the same function as the optimised models."""

import pytest
import torch

from benchmarks.reference_models import (
    ADAPTER_BUILDERS,
    build_reference_updates,
    compute_reference_forecast,
    compute_reference_loss,
)
from orchestrator_models.trajectory.data.scenes import Timing
from orchestrator_models.trajectory.registry import MODELS
from tests.models.support import make_random_scenes


@pytest.mark.parametrize("name", ADAPTER_BUILDERS)
def test_reference_adapter_matches_model_forecast_and_trains_model_weights(name):
    model = MODELS[name](name=name, hidden=12).build(Timing(4, 2, 2)).double()
    batch = make_random_scenes([3, 3], 6, torch.float64)
    for reference, optimised in zip(build_reference_updates(model), model.updates(), strict=True):
        gradients = torch.autograd.grad(reference.loss(batch), optimised.parameters, materialize_grads=True)
        assert reference.name == optimised.name
        assert any(gradient.any() for gradient in gradients)

    with torch.no_grad():
        torch.manual_seed(1)
        expected = model.eval().forecast(batch.past(4), 1)
        torch.manual_seed(1)
        torch.testing.assert_close(
            compute_reference_forecast(model, batch.past(4), 1).reshape_as(expected), expected
        )


def test_reference_adapter_raises_if_scene_sizes_differ():
    model = MODELS["nri"](name="nri", hidden=4).build(Timing(4, 2, 2))
    with pytest.raises(ValueError, match=r"equal size, got sizes \[2, 4\]"):
        compute_reference_loss(model, make_random_scenes([2, 4], 6))
