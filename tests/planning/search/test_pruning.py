"""Compares the pruning cutoffs with Optuna's pruners."""

import optuna
import pytest
from optuna.pruners import MedianPruner, SuccessiveHalvingPruner

from tests.planning.simulation import build_study, run_plan, simulate_job

EPOCHS = 10


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "pruner", "noise"),
    [
        ("median", MedianPruner(n_startup_trials=3), 2.0),
        # Optuna's halving ranks the latest value and Pruner the best so far, so use decreasing curves.
        ("halving", SuccessiveHalvingPruner(min_resource=1, reduction_factor=3), 0.001),
    ],
)
def test_pruning_epochs_match_optuna(name, pruner, noise, seed):
    search = {"trials": 40, "sampler": "random", "pruner": name, "parallel": 1}
    study = build_study(
        epochs=EPOCHS,
        seed=seed,
        config={"noise": noise},
        space={"x": {"low": -1.0, "high": 3.0}},
        search=search,
    )
    reference_study = optuna.create_study(pruner=pruner)
    stop_epochs = []

    def run_job(job):
        record = simulate_job(job)
        if job.trial.phase == "search":
            trial, expected_epoch = reference_study.ask(), EPOCHS
            for epoch, value in enumerate(simulate_job(job.model_copy(update={"cutoffs": {}})).curve[:-1], 1):
                trial.report(value, epoch)
                if (should_prune := trial.should_prune()) and trial.number >= 3:
                    expected_epoch = epoch
                    break
                if should_prune:  # before the third result, the trial continues and must enter every rung
                    for rung, rung_epoch in enumerate((1, 3, 9)):
                        reference_study._storage.set_trial_system_attr(
                            trial._trial_id, f"completed_rung_{rung}", record.curve[rung_epoch - 1]
                        )
            if expected_epoch == EPOCHS:
                reference_study.tell(trial, min(record.curve))
            else:
                reference_study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            stop_epochs.append((len(record.curve), expected_epoch))
        return record

    run_plan(study, train=run_job)
    assert all(actual == expected for actual, expected in stop_epochs)
    assert 10 < sum(actual < EPOCHS for actual, _ in stop_epochs) < 38


def test_pruning_starts_after_three_visible_results_and_grace_period():
    cutoffs = {}

    def run_job(job):
        cutoffs[job.trial.phase, job.trial.number] = sorted(job.cutoffs)
        return simulate_job(job)

    run_plan(
        build_study(epochs=30, space={"x": {"low": -1.0, "high": 3.0}}, search={"parallel": 2}),
        train=run_job,
    )
    assert [cutoffs["search", number] for number in range(5)] == [[]] * 4 + [list(range(3, 30))]
    assert not any(epochs for (phase, _), epochs in cutoffs.items() if phase == "final")
