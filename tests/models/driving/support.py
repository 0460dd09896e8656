"""Small maps, scenes and tasks for the tests of the driving task."""

from functools import reduce

import numpy as np
import torch

from orchestrator import Context
from orchestrator.base.config_values import merge_values, nest_value
from orchestrator_models.driving import DrivingTask
from orchestrator_models.driving.data.scene import Lane, RoadMap
from orchestrator_models.driving.data.towns import Towns
from orchestrator_models.driving.inputs import Inputs
from orchestrator_models.driving.multitask_model import Examples

TINY_CONFIG = {
    "data": {"name": "towns", "train_scenes": 12, "val_scenes": 4, "test_scenes": 5},
    "graph": {"radius": 22.0, "ahead": 8.0},
    "model": {"name": "hgt", "hidden": 8, "heads": 2},
    "tarot": {"positives": 4},
    "batch_size": 6,
}


def make_tiny_config(changes):
    """Merge `changes`, whose keys may be dotted, into `TINY_CONFIG`."""
    return reduce(merge_values, (nest_value(key, value) for key, value in changes.items()), TINY_CONFIG)


def make_task(cache_directory, output_directory, config=None, *, seed=0, **context):
    """Build the task as the job runner does."""
    defaults = {"device": "cpu", "threads": 1, "epochs": 4, "objective": "min_fde"}
    torch.manual_seed(seed)
    context = Context(seed=seed, folder=output_directory, cache=cache_directory, **{**defaults, **context})
    return DrivingTask(make_tiny_config(config or {}), context)


def make_float64_examples(scenes, scene_indices, seed=0):
    batch = scenes.make_batch(np.array(scene_indices), np.random.default_rng(seed))
    futures = torch.from_numpy(scenes.futures[list(scene_indices)]).double()
    return Examples(Inputs(batch, torch.device("cpu"), torch.float64), futures)


def make_straight_lane(start, end, **links):
    return Lane(np.linspace(start, end, 3), **links)


def make_two_lane_map(oncoming, names_neighbours=True):
    """Return the supplement's example: segments 0 to 4 at (4i, 0), and 5 to 9 on the lane to their left."""
    a, b = ((-2, 0), (18, 0)), ((-2, 3.5), (18, 3.5))
    links = [{"left": 1}, {"left" if oncoming else "right": 0}] if names_neighbours else [{}, {}]
    lanes = [
        make_straight_lane(*a, **links[0]),
        make_straight_lane(*(b[::-1] if oncoming else b), **links[1]),
    ]
    return RoadMap(lanes, names_neighbours=names_neighbours)


def generate_town_scenes(count):
    towns = Towns(name="towns", train_scenes=count)
    return list(towns.read(towns.scene_names("train")))


def get_links(matrix):
    return set(zip(*(endpoints.tolist() for endpoints in matrix.nonzero()), strict=True))
