"""Tests whether bf16 changes test scores, by training each model in float32 and in bf16, on the same seeds.

    python -m benchmarks.precision [--models nri grin] [--seeds 5] [--longer 1] [--device cuda]

It takes about 10 minutes on one core. The results are in docs/reference/performance.md.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

import torch
from torch import Tensor

from orchestrator import Context
from orchestrator.base.metrics import Metrics, format_metrics
from orchestrator.report.statistics import (
    Estimate,
    ScoresBySeed,
    apply_holm_correction,
    compute_estimate,
    compute_paired_differences,
    run_t_test,
)
from orchestrator.tasks.class_task.trainable import ClassTrainable
from orchestrator_models.common.precision import Precision, get_native_precision, upcast_bfloat16
from orchestrator_models.trajectory import TrajectoryTask

SIGNIFICANCE_LEVEL = 0.05
METRICS = ["ade_20", "fde_20", "nll"]

BASE_CONFIG = {
    "data": {"name": "charged", "train_scenes": 3000, "test_scenes": 60, "history": 16},
    "optimizer": {"lr": 1e-2, "schedule": "cosine", "clip_norm": 1.0},
    "batch_size": 16,
    "scenes_per_epoch": 500,
}
LOWER_LR_CONFIG = {"optimizer": {**BASE_CONFIG["optimizer"], "lr": 5e-3}}
# Each model's epochs, `model` section and other overrides. All but dNRI take about the same time.
TRAINING_CONFIGS: dict[str, tuple[int, dict[str, Any], dict[str, Any]]] = {
    "nri": (3, {"encoder": "cnn", "decoder": "mlp", "hidden": 24, "variance": 2e-3}, {}),
    "dnri": (2, {"decoder": "rnn", "hidden": 24, "encoder_hidden": 16, "variance": 1e-2}, {"batch_size": 8}),
    "fqa": (3, {"hidden": 24, "queries": 4, "curriculum_share": 0.0}, LOWER_LR_CONFIG),
    "trajectron": (4, {"hidden": 48, "components": 4}, {}),
    "social_gan": (
        9,
        {"pooling_hidden": 32, "pooled_size": 16, "discriminator_hidden": 16, "discriminator_steps": 1},
        LOWER_LR_CONFIG,
    ),
    "grin": (6, {"hidden": 32}, {}),
}

PRODUCT_OPERATORS = [
    *(f"{name}{suffix}" for name in ("mm", "addmm", "bmm", "baddbmm") for suffix in ("", ".out")),
    *("addmm_", "baddbmm_", "convolution", "convolution_backward"),
]
EMULATION_NOTE = (
    "This CPU has no native bf16, so each bf16 product was emulated: computed from bf16 inputs, "
    "accumulated in float32 and rounded to bf16."
)


@contextmanager
def emulate_bf16_products() -> Iterator[None]:
    """Run bf16 products through float32 kernels, which are much faster on a CPU without native bf16."""
    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings(action="ignore"):  # torch warns when a kernel is overridden
            for name in PRODUCT_OPERATORS:
                library.impl(name, _build_float32_kernel(name), "CPU", with_keyset=True)
        yield


def _build_float32_kernel(name: str) -> Callable[..., Any]:
    original = torch.library.get_kernel(f"aten::{name}", "CPU").call_boxed

    def upcast(value: object) -> object:
        return upcast_bfloat16(value) if isinstance(value, Tensor) else value

    def kernel(keys: object, *inputs: Any, **options: Any) -> Any:
        if inputs[0].dtype != torch.bfloat16:
            return original(keys, *inputs, **options)
        result = original(
            keys, *map(upcast, inputs), **{key: upcast(value) for key, value in options.items()}
        )
        if (target := inputs[0] if name.endswith("_") else options.get("out")) is not None:
            return target.copy_(result)
        if isinstance(result, Tensor):
            return result.bfloat16()
        return tuple(None if gradient is None else gradient.bfloat16() for gradient in result)

    return kernel


def train_and_evaluate(
    epochs: int, config: dict[str, Any], seed: int, device: str, directory: Path
) -> Metrics:
    """Train for `epochs`, seeded like a final training run, and return the test metrics."""
    context = Context(seed, device, 1, epochs, METRICS[0], directory / "trial", directory / "cache")
    trainable = ClassTrainable(TrajectoryTask, {**BASE_CONFIG, **config}, context)
    trainable.build_task()
    for _ in range(epochs):
        trainable.task.train_epoch()
    return trainable.evaluate_split("test")


def _test_difference(scores: ScoresBySeed, reference_scores: ScoresBySeed) -> float | None:
    differences = list(compute_paired_differences(scores, reference_scores).values())
    return None if None in differences else run_t_test(differences)


def build_table_rows(metric: str, scores: Mapping[str, tuple[ScoresBySeed, ScoresBySeed]]) -> list[list[str]]:
    """Compare each model's float32 and bf16 `scores` with paired t-tests, Holm-corrected over the models."""
    p_values = {
        model: _test_difference(bf16_scores, float32_scores)
        for model, (float32_scores, bf16_scores) in scores.items()
    }
    corrected = apply_holm_correction(
        {model: p_value for model, p_value in p_values.items() if p_value is not None}
    )
    rows = []
    for model, (float32_scores, bf16_scores) in scores.items():
        difference, p_value = (
            compute_estimate(compute_paired_differences(bf16_scores, float32_scores)),
            corrected.get(model),
        )
        if difference.mean is None:
            conclusion = "diverged"
        elif p_value is None:
            conclusion = "differs" if difference.mean else "equal"
        else:
            conclusion = "differs" if p_value < SIGNIFICANCE_LEVEL else "within noise"
        cells = (
            _format_mean_std(compute_estimate(float32_scores)),
            _format_mean_std(compute_estimate(bf16_scores)),
            _format_interval(difference),
        )
        rows.append([metric, model, *cells, "" if p_value is None else f"{p_value:.2f}", conclusion])
    return rows


