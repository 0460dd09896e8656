"""`batch_size: auto`: the largest batch whose training step fits in the trial's fraction of GPU memory."""

import bisect
import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

import numpy as np
import torch

from .config import DEFAULT_BATCH_SIZE
from .trainer import Trainer

USABLE_MEMORY_FRACTION = 0.85  # leaves room for the CUDA context, the other splits and fragmentation

# Returns a context manager in which exceeding the limit raises `torch.OutOfMemoryError`.
MemoryLimit = Callable[[], AbstractContextManager[object]]


def choose_batch_size(trainer: Trainer, gpu_fraction: float) -> int:
    device = trainer.splits.device
    if device.type != "cuda":
        return DEFAULT_BATCH_SIZE
    return find_max_batch_size(
        trainer, partial(_limit_gpu_memory, USABLE_MEMORY_FRACTION * (gpu_fraction or 1.0))
    )


def find_max_batch_size(trainer: Trainer, limit_memory: MemoryLimit) -> int:
    """Probe on copies of the model and restore the RNG state, so that training is unaffected."""
    splits = trainer.splits
    # A batch of the scenes with the most agents is an upper bound on the memory of any shuffled batch.
    largest_first = np.argsort(-splits["train"].sizes, kind="stable")

    def exceeds_memory(batch_size: int) -> bool:
        try:
            with limit_memory():
                _run_probe_steps(trainer, largest_first[:batch_size])
        except torch.OutOfMemoryError:
            return True
        return False

    with torch.random.fork_rng(devices=[splits.device] if splits.device.type == "cuda" else []):
        batch_size = bisect.bisect_left(range(1, len(largest_first) + 1), True, key=exceeds_memory)
    if batch_size == 0:
        raise MemoryError(
            "batch_size: auto: a single scene does not fit in this trial's fraction of GPU memory. "
            "Increase resources.gpu or reduce the model size."
        )
    return batch_size


def _run_probe_steps(trainer: Trainer, scene_indices: np.ndarray) -> None:
    model = copy.deepcopy(trainer.model).train()
    probe_trainer = Trainer(
        model, trainer.splits, trainer.optimizer_settings, trainer.precision, trainer.total_epochs
    )
    # Run each update twice, since an optimizer allocates its state at the end of its first step.
    for update in 2 * list(probe_trainer.optimizers):
        probe_trainer.train_step(
            update, next(trainer.splits.iter_training_batches([scene_indices])), trainer.optimizer_settings.lr
        )


@contextmanager
def _limit_gpu_memory(fraction: float) -> Iterator[None]:
    """Make the allocator enforce `fraction`, so that a probe never takes memory from another trial."""
    previous_fraction = torch.cuda.get_per_process_memory_fraction()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(fraction)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(previous_fraction)
        torch.cuda.empty_cache()
