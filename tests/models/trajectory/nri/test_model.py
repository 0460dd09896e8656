import copy
import itertools

import pytest
import torch

from orchestrator_models.trajectory.data.scenes import Timing
from orchestrator_models.trajectory.nri import NriSettings
from orchestrator_models.trajectory.nri.chunking import MAX_CHUNK_ELEMENTS
from tests.models.support import format_test_id, get_gradients, make_random_scenes, perturb_weights
from tests.models.trajectory.nri.reference import ReferenceNri, sample_gumbel_noise

OPTIONS = [
    {"observed": 19, "encoder_hidden": 7},
    {"observed": 8, "edge_types": 3, "skip_first": True, "teacher_forcing": 3, "learn_variance": False},
    {"observed": 14, "train_samples": 4, "teacher_forcing": 1, "temperature": 0.7},
    {"observed": 2, "skip_first": True, "straight_through": True, "teacher_forcing": 50},
    {"observed": 15, "edge_types": 1},
]
CASES = [
    {"encoder": encoder, "decoder": decoder, **options}
    for encoder, decoder, options in itertools.product(["mlp", "cnn"], ["mlp", "rnn"], OPTIONS)
]
CASES.append(
    {"encoder": "cnn", "decoder": "mlp", "observed": 22, "encoder_hidden": 64}
)  # large enough for the Fourier convolution
PREDICTED = 5


def build_model(observed, hidden=6, **options):
    return NriSettings(name="nri", hidden=hidden, **options).build(Timing(observed, PREDICTED, 4))


def count_parameters(module):
    return sum(weight.numel() for weight in module.parameters() if weight.requires_grad)


@pytest.mark.parametrize("case", CASES, ids=format_test_id)
def test_loss_gradients_and_running_statistics_equal_reference(case, monkeypatch):
    monkeypatch.setitem(MAX_CHUNK_ELEMENTS, "cpu", 200)  # splits the batch into chunks
    model = perturb_weights(build_model(**case))
    if case["encoder"] == "cnn":
        model.encoder.first_norm.weight.data[::2] *= -1  # turns max pooling into min pooling
    model_copy = copy.deepcopy(model)
    batch = make_random_scenes([4] * 3, case["observed"] + PREDICTED, torch.float64)

    torch.manual_seed(1)
    loss = model.loss(batch)
    torch.manual_seed(1)
    noise = sample_gumbel_noise(model.settings.train_samples, 3, 4, model.settings.edge_types, torch.float64)
    expected = ReferenceNri(model_copy, 4).loss(batch.states.unflatten(0, (3, 4)), noise)
    (loss / 1e5).backward()
    (expected / 1e5).backward()

    torch.testing.assert_close(loss, expected, rtol=1e-10, atol=0)
    torch.testing.assert_close(get_gradients(model), get_gradients(model_copy), rtol=1e-7, atol=1e-9)
    for (name, values), expected_values in zip(model.named_buffers(), model_copy.buffers(), strict=True):
        if "running" in name:
            torch.testing.assert_close(values, expected_values)


@pytest.mark.parametrize("case", CASES, ids=format_test_id)
@torch.no_grad()
def test_forecasts_of_mixed_scenes_equal_per_scene_reference(case, monkeypatch):
    monkeypatch.setitem(MAX_CHUNK_ELEMENTS, "cpu", 600)
    model = perturb_weights(build_model(**case)).eval()
    # A scene of 2 agents has few possible graphs, so some samples are duplicates; one of 5 has many.
    sizes, samples = [2, 5, 3], 6
    past = make_random_scenes(sizes, case["observed"], torch.float64)

    torch.manual_seed(1)
    forecast = model.forecast(past, samples)
    torch.manual_seed(1)
    for tracks, positions in zip(past.states.split(sizes), forecast.split(sizes), strict=True):
        noise = sample_gumbel_noise(samples, 1, len(tracks), model.settings.edge_types, torch.float64)
        expected = ReferenceNri(model, len(tracks)).forecast(tracks[None], noise)[0]
        torch.testing.assert_close(positions, expected, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("decoder", ["mlp", "rnn"])
def test_loss_of_mixed_scenes_equals_agent_weighted_reference(decoder):
    model = perturb_weights(build_model(8, decoder=decoder, train_samples=3)).eval()
    sizes = [3, 2, 5]
    batch = make_random_scenes(sizes, 8 + PREDICTED, torch.float64)

    torch.manual_seed(1)
    loss = model.loss(batch)
    torch.manual_seed(1)
    total = sum(
        size * ReferenceNri(model, size).loss(tracks[None], sample_gumbel_noise(3, 1, size, 2, torch.float64))
        for size, tracks in zip(sizes, batch.states.split(sizes), strict=True)
    )
    torch.testing.assert_close(loss, total / sum(sizes), rtol=1e-10, atol=0)


def test_parameter_counts_equal_published_values():
    default_model = build_model(49, hidden=256, learn_variance=False)
    mlp_rnn_model = build_model(49, hidden=256, encoder="mlp", decoder="rnn", skip_first=True)
    assert (
        count_parameters(default_model.encoder),
        count_parameters(default_model.decoder),
        count_parameters(default_model),
    ) == (933_379, 269_828, 1_203_207)
    assert (count_parameters(mlp_rnn_model.encoder), count_parameters(mlp_rnn_model.decoder)) == (
        710_146,
        727_300,
    )
    assert count_parameters(build_model(80, hidden=256, encoder="mlp").encoder) == 659_970 + 1024 * 80
    assert count_parameters(build_model(49, hidden=256)) == 1_203_207 + 1


def test_encoder_initialisation_matches_published_scheme():
    encoder = build_model(49, hidden=256).encoder
    assert encoder.first.weight.std().item() == pytest.approx((2 / (5 * 256)) ** 0.5, rel=0.03)
    edge_layer = encoder.classifier.edge_block.first
    assert edge_layer.weight.std().item() == pytest.approx((2 / (768 + 256)) ** 0.5, rel=0.01)
    assert torch.cat([encoder.first.bias, edge_layer.bias]).tolist() == pytest.approx([0.1] * 512)


@torch.no_grad()
def test_forecast_is_nan_if_encoder_diverged():
    model = build_model(8).eval()
    model.encoder.classifier.logits.bias[0] = torch.nan
    assert model.forecast(make_random_scenes([3], 8), 2).isnan().all()
