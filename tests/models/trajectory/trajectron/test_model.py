import copy
import math

import numpy as np
import pytest
import torch

from orchestrator_models.trajectory.data.scenes import Scenes, Timing
from orchestrator_models.trajectory.forecaster import Progress
from orchestrator_models.trajectory.trajectron import TrajectronSettings, decoder, mixture
from orchestrator_models.trajectory.trajectron import model as trajectron
from tests.models.support import format_test_id, get_gradients, make_random_scenes, make_task, perturb_weights
from tests.models.trajectory.trajectron.reference import ReferenceTrajectron

SMALL_SETTINGS = {"hidden": 6, "components": 3, "history_hidden": 5, "future_hidden": 4, "edge_hidden": 3}
CASES = [
    {"observed": 6},
    {
        "observed": 5,
        "acceleration": True,
        "edge_types": 3,
        "edge_ramp": 2,
        "neighbours": "mean",
        "kl_floor": 0.0,
    },
    {
        "observed": 2,
        "latent_variables": 3,
        "latent_classes": 2,
        "components": 1,
        "noise": 0.0,
        "dropout": 0.0,
    },
    {"observed": 4, "latent_draw": "z_best", "posterior_samples": 1, "kl_midpoint": 200, "kl_floor": 0.01},
]
PREDICTED = 3
SIZES = [2, 4, 1, 3]


def build_model(observed, predicted=PREDICTED, **options):
    """Build a model whose `radius` excludes some pairs and whose `max_step` clips some steps."""
    settings = TrajectronSettings(
        name="trajectron", **{**SMALL_SETTINGS, "radius": 0.9, "max_step": 1.5, **options}
    )
    model = settings.build(Timing(observed, predicted, 4))
    model.calibrate(make_random_scenes([3], 5), 1.0)
    return perturb_weights(model)


def count_parameters(**options):
    model = TrajectronSettings(name="trajectron", **options).build(Timing(8, 12, 4))
    return sum(weight.numel() for weight in model.parameters())


@pytest.fixture
def patch_chunk_size(monkeypatch):
    monkeypatch.setitem(decoder.MAX_CHUNK_ELEMENTS, "cpu", 100)


@pytest.mark.parametrize("case", CASES, ids=format_test_id)
def test_loss_and_gradients_equal_reference(case, patch_chunk_size):
    model = build_model(**case)
    model_copy = copy.deepcopy(model)
    batch = make_random_scenes([4] * 3, case["observed"] + PREDICTED, torch.float64)

    model.update_schedules(Progress(1.0, 2, steps_done=300))
    torch.manual_seed(1)
    loss = model.loss(batch)
    torch.manual_seed(1)
    expected = ReferenceTrajectron(model_copy).loss(batch.states.unflatten(0, (3, 4)), steps_done=300)
    for module, value in ((model, loss), (model_copy, expected)):
        for weight in module.parameters():
            weight.grad = torch.zeros_like(weight)
        value.backward()

    torch.testing.assert_close(loss, expected, rtol=1e-10, atol=0)
    torch.testing.assert_close(get_gradients(model), get_gradients(model_copy), rtol=1e-7, atol=1e-11)


