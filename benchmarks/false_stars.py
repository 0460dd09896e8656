"""Measures how often two equally good arms get a star: python -m benchmarks.false_stars [SETTING...]

The real planner searches both arms, and the real analysis compares them. Only the training is replaced, by a
formula or by a table of the starter's real trainings. Each comparison has its own study seed.
"""

import argparse
import math
import random
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from orchestrator.base.task_types import Context
from orchestrator.planning.jobs import Record, Trial
from orchestrator.planning.plan import Plan
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.arm_tests import ArmTest
from orchestrator.report.comparisons import Comparisons
from orchestrator.store.manifest import Manifest
from orchestrator.study.loader import load_study
from orchestrator.study.model import Study

PROTOCOLS = [(1, 5), (1, 20), (5, 5), (5, 20), (10, 10)]  # the numbers of searches and of final seeds
EFFECT_DEVIATIONS = 2  # of the paired differences between two training runs of one configuration
PILOT_SEED_COUNT = 2_000
SEED_NOISE = 0.01
LEARNING_RATES = [round(10 ** (-3 + index / 4), 6) for index in range(9)]
WIDTHS = [16, 32, 64]
STARTER_SEED_COUNT, STARTER_EPOCHS = 24, 10
UNIT_SQUARE = {"x": {"low": 0.0, "high": 1.0}, "y": {"low": 0.0, "high": 1.0}}
STARTER_SPACE = {"lr": LEARNING_RATES, "width": WIDTHS}

type Losses = tuple[float, float]  # on the validation split and on the test split


@dataclass(frozen=True)
class Setting:
    train: Callable[[Trial], Losses]
    space: dict[str, Any]
    search: dict[str, Any]
    best_params: dict[str, Any]
    other_space: dict[str, Any] | None = None  # the second arm's, with the choices in another order


def build_simulation(*, curvature: float, other_optimum: tuple[float, float]) -> Callable[[Trial], Losses]:
    """The second optimum is the first or its mirror image, so both arms are equally good and hard."""

    def train(trial: Trial) -> Losses:
        optimum = (0.3, 0.3) if trial.arm == "a" else other_optimum
        loss = curvature * math.dist(optimum, (trial.params["x"], trial.params["y"])) ** 2
        generator = random.Random(f"{trial.arm} {trial.seed} {trial.params}")
        return loss + generator.gauss(0, SEED_NOISE), loss + generator.gauss(0, SEED_NOISE)

    return train


@cache
def train_starter(learning_rate: float, width: int, seed: int) -> Losses:
    import torch

    from orchestrator.commands.starters.task import Classifier

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    context = Context(seed, "cpu", 1, STARTER_EPOCHS, "loss", Path(), Path())
    task = Classifier({"depth": 3, "dropout": 0.0, "lr": learning_rate, "width": width}, context)
    curve = []
    for _ in range(STARTER_EPOCHS):
        task.train_epoch()
        curve.append((float(task.evaluate("val")["loss"]), float(task.evaluate("test")["loss"])))
    return min(curve)


def replay_starter(trial: Trial) -> Losses:
    """The arms differ only in their random streams, so each draws any of a configuration's real trainings."""
    seed = random.Random(f"{trial.arm} {trial.seed} {trial.params}").randrange(STARTER_SEED_COUNT)
    return train_starter(trial.params["lr"], trial.params["width"], seed)


STARTER = replay_starter, STARTER_SPACE, {"trials": 12}, {"lr": LEARNING_RATES[5], "width": 64}
SIMULATION = UNIT_SQUARE, {"trials": 16, "sampler": "random"}, {"x": 0.3, "y": 0.3}
SETTINGS = {
    "starter": Setting(*STARTER),
    "starter-other-stream": Setting(*STARTER, {key: values[::-1] for key, values in STARTER_SPACE.items()}),
    "shared-draws": Setting(build_simulation(curvature=0.2, other_optimum=(0.3, 0.3)), *SIMULATION),
    "other-optimum": Setting(build_simulation(curvature=0.2, other_optimum=(0.7, 0.7)), *SIMULATION),
    "steep": Setting(build_simulation(curvature=1.0, other_optimum=(0.7, 0.7)), *SIMULATION),
}


