"""Times each trajectory model against its reference implementation: a training step and 100 forecasts.

    python -m benchmarks.models [MODEL...] [--size small] [--work step] [--set decoder=rnn] [--device cuda]

Both use the same weights. Run it from the repository root. The results are in docs/reference/performance.md.
"""

import argparse
import copy
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
import yaml
from torch import Tensor
from torch.utils import flop_counter

from benchmarks.reference_models import ADAPTER_BUILDERS, build_reference_updates, compute_reference_forecast
from benchmarks.timing import Workload, make_argument_parser, measure_median_milliseconds
from orchestrator import ConfigError
from orchestrator_models.common.precision import Precision, get_native_precision, make_autocast_context
from orchestrator_models.common.settings import parse_named_section
from orchestrator_models.trajectory.data.scenes import STATE_WIDTH, Scenes, Timing
from orchestrator_models.trajectory.forecaster import Forecaster, Progress, Update
from orchestrator_models.trajectory.registry import MODELS

FORECAST_SAMPLES = 100
PEAK_MATRIX_SIZE = {"cpu": 1024, "cuda": 8192}


@dataclass(frozen=True)
class ProblemSize:
    agents: int
    timing: Timing
    hidden: int | None  # None is the model's published width
    scenes: dict[str, int]  # the scene count of each workload


SIZES = {
    "small": ProblemSize(4, Timing(8, 12, 4), 32, {"step": 32, "forecast": 8}),
    "charged": ProblemSize(5, Timing(80, 20, 20), None, {"step": 32, "forecast": 4}),
    "nba": ProblemSize(11, Timing(40, 10, 10), None, {"step": 16, "forecast": 2}),
    # A held-out size: do not tune any model for it.
    "untuned": ProblemSize(7, Timing(30, 15, 6), 96, {"step": 12, "forecast": 3}),
}


def make_random_batch(size: ProblemSize, scene_count: int) -> Scenes:
    shape = (scene_count * size.agents, size.timing.observed + size.timing.predicted, STATE_WIDTH)
    return Scenes(2 * torch.rand(shape) - 1, np.full(scene_count, size.agents))


def build_step_workload(updates: Sequence[Update], batch: Scenes, fused: bool) -> Workload:
    """Return a workload that runs the forward pass, the backward pass and Adam for each of `updates`."""
    optimizers = {update: torch.optim.Adam(update.parameters, lr=1e-4, fused=fused) for update in updates}

    def step() -> None:
        for update in updates:
            optimizers[update].zero_grad()
            update.loss(batch).backward(inputs=update.parameters)
            optimizers[update].step()

    return step


def build_forecast_workload(
    model: Forecaster, forecast: Callable[[Scenes, int], Tensor], past: Scenes
) -> Workload:
    model.eval()
    return torch.no_grad()(lambda: forecast(past, FORECAST_SAMPLES))


def build_reference_workload(model: Forecaster, workload_name: str, batch: Scenes) -> Workload:
    if workload_name == "forecast":
        return build_forecast_workload(model, partial(compute_reference_forecast, model), batch)
    return build_step_workload(build_reference_updates(model), batch, fused=False)


def build_optimised_workload(
    model: Forecaster, workload_name: str, batch: Scenes, precision: Precision
) -> Workload:
    autocast = make_autocast_context(precision, batch.states.device)
    if workload_name == "forecast":
        return build_forecast_workload(model, autocast(model.forecast), batch)
    updates = model.updates()
    autocast_updates = {update: replace(update, loss=autocast(update.loss)) for update in updates}
    return build_step_workload([autocast_updates[update] for update in updates], batch, fused=True)


def count_matrix_flops(workload: Workload) -> int:
    """Count the FLOPs of the matrix products and convolutions in `workload`."""
    aten = torch.ops.aten
    # torch has no FLOP formulas for the in-place products.
    in_place = {aten.addmm_: aten.addmm, aten.baddbmm_: aten.baddbmm}
    flop_formulas = {
        name: flop_counter.flop_registry[out_of_place].__wrapped__ for name, out_of_place in in_place.items()
    }
    with flop_counter.FlopCounterMode(display=False, custom_mapping=flop_formulas) as counter:
        workload()
    return counter.get_total_flops()


def measure_table_row(
    name: str, size: ProblemSize, workload_name: str, options: argparse.Namespace
) -> list[str]:
    torch.manual_seed(0)
    device, hidden = options.device, options.hidden or size.hidden
    section = {"name": name, **({"hidden": hidden} if hidden else {}), **dict(options.set)}
    settings = parse_named_section(MODELS, section, "model")
    model = settings.build(size.timing).to(device)
    model.update_schedules(Progress(epochs_done=1000, epochs=1000, steps_done=0))  # past any curriculum
    batch = make_random_batch(size, options.batch_size or size.scenes[workload_name]).to(device)
    if workload_name == "forecast":
        batch = batch.past(size.timing.observed)

    optimised = [
        build_optimised_workload(copy.deepcopy(model), workload_name, batch, precision)
        for precision in list_precisions(device)
    ]
    # The peak is interleaved too, so that the ratio is unaffected by drift in the machine's speed.
    square = torch.rand(2 * [PEAK_MATRIX_SIZE[device.type]], device=device)
    peak_workload = partial(torch.mm, square, square)
    peak_time, reference_time, *optimised_times = measure_median_milliseconds(
        [peak_workload, build_reference_workload(model, workload_name, batch), *optimised],
        options.repeats,
        device,
    )
    peak_rate, achieved_rate = (
        count_matrix_flops(peak_workload) / peak_time,
        count_matrix_flops(optimised[0]) / optimised_times[0],
    )
    return [
        str(settings.hidden),
        str(len(batch)),
        f"{reference_time:.0f}",
        *(f"{duration:.0f} ({reference_time / duration:.1f}×)" for duration in optimised_times),
        f"{achieved_rate / peak_rate:.0%} of {peak_rate / 1e6:.0f}",
    ]


def list_precisions(device: torch.device) -> list[Precision]:
    return list(dict.fromkeys(["float32", get_native_precision(device)]))


def parse_model_setting(text: str) -> tuple[str, Any]:
    key, value = text.split("=", 1)
    return key, yaml.safe_load(value)


def main() -> None:
    parser = make_argument_parser(__doc__)
    parser.add_argument(
        "models", nargs="*", metavar="MODEL", help=f"any of {', '.join(ADAPTER_BUILDERS)}; default: all"
    )
    parser.add_argument("--size", action="append", choices=SIZES)
    parser.add_argument("--work", action="append", choices=["step", "forecast"])
    parser.add_argument("--set", action="append", type=parse_model_setting, default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    if unknown := set(options.models) - set(ADAPTER_BUILDERS):
        parser.error(
            f"no reference implementation of {', '.join(sorted(unknown))}. "
            f"Choose from: {', '.join(ADAPTER_BUILDERS)}."
        )
    torch.set_num_threads(options.threads)

    columns = ["Model", "Workload", "Size", "Width", "Scenes", "Reference, ms"]
    columns += [f"Optimised in {precision}, ms" for precision in list_precisions(options.device)]
    columns += ["Fraction of the float32 peak, GFLOP/s"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for name, workload_name, size in itertools.product(
        options.models or ADAPTER_BUILDERS, options.work or ["step", "forecast"], options.size or SIZES
    ):
        try:
            cells = measure_table_row(name, SIZES[size], workload_name, options)
        except ConfigError as error:
            parser.error(str(error))
        print(f"| {' | '.join([name, workload_name, size, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
