"""Times MENTOR's training step against its unrolled reference, and the fraction of an epoch spent loading.

    python -m benchmarks.mentor_step [--path data/av1_scenes] [--radius 50] [--ahead 0] [--folds 3]

Run it from the repository root. Without a path it uses generated towns.
The results are in docs/models/mentor.md.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import Workload, make_argument_parser, measure_median_milliseconds
from orchestrator import Context
from orchestrator_models.driving import DrivingTask
from orchestrator_models.driving.graph.settings import GraphSettings
from orchestrator_models.driving.inputs import Inputs
from orchestrator_models.driving.multitask_model import Examples
from orchestrator_models.driving.trainer import DEFAULT_CLIP_NORM, Trainer
from tests.models.driving.reference import (
    compute_unrolled_meta_loss,
    compute_weights_and_losses,
    count_samples_per_scene,
)

LEARNING_RATE = 1e-3
BATCH_COUNT = 4  # in the timed epoch


def make_example_factory(trainer: Trainer, scenes: np.ndarray) -> Callable[[], Examples]:
    """Load `scenes` once. Each call of the factory returns new inputs, so no index table is cached."""
    batch = trainer.scenes.make_batch(scenes, np.random.default_rng(0))
    futures = torch.from_numpy(trainer.scenes.futures[scenes]).to(trainer.device)
    return lambda: Examples(Inputs(batch, trainer.device), futures)


def build_shipped_step(trainer: Trainer, scenes: np.ndarray) -> Workload:
    folds = [
        make_example_factory(trainer, fold)
        for fold in np.array_split(scenes, trainer.config.weighting.batch_fold_count)
    ]
    return lambda: trainer.train_step([fold() for fold in folds], LEARNING_RATE)


def build_unrolled_step(trainer: Trainer, scenes: np.ndarray, network_only: bool) -> Workload:
    """Return the unrolled step on the same model, with all the scenes of a pass in one graph."""
    multitask_model, mentor = trainer.multitask_model, trainer.weighting
    folds = np.array_split(scenes, trainer.config.weighting.batch_fold_count)
    splits = [
        (make_example_factory(trainer, fold), make_example_factory(trainer, np.setdiff1d(scenes, fold)))
        for fold in folds
    ]
    make_full_batch = make_example_factory(trainer, scenes)
    samples_per_scene = count_samples_per_scene([make_full_batch()], len(multitask_model.tasks))

    def step() -> None:
        mentor.optimizer.zero_grad()
        loss = compute_unrolled_meta_loss(
            multitask_model,
            mentor,
            [(make_held_out(), [make_training()]) for make_held_out, make_training in splits],
            LEARNING_RATE,
            samples_per_scene,
        )
        loss.backward(inputs=list(mentor.parameters()) if network_only else None)
        mentor.optimizer.step()
        trainer.optimizer.zero_grad()
        weights, losses = compute_weights_and_losses(
            multitask_model, mentor, [make_full_batch()], samples_per_scene
        )
        (weights.detach() @ losses).backward()
        torch.nn.utils.clip_grad_norm_(multitask_model.parameters(), DEFAULT_CLIP_NORM, foreach=True)
        trainer.optimizer.step()

    return step


def measure_loading_fraction(trainer: Trainer) -> float:
    """Return the fraction of an epoch's CPU time spent reading, packing graphs and sampling pairs."""
    start = time.process_time()
    step_seconds = 0.0
    for _, folds in trainer.iter_batches():
        step_start = time.process_time()
        trainer.train_step(folds, LEARNING_RATE)
        step_seconds += time.process_time() - step_start
    return 1 - step_seconds / (time.process_time() - start)


def main() -> None:
    parser = make_argument_parser(__doc__, hidden=32, batch_size=32)
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--radius", type=float, default=GraphSettings().radius)
    parser.add_argument("--ahead", type=float, default=GraphSettings().ahead)
    parser.add_argument("--path", help="the directory of Argoverse scenes in Parquet format")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    scene_count = BATCH_COUNT * options.batch_size
    data = {"name": "argoverse_parquet" if options.path else "towns", "path": options.path}

    with tempfile.TemporaryDirectory() as directory:

        def build_trainer(weighting: str) -> Trainer:
            torch.manual_seed(0)
            config = {
                "data": {**data, "train_scenes": scene_count, "max_train_scenes": scene_count},
                "graph": {"radius": options.radius, "ahead": options.ahead},
                "model": {"name": "hgt", "hidden": options.hidden},
                "weighting": {"name": weighting, "folds": options.folds},
                "batch_size": options.batch_size,
            }
            context = Context(
                0, options.device.type, options.threads, 1, "min_fde", Path(directory), Path(directory)
            )
            return DrivingTask(config, context).trainer

        scenes = np.arange(options.batch_size)
        trainers = {weighting: build_trainer(weighting) for weighting in ("none", "equal", "mentor")}
        workloads = {name: build_shipped_step(trainer, scenes) for name, trainer in trainers.items()}
        workloads["unrolled"] = build_unrolled_step(build_trainer("mentor"), scenes, network_only=False)
        workloads["unrolled, pruned to the network"] = build_unrolled_step(
            build_trainer("mentor"), scenes, True
        )
        times = dict(
            zip(
                workloads,
                measure_median_milliseconds(list(workloads.values()), options.repeats, options.device),
                strict=True,
            )
        )
        print("| Step | ms | Relative to MENTOR | Loading fraction of an epoch |\n|---|---|---|---|")
        for name, duration in times.items():
            loading = f"{measure_loading_fraction(trainers[name]):.1%}" if name in trainers else ""
            print(f"| {name} | {duration:.0f} | {duration / times['mentor']:.2f} | {loading} |", flush=True)


if __name__ == "__main__":
    main()
