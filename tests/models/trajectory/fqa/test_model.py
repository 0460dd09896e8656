import copy

import pytest
import torch

from orchestrator_models.trajectory.data.scenes import Timing
from orchestrator_models.trajectory.forecaster import Progress
from orchestrator_models.trajectory.fqa import FqaSettings
from tests.models.support import format_test_id, get_gradients, make_random_scenes, make_task, perturb_weights
from tests.models.trajectory.fqa.reference import ReferenceFqa

TIMING = Timing(observed=4, predicted=5, teacher_forcing=4)
SIZES = [4, 1, 3, 2, 4]
CASES = [
    {"inputs": "state"},
    {"inputs": "position", "cutoff": 0.8, "loss_on_past": False},
    {
        "hidden": 5,
        "queries": 3,
        "key_size": 2,
        "response_size": 1,
        "detach_features": False,
        "inertia": False,
    },
]


def build_model(**options):
    return FqaSettings(name="fqa", **options).build(TIMING)


def make_windows(sizes=SIZES):
    return make_random_scenes(sizes, TIMING.observed + TIMING.predicted, torch.float64)


@pytest.mark.parametrize(("epoch", "forced_frame_count"), [(0, 8), (2.5, 6), (9, 4)])
@pytest.mark.parametrize("case", CASES, ids=format_test_id)
def test_loss_and_gradients_equal_reference(case, epoch, forced_frame_count):
    model, batch = perturb_weights(build_model(**case)), make_windows()
    model.calibrate(batch, 1.0)
    model_copy = copy.deepcopy(model)
    model.update_schedules(Progress(epoch, epochs=10, steps_done=0))
    loss, expected = (
        model.loss(batch),
        ReferenceFqa(model_copy, SIZES).loss(batch.positions, forced_frame_count),
    )
    (loss / expected.detach()).backward()
    (expected / expected.detach()).backward()

    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(get_gradients(model), get_gradients(model_copy), rtol=1e-6, atol=1e-11)
    assert all(weight.grad.any() for weight in model.parameters())


@pytest.mark.parametrize("sizes", [SIZES, [3, 3], [1, 1]], ids=str)
@pytest.mark.parametrize("case", CASES, ids=format_test_id)
@torch.no_grad()
def test_every_sample_equals_reference_forecast(case, sizes):
    model, past = perturb_weights(build_model(**case)), make_windows(sizes).past(TIMING.observed)
    expected = ReferenceFqa(model, sizes).forecast(past.positions)
    torch.testing.assert_close(model.forecast(past, 3), torch.stack([expected] * 3, dim=1))


@torch.no_grad()
def test_forecast_is_accurate_if_two_tracks_coincide():
    model, past = build_model(), make_random_scenes([3], TIMING.observed)
    past.states[1] = past.states[0]
    forecast = model.forecast(past, 1)[:, 0]
    torch.testing.assert_close(forecast, ReferenceFqa(model, [3]).forecast(past.positions), rtol=0, atol=1e-3)


@pytest.mark.parametrize(("inputs", "parameters"), [("position", 28_256), ("state", 29_454)])
def test_parameter_counts_equal_published_values(inputs, parameters):
    assert sum(weight.numel() for weight in build_model(inputs=inputs).parameters()) == parameters


@pytest.mark.parametrize(
    ("fraction", "forced_frame_count"), [(None, [8, 7, 6, 5]), (0.5, [8, 6, 4, 4]), (0.0, [4, 4, 4, 4])]
)
def test_curriculum_reduces_teacher_forced_frames_each_epoch(fraction, forced_frame_count):
    model = build_model(curriculum_share=fraction)
    for epoch, expected in enumerate(forced_frame_count):
        model.update_schedules(Progress(epoch, epochs=4, steps_done=0))
        assert model.forced_frame_count == expected


@pytest.mark.parametrize("standardise", [True, False])
def test_motion_scales_are_fitted_to_training_split(standardise, tmp_path):
    task = make_task(tmp_path, {"model": {"name": "fqa", "standardise": standardise}})
    positions = task.splits.normaliser.normalise_scenes(task.splits["train"]).positions
    sizes = [values.square().mean().sqrt().item() for values in (positions, positions.diff(dim=1))]
    units = task.model.units
    assert [units.position.item(), units.step.item()] == pytest.approx(sizes if standardise else [1, 1])


def test_step_scale_is_one_if_agents_are_stationary():
    model, batch = build_model().double(), make_windows()
    batch.states[:] = batch.states[:, :1].clone()
    model.calibrate(batch, 1.0)
    assert model.units.step == 1 and model.loss(batch).isfinite()
