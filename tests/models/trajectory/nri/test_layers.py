"""The optimised layers of NRI and dNRI."""

import copy

import pytest
import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from orchestrator_models.common.precision import make_autocast_context
from orchestrator_models.trajectory.data.scenes import Timing
from orchestrator_models.trajectory.nri.batch_norm import ChunkedBatchNorm
from orchestrator_models.trajectory.nri.chunking import MAX_CHUNK_ELEMENTS
from orchestrator_models.trajectory.nri.convolution import build_convolution
from orchestrator_models.trajectory.nri.elu import SCRATCH_ELEMENTS, elu_
from orchestrator_models.trajectory.registry import MODELS
from tests.models.support import format_test_id, get_gradients, make_random_scenes, perturb_weights


@pytest.mark.parametrize(
    "settings", [{"name": "nri"}, {"name": "nri", "encoder": "mlp"}, {"name": "dnri"}], ids=format_test_id
)
def test_training_on_mixed_scenes_is_independent_of_chunk_size(settings, monkeypatch):
    unchunked = perturb_weights(
        MODELS[settings["name"]](**settings, hidden=6, variance=0.3).build(Timing(4, 3, 3))
    )
    chunked, batch = copy.deepcopy(unchunked), make_random_scenes([1, 3, 2, 1, 3, 1], 7, torch.float64)
    for model, max_chunk_elements in [(unchunked, 10**6), (chunked, 1)]:
        monkeypatch.setitem(MAX_CHUNK_ELEMENTS, "cpu", max_chunk_elements)
        torch.manual_seed(1)
        model.loss(batch).backward()
    torch.testing.assert_close(get_gradients(chunked), get_gradients(unchunked), rtol=1e-7, atol=1e-10)
    torch.testing.assert_close(chunked.state_dict(), unchunked.state_dict())


def test_chunked_batch_norm_is_accurate_if_mean_is_large():
    rows, norm = 100 + torch.randn(50, 3) / 10, ChunkedBatchNorm(3)
    scale, shift = norm.normalise_chunks(rows.split([30, 0, 1, 19])).scale_and_shift
    expected = functional.batch_norm(rows.double(), None, None, training=True).float()
    torch.testing.assert_close(rows * scale + shift, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize(("steps", "max_flop_ratio"), [(38, 0.6), (13, 0.6), (5, 1)])
def test_convolution_equals_conv1d_with_fewer_flops(steps, max_flop_ratio):
    layer, signal = torch.nn.Conv1d(128, 128, 5), torch.randn(40, steps, 128, requires_grad=True)
    with FlopCounterMode(display=False) as actual_counter:
        outputs = build_convolution(layer.weight, layer.bias, steps)(signal)
    with FlopCounterMode(display=False) as reference_counter:
        expected = layer(signal.mT).permute(2, 0, 1)
    assert actual_counter.get_total_flops() <= max_flop_ratio * reference_counter.get_total_flops()
    torch.testing.assert_close(outputs, expected)
    grad_outputs, inputs = torch.randn_like(expected) / 40, [signal, *layer.parameters()]
    torch.testing.assert_close(
        *(torch.autograd.grad(tensor, inputs, grad_outputs) for tensor in (outputs, expected))
    )


def test_elu_output_and_gradient_equal_torch_elu():
    extremes = torch.tensor([-torch.inf, -200, -1e-9, 0, 1e-9, 200, torch.inf, torch.nan])
    values = torch.cat([extremes, 3 * torch.randn(SCRATCH_ELEMENTS)]).requires_grad_()
    outputs = [elu_(values.clone()), functional.elu(values)]
    torch.testing.assert_close(*outputs, rtol=0, atol=2e-7, equal_nan=True)
    gradients = [torch.autograd.grad(tensor.sum(), values)[0][len(extremes) :] for tensor in outputs]
    torch.testing.assert_close(*gradients, rtol=0, atol=2e-7)


@pytest.mark.parametrize("name", ["nri", "dnri"])
def test_chunked_bf16_gradients_are_close_to_float32(name, monkeypatch):
    monkeypatch.setitem(MAX_CHUNK_ELEMENTS, "cpu", 600)
    model = MODELS[name](name=name, hidden=32).build(Timing(4, 3, 3))
    batch, gradients = make_random_scenes([4, 3, 5, 4], 7), []
    weights = list(model.encoder.parameters())
    for precision in ("bf16", "float32"):
        torch.manual_seed(1)
        with make_autocast_context(precision, torch.device("cpu")):
            loss = model.loss(batch)
        gradients.append(torch.cat([tensor.flatten() for tensor in torch.autograd.grad(loss, weights)]))
    assert 0 < (gradients[0] - gradients[1]).norm() < 0.1 * gradients[1].norm()
