"""The contract that every registered model must satisfy."""

import copy
import io
import math
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from orchestrator_models.common.precision import make_autocast_context
from orchestrator_models.trajectory import TrajectoryTask
from orchestrator_models.trajectory.data.scenes import Scenes, Timing
from orchestrator_models.trajectory.registry import DATASETS, MODELS
from tests.models.support import (
    ALL_MODEL_SETTINGS,
    TINY_SPRINGS,
    evaluate_seeded,
    format_test_id,
    make_random_scenes,
    make_task,
    make_tiny_data_config,
)

TIMING = Timing(observed=8, predicted=5, teacher_forcing=4)


def build_model(settings):
    return MODELS[settings["name"]](**settings).build(TIMING)


parametrize_models = pytest.mark.parametrize("settings", ALL_MODEL_SETTINGS, ids=format_test_id)
parametrize_trainable_models = pytest.mark.parametrize(
    "settings",
    [settings for settings in ALL_MODEL_SETTINGS if build_model(settings).updates()],
    ids=format_test_id,
)


@pytest.fixture
def shared_noise(monkeypatch):
    """Give every scene, agent and edge the same random samples, so that row order cannot matter."""

    def broadcast_across_rows(sample):
        def sample_one_row(row_count, *shape, **options):
            generator = torch.Generator().manual_seed(3)
            return sample(1, *shape, generator=generator, **options).expand(row_count, *shape).clone()

        return sample_one_row

    for name in ("rand", "randn"):
        monkeypatch.setattr(torch, name, broadcast_across_rows(getattr(torch, name)))


def make_mixed_size_past():
    states = np.random.default_rng(0).normal(0, 0.5, (12, TIMING.observed, 4))
    return Scenes(torch.from_numpy(states), np.array([3, 1, 6, 2]))


def record_test_forecasts(task):
    forecasts, forecast = [], task.model.forecast

    def record_forecast(past, samples):
        forecasts.append(forecast(past, samples))
        return forecasts[-1]

    task.model.forecast = record_forecast
    return evaluate_seeded(task, "test"), torch.cat(forecasts)


