"""Epochs to reach a target validation score, compared with Ray Tune's OptunaSearch with and without ASHA.

python -m benchmarks.search [--seeds 20] [--trials 32] [--epochs 20]

The actual searchers and schedulers train the three examples, on two slots and a simulated clock that counts
epochs. Ray is not started. Each range is quantized to 16 levels, so that learning curves can be cached.
"""

import argparse
import json
import math
import pkgutil
import statistics
import subprocess
from collections.abc import Callable, Generator, Iterator
from functools import cache, partial
from itertools import count, product, takewhile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import optuna
import torch
import uv
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, TrialScheduler
from ray.tune.search.optuna import OptunaSearch

from benchmarks.tune_peer import convert_space
from orchestrator.base.config_values import Params
from orchestrator.planning.jobs import Job, Record
from orchestrator.planning.plan import Plan
from orchestrator.study.loader import load_study
from orchestrator.study.model import Cell, Study
from orchestrator.study.space import Parameter

SLOT_COUNT = 2
LEVEL_COUNT = 16
DGL_SCRIPT = Path(__file__).parents[1] / "examples" / "communities" / "communities.py"
TASKS: dict[str, dict[str, Any]] = {
    "digits": {
        "task": "examples.digits.digits:Digits",
        "objective": {"metric": "loss", "mode": "min"},
        "space": {
            "lr": {"low": 1e-4, "high": 1.0, "log": True},
            "width": [4, 8, 16],
            "kernel": [1, 3],
            "batch_norm": [False, True],
        },
    },
    "boosting": {
        "task": "examples.boosting.boosting:Boosting",
        "objective": {"metric": "rmse", "mode": "min"},
        "space": {
            "learning_rate": {"low": 0.003, "high": 1.0, "log": True},
            "subsample": {"low": 0.2, "high": 1.0},
            "max_depth": [1, 2, 4],
        },
    },
    "communities": {
        "task": {"command": "communities.py"},  # not run: see `compute_dgl_curves`
        "objective": {"metric": "loss", "mode": "min"},
        "config": {"use_edges": True},
        "space": {"lr": {"low": 1e-4, "high": 1.0, "log": True}, "width": [2, 4, 8, 16, 32, 64]},
    },
}

# Yields once per epoch, and returns its score, or infinity if it cannot be selected.
TrainingRun = Generator[None, None, float]
TrainingRunIterator = Iterator[TrainingRun | None]  # None while the search is blocked
CurveFunction = Callable[[Params], list[float]]


def list_levels(parameter: Parameter) -> list[Any]:
    if parameter.kind != "float":
        return list(parameter.choices)
    return (np.geomspace if parameter.log else np.linspace)(
        parameter.low, parameter.high, LEVEL_COUNT
    ).tolist()


def quantize_value(parameter: Parameter, value: Any) -> Any:
    if parameter.kind != "float":
        return value
    levels = np.array(list_levels(parameter))
    return float(levels[np.abs(np.log(levels / value) if parameter.log else levels - value).argmin()])


def compute_dgl_curves(cell: Cell) -> dict[tuple[Any, ...], list[float]]:
    """Train every quantized configuration of the DGL example, in one process of its interpreter."""
    points = list(product(*map(list_levels, cell.space.parameters)))
    configs = [
        cell.build_config(dict(zip(cell.space.parameters_by_key, point, strict=True))) for point in points
    ]
    subprocess.run([uv.find_uv_bin(), "sync", "--quiet", "--script", DGL_SCRIPT], check=True)
    python = subprocess.check_output([uv.find_uv_bin(), "python", "find", "--script", DGL_SCRIPT], text=True)
    command = [python.strip(), "-m", "benchmarks.dgl_curves", str(cell.epochs)]
    curves = json.loads(subprocess.check_output(command, input=json.dumps(configs), text=True))
    return dict(zip(points, curves, strict=True))


def build_curve_function(study: Study) -> CurveFunction:
    [cell] = study.cells

    @cache
    def train_config(values: tuple[Any, ...]) -> list[float]:
        torch.manual_seed(0)
        config = cell.build_config(dict(zip(cell.space.parameters_by_key, values, strict=True)))
        context = SimpleNamespace(seed=0, device="cpu", epochs=cell.epochs)
        task = pkgutil.resolve_name(str(study.task))(config, context)
        scores = []
        for _ in range(cell.epochs):
            task.train_epoch()
            scores.append(float(task.evaluate("val")[study.objective.metric]))
        return scores

    get_scores = train_config if isinstance(study.task, str) else compute_dgl_curves(cell).__getitem__

    def get_curve(params: Params) -> list[float]:
        scores = get_scores(
            tuple(quantize_value(parameter, params[parameter.key]) for parameter in cell.space.parameters)
        )
        return np.nan_to_num(scores, nan=np.finfo(np.float32).max).tolist()

    return get_curve


