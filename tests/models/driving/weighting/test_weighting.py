import copy

import pytest
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from orchestrator_models.driving.weighting.meta_gradient import compute_meta_objective
from tests.models.driving.reference import (
    compute_unrolled_meta_loss,
    compute_weights_and_losses,
    count_samples_per_scene,
)
from tests.models.driving.support import make_float64_examples
from tests.models.support import get_gradients, perturb_weights

LEARNING_RATE = 0.1
FOLDS = [[0, 1, 2], [3, 4], [5, 6]]
PATHS_WITH_CONTROL = ["SSSS", "SSSSSSSS", "SLSS", "SRSS", "SSPP", "PPSS", "random"]


class MentorStep:
    """One step in float64, with a random weighting network, since its zero initialisation can mask a bug."""

    def __init__(self, task, folds=FOLDS):
        self.multitask_model, self.mentor = (
            perturb_weights(task.trainer.multitask_model),
            task.trainer.weighting.double(),
        )
        for values in self.mentor.parameters():
            values.detach().normal_(std=0.4)
        self.folds = [make_float64_examples(task.splits["train"], fold) for fold in folds]
        self.samples_per_scene = count_samples_per_scene(self.folds, len(self.multitask_model.tasks))
        self.held_out_count = 1 if self.mentor.settings.single_split else len(folds)

    def compute_meta_loss(self):
        splits = [
            (fold, [training_fold for training_fold in self.folds if training_fold is not fold])
            for fold in self.folds
        ]
        return compute_unrolled_meta_loss(
            self.multitask_model,
            self.mentor,
            splits[: self.held_out_count],
            LEARNING_RATE,
            self.samples_per_scene,
        )

    def compute_fast_gradient(self):
        samples = [self.multitask_model.compute_sample_losses(fold) for fold in self.folds]
        raw_weights = self.mentor.compute_weights(samples)
        return LEARNING_RATE * self.compute_gradient(
            compute_meta_objective(
                self.multitask_model, self.folds, samples, raw_weights, self.held_out_count, LEARNING_RATE
            )
        )

    def compute_gradient(self, scalar):
        return parameters_to_vector(torch.autograd.grad(scalar, list(self.mentor.parameters())))


@pytest.mark.parametrize(
    ("config", "folds"),
    [
        ({"tarot.paths": PATHS_WITH_CONTROL}, FOLDS),
        ({"weighting.single_split": True}, FOLDS),
        ({"tarot.paths": []}, FOLDS[:2]),
    ],
    ids=["three folds", "single split", "no tasks"],
)
def test_meta_gradient_equals_unrolled_gradient(tiny_task, config, folds):
    step = MentorStep(tiny_task({"weighting.name": "mentor", **config}), folds)
    unrolled = step.compute_gradient(step.compute_meta_loss())
    assert unrolled.norm() > 1e-5
    assert (step.compute_fast_gradient() - unrolled).norm() < 1e-8 * unrolled.norm()


def test_meta_gradient_matches_finite_differences(tiny_task):
    step = MentorStep(tiny_task({"weighting.name": "mentor"}))
    gradient, start = step.compute_fast_gradient(), parameters_to_vector(step.mentor.parameters()).detach()
    for direction in torch.nn.functional.normalize(torch.randn(2, len(start), dtype=torch.float64)):
        losses = []
        for sign in (1, -1):
            vector_to_parameters(start + sign * 1e-6 * direction, step.mentor.parameters())
            losses.append(step.compute_meta_loss().item())
        assert (losses[0] - losses[1]) / 2e-6 == pytest.approx((gradient @ direction).item(), rel=1e-5)


def test_step_updates_weighting_network_before_computing_model_gradient(tiny_task):
    task = tiny_task({"weighting.name": "mentor"})
    step = MentorStep(task)
    model_before = copy.deepcopy(step.multitask_model.state_dict())
    network_before, meta_gradient = (
        parameters_to_vector(step.mentor.parameters()),
        step.compute_fast_gradient(),
    )
    report = step.mentor.compute_gradients(step.multitask_model, step.folds, LEARNING_RATE)

    torch.testing.assert_close(step.multitask_model.state_dict(), model_before, rtol=0, atol=0)
    assert not task.trainer.optimizer.state
    parameter_change, is_significant = (
        parameters_to_vector(step.mentor.parameters()) - network_before,
        meta_gradient.abs() > 1e-6,
    )
    torch.testing.assert_close(
        parameter_change[is_significant], -5e-3 * meta_gradient[is_significant].sign(), rtol=0.01, atol=0
    )

    actual = get_gradients(step.multitask_model)
    step.multitask_model.zero_grad()
    weights, losses = compute_weights_and_losses(
        step.multitask_model, step.mentor, step.folds, step.samples_per_scene
    )
    (weights.detach() @ losses).backward()
    torch.testing.assert_close(actual, get_gradients(step.multitask_model))
    assert report.weights.nansum().item() == pytest.approx(weights.sum().item() - 1)


def test_dropout_applies_to_model_step_only(tiny_task):
    steps = [
        MentorStep(tiny_task({"weighting.name": "mentor", "model.dropout": dropout}))
        for dropout in (0.0, 0.5)
    ]
    losses = [
        step.mentor.compute_gradients(step.multitask_model, step.folds, LEARNING_RATE).loss for step in steps
    ]
    torch.testing.assert_close(*(get_gradients(step.mentor) for step in steps))
    assert losses[0] != losses[1]


@pytest.mark.parametrize(
    ("weighting", "weights"),
    [
        ({"name": "equal"}, [1] * 6),
        ({"name": "fixed", "scale": 0.5, "weights": {"SLSS": 4, "SSSS": 0}}, [0, 0.5, 2, 0.5, 0.5, 0.5]),
        ({"name": "mentor", "lr": 1e-30}, [1] * 6),  # stays at its initial weights
    ],
)
def test_loss_is_forecast_loss_plus_weighted_task_means(tiny_task, weighting, weights):
    task = tiny_task({"weighting": weighting})
    multitask_model = task.trainer.multitask_model.double()
    parts = FOLDS if weighting["name"] == "mentor" else [range(7)]
    folds = [make_float64_examples(task.splits["train"], fold) for fold in parts]
    report = task.trainer.weighting.double().compute_gradients(multitask_model, folds, LEARNING_RATE)
    actual = get_gradients(multitask_model)

    multitask_model.zero_grad()
    samples = [multitask_model.compute_sample_losses(fold) for fold in folds]
    losses, tasks = (torch.cat([getattr(fold, name) for fold in samples]) for name in ("losses", "tasks"))
    sum(
        weight * losses[tasks == task_index].mean() for task_index, weight in enumerate([1, *weights])
    ).backward()
    torch.testing.assert_close(actual, get_gradients(multitask_model))
    assert report.weights.tolist() == pytest.approx(weights)
