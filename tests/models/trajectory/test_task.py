import copy
import math

import numpy as np
import pytest
import torch
from scipy import stats

from orchestrator_models.common.precision import get_native_precision
from orchestrator_models.trajectory import evaluator
from orchestrator_models.trajectory.data.particles import Springs
from tests.models.support import (
    TINY_GRIN,
    TINY_NRI,
    TINY_SPRINGS,
    evaluate_seeded,
    make_task,
    make_tiny_data_config,
)


def test_test_split_is_loaded_on_first_use(tmp_path, monkeypatch):
    loaded, load = [], Springs.load
    monkeypatch.setattr(
        Springs, "load", lambda self, split, cache: loaded.append(split) or load(self, split, cache)
    )
    for _ in range(2):
        task = make_task(tmp_path)
        task.train_epoch()
        task.evaluate("val")
    assert loaded == ["train", "val"]
    task.evaluate("test")
    assert loaded == ["train", "val", "test"]


def test_normaliser_is_fitted_to_training_split(tmp_path):
    task = make_task(tmp_path, {"data": {**TINY_SPRINGS, "train_scenes": 1, "val_scenes": 50}})
    train, val = (
        task.splits.normaliser.normalise_scenes(task.splits[split]).states for split in ("train", "val")
    )
    assert (train.min().item(), train.max().item()) == pytest.approx((-1, 1))
    assert val.abs().max() > 1.1


def test_validation_draws_only_samples_required_by_objective(tmp_path):
    for objective, samples in [
        ("ade_1", {1}),
        ("edge_accuracy", {1}),
        ("fde_20", {1, 20}),
        ("agent_ade_100", {1, 20, 100}),
    ]:
        scores = make_task(tmp_path, objective=objective).evaluate("val")
        assert objective in scores
        assert {int(name.split("_")[-1]) for name in scores if name != "edge_accuracy"} == samples


def test_rejects_unknown_objective(tmp_path):
    with pytest.raises(ValueError, match="Did you mean 'ade_20'"):
        make_task(tmp_path, objective="ade20")


def test_scores_are_independent_of_evaluation_batch_size(tmp_path, monkeypatch):
    task = make_task(tmp_path)
    task.train_epoch()
    expected = evaluate_seeded(task, "test")
    monkeypatch.setitem(evaluator.PAIR_BATCH_SIZE, "cpu", 1)
    assert evaluate_seeded(task, "test") == pytest.approx(expected, rel=1e-5)


def test_edge_types_are_matched_on_validation_split(tmp_path):
    task = make_task(tmp_path)
    val, test = task.splits["val"], task.splits["test"]

    def fake_edge_logits(past):
        """Return the true relations on the val split, and swapped ones on the test split."""
        return torch.eye(2)[val.relations if len(past) == len(val) else 1 - test.relations]

    task.model.edge_logits = fake_edge_logits
    assert (task.evaluate("val")["edge_accuracy"], task.evaluate("test")["edge_accuracy"]) == (1, 0)


def test_scores_are_nan_if_model_diverged(tmp_path):
    task = make_task(tmp_path, {"optimizer": {"lr": 1e12}})
    assert not math.isfinite(task.train_epoch()["loss"])
    assert all(math.isnan(score) for score in task.evaluate("test").values())


def test_scores_are_nan_if_unused_weight_is_infinite(tmp_path):
    task = make_task(tmp_path)
    task.model.log_variance.data.fill_(math.inf)
    assert all(math.isnan(score) for score in task.evaluate("val").values())


def test_variance_changes_only_if_learned(tmp_path):
    for learn in (False, True):
        task = make_task(tmp_path, {"model": {**TINY_NRI, "learn_variance": learn}})
        task.train_epoch()
        assert (task.model.log_variance != torch.tensor(math.log(5e-5))) == learn


def test_training_does_not_mutate_loaded_state(tmp_path):
    task = make_task(tmp_path)
    task.train_epoch()
    state, expected = copy.deepcopy(task.state_dict()), copy.deepcopy(task.state_dict())
    task.load_state_dict(state)
    task.train_epoch()
    torch.testing.assert_close(
        state["optimizers"][0]["state"], expected["optimizers"][0]["state"], rtol=0, atol=0
    )


def test_precision_is_stored_decision_unless_configured(tmp_path):
    def decide(name, choose, *, per_config=False):
        return {("precision", False): "bf16"}[name, per_config]

    stored, fixed = (make_task(tmp_path, config, decide=decide) for config in ({}, {"precision": "float32"}))
    assert (stored.precision, fixed.precision) == ("bf16", "float32")
    assert 0 < abs(evaluate_seeded(stored, "val")["ade_20"] - evaluate_seeded(fixed, "val")["ade_20"]) < 0.01


@pytest.mark.parametrize(
    ("feature", "expected"),
    [("avx2", "float32"), ("avx512_f", "float32"), ("avx512_bf16", "bf16"), ("amx_bf16", "bf16")],
)
def test_native_precision_is_bf16_only_if_cpu_supports_it(feature, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {feature: True})
    assert get_native_precision(torch.device("cpu")) == expected


@pytest.mark.parametrize("objective", ["nll", "cmmd"])
def test_validation_computes_expensive_metric_only_as_objective_and_writes_no_file(objective, tmp_path):
    scores = make_task(tmp_path, {"model": TINY_GRIN}, objective=objective).evaluate("val")
    assert scores.keys() == {objective, "ade_1", "fde_1"}
    assert not (tmp_path / "trial").exists()


def test_rejects_cmmd_objective_if_agent_count_varies(ethucy_directory, tmp_path):
    with pytest.raises(ValueError, match="no metric 'cmmd'"):
        make_task(tmp_path, {"data": make_tiny_data_config("ethucy", ethucy_directory)}, objective="cmmd")


def test_nll_is_in_dataset_units(tmp_path):
    task = make_task(tmp_path, {"model": {**TINY_GRIN, "sigma": 0.3}})
    # With zero weights, every agent is stationary and the posterior equals the prior.
    for layer in (task.model.decoder.output_second, task.model.encoder.convolution):
        for weight in layer.parameters():
            weight.data.zero_()
    positions, sigma = task.splits["test"].positions, 0.3 * task.splits.normaliser.half_range[0]
    expected = -stats.norm.logpdf(positions[:, 6:], positions[:, 5:6], sigma).sum(axis=(1, 2)).mean()
    assert task.evaluate("test")["nll"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["springs", "ethucy"])
@torch.no_grad()
def test_predict_equals_evaluator_forecast_in_input_coordinates(tmp_path, ethucy_directory, name):
    task = make_task(
        tmp_path, {"data": make_tiny_data_config(name, ethucy_directory), "precision": "float32"}
    )
    scene, observed = task.splits["val"].select_scenes(np.array([0])), task.config.data.timing.observed
    torch.manual_seed(0)
    expected = task.splits.normaliser.denormalise_positions(
        task.model.eval().forecast(task.splits.get_normalised_past(scene), 3)
    )
    shift = 1e6 * (name == "ethucy")
    past = scene.states[:, :observed, : 4 if name == "springs" else 2].double().numpy() + shift
    torch.manual_seed(0)
    assert task.predict(past, 3) - shift == pytest.approx(expected.transpose(0, 1).numpy(), abs=1e-5)
    with pytest.raises(ValueError, match="expected finite values of shape"):
        task.predict(past[:, 1:])
