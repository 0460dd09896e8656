from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch

from orchestrator_models.trajectory.batch_size import find_max_batch_size
from tests.models.support import evaluate_seeded, make_task


@contextmanager
def simulate_memory_limit(max_bytes):
    """Count the bytes saved for the backward pass, and raise as a GPU allocator would above `max_bytes`."""
    usage = {"current": 0, "peak": 0}

    def pack_tensor(tensor):
        usage["current"] += tensor.nbytes
        usage["peak"] = max(usage["peak"], usage["current"])
        if usage["current"] > max_bytes:
            raise torch.OutOfMemoryError("simulated")
        return tensor.detach()

    def unpack_tensor(tensor):
        usage["current"] = 0
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack_tensor, unpack_tensor):
        yield usage


def measure_peak_bytes(task, scene_indices):
    with simulate_memory_limit(float("inf")) as usage:
        batch = next(task.splits.iter_training_batches([np.array(scene_indices)]))
        task.trainer.train_step(task.trainer.updates[0], batch, learning_rate=1e-3)
    return usage["peak"]


@pytest.mark.parametrize("batch_size", [1, 7, 12])
def test_search_finds_largest_batch_within_limit(batch_size, tmp_path):
    task = make_task(tmp_path)
    peak_bytes = measure_peak_bytes(task, range(batch_size))
    assert find_max_batch_size(task.trainer, partial(simulate_memory_limit, peak_bytes)) == batch_size
    if batch_size > 1:
        assert (
            find_max_batch_size(task.trainer, partial(simulate_memory_limit, peak_bytes - 1))
            == batch_size - 1
        )


def test_search_uses_scenes_with_most_agents(ethucy_directory, tmp_path):
    task = make_task(tmp_path, {"data": {"name": "ethucy", "path": str(ethucy_directory), "split": "merged"}})
    by_size = np.argsort(task.splits["train"].sizes)
    max_bytes = measure_peak_bytes(task, by_size[-3:])
    assert measure_peak_bytes(task, by_size[:4]) < max_bytes
    assert find_max_batch_size(task.trainer, partial(simulate_memory_limit, max_bytes)) == 3


def test_search_raises_if_single_scene_exceeds_limit(tmp_path):
    with pytest.raises(MemoryError, match="a single scene does not fit"):
        find_max_batch_size(make_task(tmp_path).trainer, partial(simulate_memory_limit, 100))


def test_search_does_not_affect_training(tmp_path):
    results = []
    for runs_probe in (False, True):
        task = make_task(tmp_path)
        if runs_probe:
            find_max_batch_size(task.trainer, partial(simulate_memory_limit, 500_000))
        results.append((task.train_epoch(), evaluate_seeded(task, "val")))
    assert results[0] == results[1]


def test_auto_is_decided_per_config_and_uses_default_on_cpu(tmp_path):
    decisions = {}

    def decide(name, choose, *, per_config=False):
        decisions[name, per_config] = choose()
        return 3

    task = make_task(tmp_path, {"batch_size": "auto", "precision": "float32"}, decide=decide)
    task.train_epoch()
    assert decisions == {("batch_size", True): 128}
    assert task.trainer.steps_done == 12 / 3
