import copy

import pytest
import torch

from orchestrator_models.common.precision import make_autocast_context
from orchestrator_models.trajectory.data.scenes import Timing
from orchestrator_models.trajectory.dnri import DnriSettings
from orchestrator_models.trajectory.nri.chunking import MAX_CHUNK_ELEMENTS
from tests.models.support import format_test_id, get_gradients, make_random_scenes, perturb_weights
from tests.models.trajectory.dnri.reference import ReferenceDnri, sample_gumbel_noise

OPTIONS = [
    {"observed": 5, "encoder_hidden": 9, "kl_weight": 30.0},
    {"observed": 4, "edge_types": 3, "skip_first": True, "teacher_forcing": 1, "learn_variance": False},
    {"observed": 3, "train_samples": 4, "temperature": 0.7, "lstm_hidden": 3, "head_layers": 1},
    {"observed": 2, "straight_through": True, "teacher_forcing": 50, "head_hidden": 5},
]
CASES = [{"decoder": decoder, **options} for decoder in ("mlp", "rnn") for options in OPTIONS]
PREDICTED = 3
SIZES = [2, 4, 3]


def build_model(observed, hidden=8, variance=0.3, **options):
    settings = DnriSettings(name="dnri", hidden=hidden, variance=variance, **options)
    return settings.build(Timing(observed, PREDICTED, 3))


def count_parameters(module):
    return sum(weight.numel() for weight in module.parameters() if weight.requires_grad)


def build_scene_references(model, scenes):
    return [(ReferenceDnri(model, len(tracks)), tracks[None]) for tracks in scenes.states.split(SIZES)]


@pytest.mark.parametrize("case", CASES, ids=format_test_id)
def test_loss_gradients_and_running_statistics_equal_reference(case, monkeypatch):
    monkeypatch.setitem(MAX_CHUNK_ELEMENTS, "cpu", 700)  # chunks then differ in frames and scenes
    model = perturb_weights(build_model(**case))
    model_copy = copy.deepcopy(model)
    batch = make_random_scenes([4] * 3, case["observed"] + PREDICTED, torch.float64)
    tracks = batch.states.unflatten(0, (3, 4))

    torch.manual_seed(1)
    loss = model.loss(batch)
    torch.manual_seed(1)
    noise = sample_gumbel_noise(model, tracks, model.settings.train_samples, tracks.shape[2] - 1)
    expected = ReferenceDnri(model_copy, 4).loss(tracks, noise)
    loss.backward()
    expected.backward()

    torch.testing.assert_close(loss, expected, rtol=1e-10, atol=0)
    torch.testing.assert_close(get_gradients(model), get_gradients(model_copy), rtol=1e-7, atol=1e-10)
    for (name, values), expected_values in zip(model.named_buffers(), model_copy.buffers(), strict=True):
        if "running" in name:
            torch.testing.assert_close(values, expected_values)


@pytest.mark.parametrize("case", CASES, ids=format_test_id)
@torch.no_grad()
def test_forecasts_and_nll_of_mixed_scenes_equal_per_scene_reference(case, monkeypatch):
    monkeypatch.setitem(MAX_CHUNK_ELEMENTS, "cpu", 400)  # chunk boundaries then fall inside a sample
    model, observed = perturb_weights(build_model(**case)).eval(), case["observed"]
    windows = make_random_scenes(SIZES, observed + PREDICTED, torch.float64)

    torch.manual_seed(1)
    forecast, nll = model.forecast(windows.past(observed), 3), model.nll(windows, 2)
    torch.manual_seed(1)
    scenes = build_scene_references(model, windows)
    forecasts = [
        reference.forecast(tracks[:, :, :observed], sample_gumbel_noise(model, tracks, 3))[0]
        for reference, tracks in scenes
    ]
    bounds = [reference.nll(tracks, sample_gumbel_noise(model, tracks, 2))[0] for reference, tracks in scenes]
    torch.testing.assert_close(forecast, torch.cat(forecasts), rtol=1e-9, atol=1e-10)
    torch.testing.assert_close(nll, torch.cat(bounds), rtol=1e-9, atol=0)


@torch.no_grad()
def test_loss_of_mixed_scenes_equals_agent_weighted_reference():
    model = perturb_weights(build_model(4, train_samples=3)).eval()
    batch = make_random_scenes(SIZES, 4 + PREDICTED, torch.float64)

    torch.manual_seed(1)
    loss = model.loss(batch)
    torch.manual_seed(1)
    total = sum(
        reference.agent_count * reference.loss(tracks, sample_gumbel_noise(model, tracks, 3, 3 + PREDICTED))
        for reference, tracks in build_scene_references(model, batch)
    )
    torch.testing.assert_close(loss, total / sum(SIZES), rtol=1e-10, atol=0)


@torch.no_grad()
def test_nll_is_upper_bound_of_monte_carlo_estimate():
    model = perturb_weights(build_model(3, variance=0.02)).eval()
    windows = make_random_scenes([2], 3 + PREDICTED, torch.float64)
    windows.positions[:, 3:] = model.forecast(windows.past(3), 1)[:, 0]

    forecast_distribution = torch.distributions.Normal(
        model.forecast(windows.past(3), 2000), (model.log_variance / 2).exp()
    )
    log_densities = forecast_distribution.log_prob(windows.positions[:, None, 3:]).sum(dim=(0, 2, 3))
    assert model.nll(windows, 2000).sum() > -log_densities.exp().mean().log()


@torch.no_grad()
def test_edge_logits_equal_prior_at_last_observed_frame():
    model, past = perturb_weights(build_model(4)).eval(), make_random_scenes([3], 4, torch.float64)
    prior, _ = ReferenceDnri(model, 3).encode(past.states[None])
    torch.testing.assert_close(model.edge_logits(past), prior[0, :, -1])


@pytest.mark.parametrize("precision", ["float32", "bf16"])
@pytest.mark.parametrize("sizes", [[1], [1, 3]], ids=str)
def test_rnn_decoder_supports_single_agent_scenes_in_both_precisions(sizes, precision):
    model, batch = build_model(3, decoder="rnn", skip_first=True), make_random_scenes(sizes, 3 + PREDICTED)
    with make_autocast_context(precision, torch.device("cpu")):
        loss = model.loss(batch)
        with torch.no_grad():
            outputs = [loss, model.eval().forecast(batch.past(3), 2), model.nll(batch, 2)]
    outputs += torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    assert all(values.dtype == torch.float32 and values.isfinite().all() for values in outputs)


def test_parameter_counts_equal_published_values():
    default_model = build_model(8, hidden=256, learn_variance=False)
    assert (count_parameters(default_model.encoder), count_parameters(default_model)) == (883_716, 1_153_544)
    assert count_parameters(build_model(8, hidden=256, decoder="rnn")) == 1_611_016 + 1
    assert count_parameters(build_model(8, hidden=256, lstm_hidden=256, head_layers=1).encoder) == 1_714_692


@torch.no_grad()
def test_forecast_is_nan_if_prior_diverged():
    model = build_model(4).eval()
    model.encoder.prior_head.layers[-1].bias[0] = torch.nan
    assert model.forecast(make_random_scenes([3], 4), 2).isnan().all()
