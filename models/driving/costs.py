"""A model's inference time and parameter counts.

Timings are not reproducible, so they are saved in the training run's directory and appear in no table.
"""

import json
import statistics
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from .evaluator import Evaluator

COSTS_FILE_NAME = "costs.json"
TIMED_SCENE_COUNT = 50


@dataclass(frozen=True)
class ModelCosts:
    min_fde: float
    milliseconds: float  # the median time to forecast a batch of one preprocessed scene
    device: str
    parameters: int
    training_parameters: int  # of the heads and the weighting network, which inference does not use

    def save(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / COSTS_FILE_NAME).write_text(json.dumps(asdict(self), indent=2))

    @classmethod
    def load(cls, directory: Path) -> ModelCosts:
        return cls(**json.loads((directory / COSTS_FILE_NAME).read_text()))


def count_parameters(*modules: nn.Module) -> int:
    return sum(parameter.numel() for module in modules for parameter in module.parameters())


def measure_inference_milliseconds(evaluator: Evaluator) -> float:
    # With one thread, CPU time equals wall time without the delays that other trials cause.
    is_single_threaded = evaluator.device.type == "cpu" and torch.get_num_threads() == 1
    clock = time.thread_time if is_single_threaded else time.perf_counter
    durations = []
    for scene_index in np.linspace(0, len(evaluator.splits["test"]) - 1, TIMED_SCENE_COUNT, dtype=np.int64):
        start = clock()
        evaluator.forecast("test", np.array([scene_index]))
        durations.append(1000 * (clock() - start))
    return statistics.median(durations)
