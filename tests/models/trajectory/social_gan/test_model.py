import copy

import pytest
import torch

from orchestrator import ConfigError
from orchestrator_models.trajectory import TrajectoryTask
from orchestrator_models.trajectory.data.scenes import Timing
from orchestrator_models.trajectory.social_gan import SocialGanSettings, generator
from tests.models.support import format_test_id, get_gradients, make_random_scenes, perturb_weights
from tests.models.trajectory.social_gan.reference import ReferenceSocialGan

TIMING = Timing(observed=4, predicted=5, teacher_forcing=4)
SIZES = [4, 1, 3, 2, 4]
SMALL_SETTINGS = {"hidden": 7, "noise_dim": 3, "embedding": 5, "discriminator_hidden": 6, "pooling_hidden": 9}
CASES = [
    {"train_samples": 4},
    {"train_samples": 1, "inputs": "step", "encoder_hidden": 4, "label_smoothing": "real"},
    {"train_samples": 3, "pooling": False, "variety_weight": 0.3, "label_smoothing": "none"},
    {"train_samples": 3, "noise_per": "agent", "variety_on": "positions", "discriminator_steps": 0},
]


def build_model(**options):
    return SocialGanSettings(name="social_gan", **options).build(TIMING)


def make_small_model_and_batch(case):
    model = perturb_weights(build_model(**SMALL_SETTINGS, **case))
    return model, make_random_scenes(SIZES, TIMING.observed + TIMING.predicted, torch.float64)


def sample_noise_and_labels(settings, samples):
    """Return the noise and the two labels that a model samples from seed 1, then reseed the RNG with 1."""
    torch.manual_seed(1)
    rows = len(SIZES) if settings.noise_per == "scene" else sum(SIZES)
    noise = torch.randn(rows, samples, settings.noise_dim, dtype=torch.float64)
    real_label = 0.7 + 0.5 * torch.rand(1, dtype=torch.float64) if settings.label_smoothing != "none" else 1
    fake_label = 0.3 * torch.rand(1, dtype=torch.float64) if settings.label_smoothing == "both" else 0
    torch.manual_seed(1)
    return noise, real_label, fake_label


def assert_same_loss_and_gradients(loss, network, expected, reference_network):
    loss.backward()
    expected.backward()
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(
        get_gradients(network), get_gradients(reference_network), rtol=1e-7, atol=1e-11
    )
    assert all(weight.grad.any() for weight in network.parameters())


@pytest.fixture(params=[2**20, 150], ids=["unchunked", "chunked"])
def patch_chunk_size(request, monkeypatch):
    for limits in (generator.MAX_POOLING_ELEMENTS, generator.MAX_DECODER_ELEMENTS):
        monkeypatch.setitem(limits, "cpu", request.param)


@pytest.mark.parametrize("case", CASES, ids=format_test_id)
def test_generator_loss_and_gradients_equal_reference(case, patch_chunk_size):
    model, batch = make_small_model_and_batch(case)
    model_copy = copy.deepcopy(model)
    noise, real_label, _ = sample_noise_and_labels(model.settings, case["train_samples"])
    expected = ReferenceSocialGan(model_copy, SIZES).compute_generator_loss(
        batch.positions, noise, real_label
    )
    assert_same_loss_and_gradients(
        model.compute_generator_loss(batch), model.generator, expected, model_copy.generator
    )


@pytest.mark.parametrize("case", CASES, ids=format_test_id)
def test_discriminator_loss_and_gradients_equal_reference(case):
    model, batch = make_small_model_and_batch(case)
    model_copy = copy.deepcopy(model)
    expected = ReferenceSocialGan(model_copy, SIZES).compute_discriminator_loss(
        batch.positions, *sample_noise_and_labels(model.settings, 1)
    )
    loss = model.compute_discriminator_loss(batch)
    assert_same_loss_and_gradients(loss, model.discriminator, expected, model_copy.discriminator)
    assert all(weight.grad is None for weight in model.generator.parameters())


@pytest.mark.parametrize("case", CASES, ids=format_test_id)
@torch.no_grad()
def test_forecasts_equal_reference(case, patch_chunk_size):
    model, batch = make_small_model_and_batch(case)
    past, (noise, _, _) = batch.past(TIMING.observed), sample_noise_and_labels(model.settings, 3)
    expected = ReferenceSocialGan(model, SIZES).forecast(past.positions, noise)
    torch.testing.assert_close(model.forecast(past, 3), expected)


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({"inputs": "step"}, [60_234, 25_265]),
        ({"inputs": "step", "pooling": False}, [16_634, 25_265]),
        ({}, [60_266, 25_297]),
    ],
)
def test_parameter_counts_equal_published_values(options, counts):
    discriminator, _, generator = build_model(**options).updates()
    assert [sum(map(torch.numel, update.parameters)) for update in (generator, discriminator)] == counts


def test_updates_are_two_discriminator_steps_then_clipped_generator_step():
    first, second, third = build_model().updates()
    assert first is second
    assert [(update.name, update.clip_norm) for update in (second, third)] == [
        ("discriminator", None),
        ("generator", 1.5),
    ]
    assert [update.name for update in build_model(discriminator_steps=0).updates()] == ["generator"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": 8}, r"model.noise_dim.*less than model.hidden \(8\), got 8"),
        ({"variety_weight": 0, "discriminator_steps": 0}, "model.variety_weight.*no loss"),
    ],
)
def test_validate_rejects_untrainable_settings(options, message):
    with pytest.raises(ConfigError, match=message):
        TrajectoryTask.validate({"data": {"name": "charged"}, "model": {"name": "social_gan", **options}})