def simulate_orchestrator(
    study_spec: dict[str, Any], get_curve: CurveFunction, seed: int, **search: Any
) -> TrainingRunIterator:
    plan = Plan(load_study(study_spec | {"seed": seed, "search": {"trials": 10_000, **search}}).study)

    def simulate_training(job: Job) -> TrainingRun:
        curve: list[float] = []
        for epoch, score in enumerate(get_curve(job.trial.params), start=1):
            curve.append(score)
            yield
            if min(curve) > job.cutoffs.get(epoch, math.inf):
                break
        best_score, is_complete = min(curve), len(curve) == job.epochs
        plan.record_result(
            Record(
                trial=job.trial,
                status="complete" if is_complete else "pruned",
                curve=list(curve),
                best_epoch=curve.index(best_score) + 1,
                validation={job.objective.metric: best_score},
            )
        )
        return best_score if is_complete else math.inf

    while True:
        job = plan.suggest_job()
        yield simulate_training(job) if job else None


def simulate_ray_tune(
    study_spec: dict[str, Any], get_curve: CurveFunction, seed: int, *, use_asha: bool
) -> TrainingRunIterator:
    [cell] = load_study(study_spec).study.cells
    space = convert_space([parameter.model_dump() for parameter in cell.space.parameters])
    searcher = OptunaSearch(OptunaSearch.convert_search_space(space), metric="loss", mode="min", seed=seed)
    scheduler = ASHAScheduler(metric="loss", mode="min", max_t=cell.epochs) if use_asha else FIFOScheduler()

    def simulate_training(name: str) -> TrainingRun:
        trial, best_score = SimpleNamespace(trial_id=name), math.inf
        scheduler.on_trial_add(None, trial)
        for epoch, score in enumerate(get_curve(searcher.suggest(name)), start=1):
            yield
            best_score = min(best_score, score)
            result = {"loss": best_score, "training_iteration": epoch}  # ranked by the best epoch, as in Plan
            if scheduler.on_trial_result(None, trial, result) == TrialScheduler.STOP:
                break
            searcher.on_trial_result(name, result)
        searcher.on_trial_complete(name, result)
        return best_score

    return (simulate_training(str(number)) for number in count())


def iter_progress(training_runs: TrainingRunIterator) -> Iterator[tuple[int, float]]:
    """Yield the total epoch count and the best score so far whenever a trial ends."""
    running: list[TrainingRun] = []
    epoch_count, best_score = 0, math.inf
    while True:
        while len(running) < SLOT_COUNT and (new_training := next(training_runs)):
            running.append(new_training)
        for training in list(running):
            try:
                next(training)
                epoch_count += 1
            except StopIteration as stop:
                running.remove(training)
                best_score = min(best_score, stop.value)
                yield epoch_count, best_score


def compare_methods(
    study_spec: dict[str, Any], get_curve: CurveFunction, seed_count: int, epoch_budget: int
) -> dict[str, float]:
    """Return each method's median epoch count to reach OptunaSearch's median score at `epoch_budget`."""
    methods = {
        "OptunaSearch": partial(simulate_ray_tune, use_asha=False),
        "With ASHA": partial(simulate_ray_tune, use_asha=True),
        "Defaults": simulate_orchestrator,
        "`pruner: halving`": partial(simulate_orchestrator, pruner="halving"),
    }
    histories = {
        name: [
            list(
                takewhile(
                    lambda point: point[0] <= epoch_budget, iter_progress(method(study_spec, get_curve, seed))
                )
            )
            for seed in range(seed_count)
        ]
        for name, method in methods.items()
    }
    target_score = sorted(history[-1][1] for history in histories["OptunaSearch"])[seed_count // 2]
    return {
        name: statistics.median(
            next((epoch_count for epoch_count, best_score in history if best_score <= target_score), math.inf)
            for history in seed_histories
        )
        for name, seed_histories in histories.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--trials", type=int, default=32, help="the budget, in unpruned trials")
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()
    torch.set_num_threads(1)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    epoch_budget = options.trials * options.epochs
    for index, (name, task) in enumerate(TASKS.items()):
        study_spec = task | {"epochs": options.epochs}
        epoch_counts = compare_methods(
            study_spec, build_curve_function(load_study(study_spec).study), options.seeds, epoch_budget
        )
        if index == 0:
            print(f"| Task | {' | '.join(epoch_counts)} |\n{'|---' * (1 + len(epoch_counts))}|")
        cells = (
            f"{epoch_count:.0f} ({epoch_counts['OptunaSearch'] / epoch_count:.1f}×)"
            if epoch_count <= epoch_budget
            else f"over {epoch_budget}"
            for epoch_count in epoch_counts.values()
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