def build_study(setting: Setting, search_count: int, seed_count: int) -> Study:
    arms = {"a": {"space": setting.space}, "b": {"space": setting.other_space or setting.space}}
    keys = {
        "task": "unused.py:Task",
        "objective": {"metric": "loss", "mode": "min"},
        "arms": arms,
        "search": setting.search | {"replicates": search_count},
        "final": {"seeds": seed_count},
        "report": {"baseline": "a"},
    }
    return load_study(keys).study


def complete_study(study: Study, setting: Setting, records: list[Record]) -> None:
    """Add to `records` whatever the study lacks, as a run that is extended does."""
    plan = Plan(study, records)
    while not plan.is_finished:
        if plan.is_selection_complete:
            plan.selection_index = 0
        job = plan.suggest_job()
        assert job is not None
        validation_loss, test_loss = setting.train(job.trial)
        record = Record(
            trial=job.trial,
            status="complete",
            curve=[validation_loss],
            best_epoch=1,
            validation={"loss": validation_loss},
            test={"loss": test_loss} if job.trial.phase == "final" else None,
        )
        records.append(record)
        plan.record_result(record)


def compare_arms(study: Study, records: list[Record], effect: float) -> ArmTest:
    """Make the second arm better by `effect`, which changes no selection."""
    shifted = [
        record.model_copy(update={"test": {"loss": record.test["loss"] - effect}})
        if record.test and record.trial.arm == "b"
        else record
        for record in records
    ]
    return analyze_records(study, shifted).arm_tests["b"]["loss"]


def analyze_records(study: Study, records: list[Record]) -> RunAnalysis:
    fields = {"created": "", "study_file": None, "profiles": [], "test": True, "imports": []}
    manifest = Manifest(study=study, metrics={}, code={}, data={}, cells={}, **fields)
    return RunAnalysis(manifest, records, 1, Comparisons(), [])


def measure_seed_deviation(setting: Setting) -> float:
    trials = (
        Trial(arm="a", dataset="", phase="final", number=0, seed=seed, params=setting.best_params)
        for seed in range(PILOT_SEED_COUNT)
    )
    return math.sqrt(2) * statistics.stdev(setting.train(trial)[1] for trial in trials)


def measure_rates(
    setting: Setting, comparison_count: int, protocols: list[tuple[int, int]]
) -> dict[tuple[int, int], Counter[str]]:
    effect = EFFECT_DEVIATIONS * measure_seed_deviation(setting)
    studies = {protocol: build_study(setting, *protocol) for protocol in protocols}
    counts: dict[tuple[int, int], Counter[str]] = defaultdict(Counter)
    for study_seed in range(comparison_count):
        records: list[Record] = []
        for protocol, template in studies.items():
            study = template.replace_fields(seed=study_seed)
            complete_study(study, setting, records)
            null, alternative = (compare_arms(study, records, shift) for shift in (0, effect))
            counts[protocol].update(
                stars=null.has_star,
                differences=null.is_different,
                detections=alternative.get_conclusion("min") == "better",
            )
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", choices=SETTINGS)
    parser.add_argument("--count", type=int, default=1_000)
    arguments = parser.parse_args()
    print(f"At a true rate of 5%, the standard error is {math.sqrt(0.05 * 0.95 / arguments.count):.1%}.")
    for name in arguments.settings or SETTINGS:
        for (search_count, seed_count), counts in measure_rates(
            SETTINGS[name], arguments.count, PROTOCOLS
        ).items():
            stars, differences, detections = (
                f"{counts[key] / arguments.count:.1%}" for key in ("stars", "differences", "detections")
            )
            print(
                f"{name}, {search_count} searches, {seed_count} seeds: false stars {stars}, "
                f"p < 0.05 in {differences}, power {detections}",
                flush=True,
            )


if __name__ == "__main__":
    main()
