"""What the smoke tests of all task types share."""

import time
from dataclasses import dataclass

from orchestrator.base.metrics import format_metrics
from orchestrator.tasks.trainable import EpochResult

SMOKE_TEST_EPOCHS = 2


@dataclass(frozen=True)
class SmokeMeasurement:
    """The cost of a training run of `epochs` epochs, without the costs that only the first one pays."""

    epochs: float
    startup_seconds: float
    epoch_seconds: float
    test_seconds: float  # what a final run spends after its last epoch
    file_bytes: float  # in the trial directory after the last epoch, without the logs
    state_bytes: float = 0  # a final run's checkpoint
    copied_bytes: float = 0  # the part of `file_bytes` that best/ duplicates for a final run
    output_bytes: float = 0  # the task's standard output
    assumption: str = ""  # a sentence, if a value could not be measured
    is_length_known: bool = True  # if False, a training run lasts longer than `epochs`

    @property
    def training_seconds(self) -> float:
        return self.startup_seconds + self.epochs * self.epoch_seconds


def print_epoch(epoch: float, result: EpochResult, start_time: float, objective_metric: str) -> None:
    seconds = time.monotonic() - start_time
    print(f"  epoch {epoch} ({seconds:.1f} s){format_metrics('  val', result.validation)}", flush=True)
    if result.validation[objective_metric] is None:
        print(f"  Note: {objective_metric} is not finite.")
