import numpy as np
import pytest
import torch

from orchestrator_models.trajectory.data.scenes import Scenes, Timing
from orchestrator_models.trajectory.grin import GrinSettings, rollout
from tests.models.support import get_gradients, load_dgl_reference, make_random_scenes, perturb_weights
from tests.models.trajectory.grin.reference import EdgeListGraph, compute_outputs

TIMING = Timing(observed=7, predicted=5, teacher_forcing=4)
SIZES = [4, 1, 3, 2, 4]
REFERENCE_CASES = load_dgl_reference("grin")
parametrize_reference_cases = pytest.mark.parametrize(
    "case", REFERENCE_CASES.values(), ids=list(REFERENCE_CASES)
)
# GraphConv computes its degrees in float32.
OUTPUT_TOLERANCE, GRADIENT_TOLERANCE = {"rtol": 1e-6, "atol": 1e-7}, {"rtol": 1e-5, "atol": 1e-8}


def build_model(hidden=6, **options):
    return GrinSettings(name="grin", hidden=hidden, **options).build(TIMING)


def make_windows(sizes=SIZES):
    return make_random_scenes(sizes, TIMING.observed + TIMING.predicted, torch.float64)


def load_case(case):
    model = GrinSettings(name="grin", **case["settings"]).build(Timing(**case["timing"])).double()
    model.load_state_dict(case["weights"])
    return model, Scenes(case["states"], np.array(case["sizes"]))


def patch_noise(monkeypatch, noise):
    def get_noise(*shape, **options):
        assert shape == noise.shape
        return noise

    monkeypatch.setattr(torch, "randn", get_noise)


@pytest.mark.parametrize("max_chunk_elements", [2**20, 100], ids=["unchunked", "chunked"])
@parametrize_reference_cases
def test_loss_and_gradients_equal_dgl_reference(case, max_chunk_elements, monkeypatch):
    monkeypatch.setitem(rollout.MAX_CHUNK_ELEMENTS, "cpu", max_chunk_elements)
    (model, batch), expected = load_case(case), case["outputs"]
    patch_noise(monkeypatch, case["train_noise"])
    loss = model.loss(batch)
    (loss / expected["loss"]).backward()

    torch.testing.assert_close(loss, expected["loss"], rtol=1e-6, atol=0)
    frozen_gradients = {} if case["settings"].get("learn_sigma", True) else {"log_sigma": None}
    torch.testing.assert_close(
        get_gradients(model), case["gradients"] | frozen_gradients, **GRADIENT_TOLERANCE
    )
    assert all(weight.grad.any() for weight in model.parameters() if weight.requires_grad)


@parametrize_reference_cases
@torch.no_grad()
def test_forecasts_and_nll_equal_dgl_reference(case, monkeypatch):
    (model, batch), expected = load_case(case), case["outputs"]
    patch_noise(monkeypatch, case["test_noise"])
    sample_count, past = case["test_noise"].shape[1], batch.past(model.timing.observed)
    torch.testing.assert_close(model.forecast(past, sample_count), expected["forecast"], **OUTPUT_TOLERANCE)
    torch.testing.assert_close(model.nll(batch, sample_count), expected["nll"], **OUTPUT_TOLERANCE)


@parametrize_reference_cases
def test_benchmark_baseline_equals_dgl_reference(case):
    outputs, gradients = compute_outputs(case, EdgeListGraph(case["sizes"]))
    torch.testing.assert_close(outputs, case["outputs"], **OUTPUT_TOLERANCE)
    torch.testing.assert_close(gradients, case["gradients"], **GRADIENT_TOLERANCE)


@pytest.mark.parametrize(
    ("options", "parameters"),
    [
        ({"z_dim": 2}, 151_949),
        ({"z_dim": 20, "latents": "z_G"}, 165_037),
        ({"z_dim": 20, "latents": "z_A"}, 222_893),
    ],
)
def test_parameter_counts_at_published_width_equal_expected_values(options, parameters):
    assert sum(weight.numel() for weight in build_model(hidden=128, **options).parameters()) == parameters


@torch.no_grad()
def test_attention_sums_to_one_if_scores_are_large():
    model, graph = build_model(), make_windows().graph
    weights = model.attention(1e3 * torch.randn(sum(SIZES), 2), graph)
    has_senders = (graph.agent_scene_sizes > 1).float()
    torch.testing.assert_close(graph.sum_incoming(weights), has_senders[:, None].expand(-1, 2))


@torch.no_grad()
def test_first_step_intention_affects_one_agent_and_relation_affects_all():
    model, past = perturb_weights(build_model()), make_windows([4]).past(TIMING.observed)
    hidden_state, prior = model.infer_prior(past)
    is_affected = {}
    for latent, columns in model.latent_slices.items():
        latent_samples = prior.sample(1).repeat(2, 1, 1)
        latent_samples[1, 2, columns] += 1
        futures = model.decode_positions(past, hidden_state, latent_samples)
        is_affected[latent] = ((futures[:, 0] - futures[:, 1]).abs().amax(dim=-1) > 1e-13).T.tolist()
    assert is_affected["z_A"][:2] == [[False, False, True, False], [True] * 4]
    assert is_affected["z_G"][0] == [True] * 4