def _format_mean_std(estimate: Estimate) -> str:
    return "" if estimate.std is None else f"{estimate.mean:.3f} ± {estimate.std:.3f}"


def _format_interval(estimate: Estimate) -> str:
    mean = "" if estimate.mean is None else f"{estimate.mean:+.4f}"
    return mean if estimate.ci_low is None else f"{mean} [{estimate.ci_low:+.4f}, {estimate.ci_high:+.4f}]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=TRAINING_CONFIGS, default=list(TRAINING_CONFIGS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--longer", type=int, default=1, help="multiplier for the number of epochs")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    if options.seeds < 2 or options.longer < 1:
        parser.error(f"expected --seeds >= 2 and --longer >= 1, got {options.seeds} and {options.longer}")
    torch.set_num_threads(1)
    is_emulated = options.device == "cpu" and get_native_precision(torch.device("cpu")) != "bf16"

    def train_seeds(model: str, precision: Precision) -> dict[int, Metrics]:
        epochs, settings, overrides = TRAINING_CONFIGS[model]
        config, runs = {"model": {"name": model, **settings}, "precision": precision, **overrides}, {}
        with emulate_bf16_products() if is_emulated and precision == "bf16" else nullcontext():
            for seed in range(options.seeds):
                start = time.process_time()
                runs[seed] = train_and_evaluate(
                    options.longer * epochs, config, seed, options.device, Path(directory)
                )
                title = f"{model}, {precision}, seed {seed}, {time.process_time() - start:.1f} s"
                print(format_metrics(title, runs[seed]), file=sys.stderr, flush=True)
        return runs

    with TemporaryDirectory() as directory:
        baseline_scores = train_and_evaluate(
            0, {"model": {"name": "constant_velocity"}}, 0, options.device, Path(directory)
        )
        runs = {
            model: [train_seeds(model, precision) for precision in get_args(Precision)]
            for model in options.models
        }

    print("| Metric | Model | float32 | bf16 | bf16 − float32 [95% interval] | p | Verdict |")
    print("|---" * 7 + "|")
    for metric in METRICS:
        scores = {
            model: (
                {seed: float32_scores[seed][metric] for seed in float32_scores},
                {seed: bf16_scores[seed][metric] for seed in bf16_scores},
            )
            for model, (float32_scores, bf16_scores) in runs.items()
            if metric in float32_scores[0]
        }
        for row in build_table_rows(metric, scores):
            print(f"| {' | '.join(row)} |")
    baseline_summary = " and ".join(
        f"{metric} {baseline_scores[metric]:.3f}" for metric in METRICS if metric in baseline_scores
    )
    print(
        f"\nTest scores on Charged: mean ± standard deviation over {options.seeds} seeds. "
        f"Constant velocity has {baseline_summary}. "
        f"p is from a paired t-test, Holm-corrected over the models of each metric. "
        f"The significance level is {SIGNIFICANCE_LEVEL:.0%}."
    )
    if is_emulated:
        print(EMULATION_NOTE)


if __name__ == "__main__":
    main()