@pytest.mark.parametrize("case", CASES, ids=format_test_id)
@torch.no_grad()
def test_forecasts_equal_reference(case, patch_chunk_size):
    model, past = build_model(**case).eval(), make_random_scenes([4] * 3, case["observed"], torch.float64)
    torch.manual_seed(1)
    forecast = model.forecast(past, 5)
    torch.manual_seed(1)
    expected = ReferenceTrajectron(model).forecast(past.states.unflatten(0, (3, 4)), 5)
    torch.testing.assert_close(forecast, expected, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("case", CASES, ids=format_test_id)
@torch.no_grad()
def test_nll_of_mixed_scenes_equals_per_scene_reference(case):
    model = build_model(**{"latent_classes": 2, **case}).eval()
    windows = make_random_scenes(SIZES, case["observed"] + PREDICTED, torch.float64)
    expected = [ReferenceTrajectron(model).nll(tracks[None]) for tracks in windows.states.split(SIZES)]
    torch.testing.assert_close(model.nll(windows, 20), torch.cat(expected), rtol=1e-10, atol=0)


@torch.no_grad()
def test_nll_is_upper_bound_if_latent_values_are_truncated(monkeypatch):
    model, windows = build_model(4).eval(), make_random_scenes(SIZES, 4 + PREDICTED, torch.float64)
    exact = model.nll(windows, 20)
    monkeypatch.setattr(trajectron, "MAX_LATENT_VALUES", 20)
    gaps = model.nll(windows, 20) - exact
    assert ((gaps > 0) & (gaps < 1)).all()


@torch.no_grad()
def test_nll_matches_density_of_forecast_samples():
    model = build_model(2, predicted=1, latent_classes=2, latent_variables=1, max_step=100.0).eval()
    model.scales.of_steps.deviation.copy_(torch.tensor([0.3, 0.1]))
    past = make_random_scenes([1], 2, torch.float64)
    samples = model.forecast(past, 5000)[0, :, 0]

    axis = torch.linspace(-6, 6, 41, dtype=torch.float64)
    grid = samples.mean(dim=0) + samples.std(dim=0) * torch.cartesian_prod(axis, axis)
    tracks = torch.cat([past.states.expand(len(grid), -1, -1), grid.repeat(1, 2)[:, None]], dim=1)
    masses = (-model.nll(Scenes(tracks, np.ones(len(grid), int)), 1)).exp() * (
        0.3 * samples.std(dim=0)
    ).prod()
    assert masses.sum() == pytest.approx(1, abs=0.005)
    torch.testing.assert_close(masses @ grid, samples.mean(dim=0), rtol=0, atol=0.02)
    torch.testing.assert_close(grid.T.cov(aweights=masses), samples.T.cov(), rtol=0.1, atol=0.003)


def test_log_density_and_gradients_are_finite_if_parameters_are_extreme():
    parameters = torch.tensor([0.0, 0, 0, -50, -50, 50]).view(6, 1, 1).requires_grad_()
    peak = mixture.compute_log_density(parameters, torch.zeros(2, 1))
    assert peak.item() == pytest.approx(20 - math.log(2 * math.pi * math.sqrt(1e-5)))
    mixture.compute_log_density(parameters, torch.tensor([[3.0], [-3.0]])).backward()
    assert parameters.grad.isfinite().all()


def test_scales_are_fitted_to_training_split_with_distances_in_data_units(tmp_path):
    task = make_task(tmp_path, {"model": {"name": "trajectron"}})
    scales, train, unit = task.model.scales, task.splits["train"], task.splits.normaliser.half_range[0]
    normalised = task.splits.normaliser.normalise_scenes(train)
    for values in (scales.compute_states(normalised), scales.compute_steps(normalised.positions)):
        assert values.mean(dim=(0, 1)).abs().max() < 1e-5
        assert (values.std(dim=(0, 1), correction=0) - 1).abs().max() < 1e-5
    lengths = train.positions.diff(dim=1).norm(dim=-1)
    assert (scales.radius * unit).item() == pytest.approx(7 * lengths.mean().item(), rel=1e-4)
    assert (scales.max_step * unit).item() == pytest.approx(lengths.max().item(), rel=1e-4)

    scales = make_task(tmp_path, {"model": {"name": "trajectron", "radius": 1.5, "max_step": 5}}).model.scales
    assert [(scales.radius * unit).item(), (scales.max_step * unit).item()] == pytest.approx([1.5, 5])


def test_schedules_and_clipping_equal_published_values():
    model = TrajectronSettings(name="trajectron").build(Timing(8, 12, 4))
    assert (model.kl_weight, model.temperature) == pytest.approx((0.002572, 2), rel=1e-3)
    model.update_schedules(Progress(0.5, 1, steps_done=8000))
    assert (model.kl_weight, model.temperature) == pytest.approx((0.50005, 0.8992), rel=1e-4)
    assert model.updates()[0].clip_value == 1


def test_parameter_counts_equal_published_values():
    assert (count_parameters(), count_parameters(acceleration=True)) == (136_936, 137_448)


@torch.no_grad()
def test_forecast_is_nan_if_prior_diverged():
    model = build_model(4).eval()
    model.prior[-1].bias[0] = torch.nan
    assert model.forecast(make_random_scenes([3], 4, torch.float64), 2).isnan().all()