class SyncCounter(TorchDispatchMode):
    """Counts the operations that would synchronise with a GPU: reading a value or a shape, or a copy."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.counts = Counter()
        for name in ("tolist", "cpu"):  # on a CPU, these dispatch no operator
            monkeypatch.setattr(torch.Tensor, name, self.wrap_with_counter(name, getattr(torch.Tensor, name)))

    def wrap_with_counter(self, name, method):
        return lambda tensor: self.counts.update([name]) or method(tensor)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        aten = torch.ops.aten
        if operator in (aten.index.Tensor, aten.index_put_.default):
            is_sync = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            sync_tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags)
            # A 0-d tensor is a Python scalar, which is passed to a kernel as an argument.
            is_sync = sync_tags or (operator == aten.lift_fresh.default and args[0].dim())
        if is_sync:
            self.counts[str(operator)] += 1
        return operator(*args, **(kwargs or {}))


@parametrize_trainable_models
def test_training_step_does_not_synchronise_with_device(settings, ethucy_directory, tmp_path, monkeypatch):
    data = {**make_tiny_data_config("nba", ethucy_directory), "observed": 3, "predicted": 2}
    trainer = make_task(tmp_path, {"model": settings, "data": data}).trainer
    trainer.train_epoch(batch_size=2, max_scenes=4)  # warm-up: builds index tables and optimizer state
    with SyncCounter(monkeypatch) as sync_counter:
        losses = trainer.train_epoch(batch_size=2, max_scenes=4)
    # Per epoch: one copy of the batch indices, and one read of each mean loss.
    assert sync_counter.counts == {
        "aten.lift_fresh.default": 1,
        "aten._local_scalar_dense.default": len(losses),
    }
    assert all(optimizer.defaults["fused"] for optimizer in trainer.optimizers.values())


@parametrize_models
def test_seeded_forecast_is_independent_of_future_positions(settings, ethucy_directory, tmp_path):
    config = {"model": settings, "data": {"name": "ethucy", "path": str(ethucy_directory), "split": "eth"}}
    tracks = np.random.default_rng(0).normal(size=(20, 3, 2)).cumsum(axis=0)

    def evaluate_tracks(tracks):
        row_count = [(10 * frame, agent, *tracks[frame, agent]) for frame in range(20) for agent in range(3)]
        np.savetxt(ethucy_directory / "raw" / "biwi_eth.txt", row_count)
        return record_test_forecasts(make_task(tmp_path, config))

    scores, forecast = evaluate_tracks(tracks)
    tracks[8:] += 500
    shifted_scores, shifted_forecast = evaluate_tracks(tracks)
    assert torch.equal(forecast, shifted_forecast)
    assert shifted_scores["ade_20"] > scores["ade_20"] + 10


@parametrize_models
@torch.no_grad()
def test_forecast_is_independent_of_other_scenes_in_batch(settings, shared_noise):
    model, past = build_model(settings).double().eval(), make_mixed_size_past()
    batched = model.forecast(past, 4)
    unbatched = [model.forecast(past.select_scenes(np.array([scene])), 4) for scene in range(len(past))]
    assert batched.shape == (12, 4, TIMING.predicted, 2)
    torch.testing.assert_close(batched, torch.cat(unbatched))


@parametrize_models
@torch.no_grad()
def test_forecast_is_equivariant_to_agent_order(settings, shared_noise):
    model, past = build_model(settings).double().eval(), make_mixed_size_past()
    order = [2, 0, 1, 3, 9, 5, 4, 8, 6, 7, 11, 10]
    reordered = model.forecast(past.replace_states(past.states[order]), 4)
    torch.testing.assert_close(reordered, model.forecast(past, 4)[order])


@parametrize_trainable_models
@pytest.mark.parametrize("sizes", [[1], [1, 1], [2], [1, 4]], ids=str)
def test_training_accepts_any_scene_size(settings, sizes):
    model = build_model(settings)
    for update in model.updates():
        loss = update.loss(make_random_scenes(sizes, TIMING.observed + TIMING.predicted))
        gradients = torch.autograd.grad(loss, update.parameters, materialize_grads=True)
        assert all(values.isfinite().all() for values in [loss, *gradients, *model.buffers()])


@parametrize_models
@pytest.mark.parametrize("dataset", DATASETS)
def test_model_reports_described_metrics_on_every_dataset(settings, dataset, ethucy_directory, tmp_path):
    config = {
        "model": settings,
        "data": make_tiny_data_config(dataset, ethucy_directory),
        "scenes_per_epoch": 8,
    }
    task = make_task(tmp_path, config)
    losses = task.train_epoch()
    scores = task.evaluate("test")
    descriptions = TrajectoryTask.describe_metrics(config)
    assert scores.keys() == {
        name for name, description in descriptions.items() if not description.startswith("left empty")
    }
    assert all(math.isfinite(value) for value in [*losses.values(), *scores.values()])
    assert scores["agent_ade_100"] <= scores["ade_100"] + 1e-12 <= scores["ade_20"] + 2e-12


@parametrize_models
def test_resumed_training_equals_uninterrupted_training(settings, ethucy_directory, tmp_path):
    config = {
        "model": settings,
        "data": {"name": "ethucy", "path": str(ethucy_directory), "split": "merged", "rotate": True},
        "optimizer": {"schedule": "cosine", "clip_norm": 1.0},
        "scenes_per_epoch": 8,
    }
    uninterrupted = make_task(tmp_path, config)
    uninterrupted.train_epoch()
    checkpoint, generator = io.BytesIO(), torch.get_rng_state()
    torch.save(uninterrupted.state_dict(), checkpoint)
    evaluate_seeded(uninterrupted, "val")
    losses = [uninterrupted.train_epoch() for _ in range(2)]

    resumed = make_task(tmp_path, config, seed=5)
    checkpoint.seek(0)
    resumed.load_state_dict(torch.load(checkpoint, weights_only=True))
    torch.set_rng_state(generator)
    assert [resumed.train_epoch() for _ in range(2)] == losses
    torch.testing.assert_close(resumed.model.state_dict(), uninterrupted.model.state_dict(), rtol=0, atol=0)
    assert evaluate_seeded(resumed, "val") == evaluate_seeded(uninterrupted, "val")


@parametrize_trainable_models
def test_model_overfits_small_dataset(settings, tmp_path):
    config = {
        "model": settings,
        "data": {**TINY_SPRINGS, "train_scenes": 2, "particles": 3},
        "optimizer": {"lr": 1e-2, "schedule": "cosine", "clip_norm": 1.0},
    }
    task = make_task(tmp_path, config, epochs=200)
    for _ in range(200):
        task.train_epoch()
    train = task.splits["train"]
    past = task.splits.normaliser.normalise_scenes(train.past(6))
    with torch.no_grad():
        forecast = task.splits.normaliser.denormalise_positions(task.model.eval().forecast(past, 1))[:, 0]
    future = train.positions[:, 6:]
    stationary_error = (train.positions[:, 5:6] - future).norm(dim=-1).mean()
    assert (forecast - future).norm(dim=-1).mean() < 0.15 * stationary_error


@parametrize_trainable_models
def test_bf16_outputs_are_float32_and_close_to_float32_results(settings):
    model = build_model(settings)
    batch = make_random_scenes([4, 3, 5, 4], TIMING.observed + TIMING.predicted)

    def run_step(precision):
        model_copy = copy.deepcopy(model)
        update = model_copy.updates()[0]
        torch.manual_seed(1)
        with make_autocast_context(precision, torch.device("cpu")):
            loss = update.loss(batch)
            with torch.no_grad():
                forecast = model_copy.eval().forecast(batch.past(TIMING.observed), 3)
        gradients = torch.autograd.grad(loss, update.parameters, materialize_grads=True)
        return loss, torch.cat([gradient.flatten() for gradient in gradients]), forecast

    loss, gradient, forecast = run_step("bf16")
    exact_loss, exact_gradient, exact_forecast = run_step("float32")
    assert loss.dtype == gradient.dtype == forecast.dtype == torch.float32
    assert loss != exact_loss
    assert loss.item() == pytest.approx(exact_loss.item(), rel=0.005)
    assert (gradient - exact_gradient).norm() < 0.05 * exact_gradient.norm()
    assert (forecast - exact_forecast).abs().mean() < 0.005


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@parametrize_models
def test_gpu_scores_match_cpu_scores(settings, tmp_path):
    config = {"model": settings, "batch_size": "auto", "data": {**TINY_SPRINGS, "test_scenes": 200}}
    on_gpu = make_task(tmp_path, config, device="cuda", gpu_share=0.25)
    on_gpu.train_epoch()
    on_cpu = make_task(tmp_path, config)
    on_cpu.model.load_state_dict(on_gpu.model.state_dict())
    assert on_gpu.batch_size == TINY_SPRINGS["train_scenes"]
    assert on_gpu.evaluate("test")["ade_100"] == pytest.approx(on_cpu.evaluate("test")["ade_100"], rel=0.05)
