"""The evaluation protocol that all driving models share."""

import math
from collections.abc import Collection, Iterator

import numpy as np
import torch

from orchestrator import Split, log_examples

from ..common.ranges import chunk_by_cost
from ..common.splits import DataSplit
from ..common.training import has_diverged
from . import metrics
from .cache.splits import Splits
from .config import DrivingConfig
from .data.scene import RoadMap
from .forecaster import Forecaster
from .graph.scene_graph import POSITION_SCALE_METRES
from .inputs import Inputs
from .multitask_model import MultitaskModel
from .tarot.auc import ScoredPairs, compute_aucs, describe_aucs
from .tarot.settings import RANDOM_TASK

EDGE_BATCH_SIZE = {"cpu": 2**15, "cuda": 2**20}  # sized to fit a CPU cache or to saturate a GPU
MAX_AUC_SCENES = 1000  # evenly spaced over the split


def describe_metrics(config: DrivingConfig) -> dict[str, str]:
    paths = [task for task in config.trained_tasks if task != RANDOM_TASK]
    return metrics.describe_metrics(config.data.convention) | describe_aucs(paths)


class Evaluator:
    def __init__(
        self, model: Forecaster, multitask_model: MultitaskModel | None, splits: Splits, device: torch.device
    ) -> None:
        self.model, self.multitask_model, self.splits, self.device = model, multitask_model, splits, device

    @torch.no_grad()
    def evaluate(self, split: Split, metric_names: Collection[str]) -> dict[str, float]:
        scenes, source = self.splits[split], self.splits.source

        def read_maps(scene_indices: list[int]) -> Iterator[RoadMap]:
            scene_names = source.scene_names(split)
            return (scene.road_map for scene in source.read([scene_names[index] for index in scene_indices]))

        positions, probabilities = self.forecast(split, np.arange(len(scenes)))
        drivable_areas = metrics.DrivableAreas(
            [scenes.drivable_areas[scene] for scene in range(len(scenes))], read_maps
        )
        evaluation = metrics.compute_metrics(
            positions,
            probabilities,
            scenes.futures,
            scenes.slices,
            source.convention,
            drivable_areas,
            metric_names=metric_names,
        )
        if split == "test":
            log_examples(
                evaluation.scene_scores,
                groups=source.list_recordings(split),
                weights=evaluation.scene_weights,
            )
        scores = evaluation.scores
        if self.multitask_model and describe_aucs(list(self.multitask_model.tasks)).keys() & metric_names:
            evaluation_pairs, training_pairs = (
                self._score_pairs(self.multitask_model, split_name) for split_name in (split, "train")
            )
            for task in self.multitask_model.tasks:
                scores |= compute_aucs(task, evaluation_pairs[task], training_pairs[task])
        # A non-finite weight does not affect the scores if its relation is absent from this split.
        is_diverged = has_diverged(self.model.parameters())
        return {
            name: math.nan if is_diverged else value for name, value in scores.items() if name in metric_names
        }

    @torch.no_grad()
    def forecast(self, split: Split, scene_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return positions, [scenes, modes, predicted, 2], and probabilities, [scenes, modes]."""
        self.model.eval()
        forecasts = [self.model(inputs) for inputs in self._iter_inputs(split, scene_indices)]
        positions, logits = (torch.cat(column).cpu() for column in zip(*forecasts, strict=True))
        return positions.numpy(), logits.softmax(dim=1).numpy()

    def _score_pairs(self, multitask_model: MultitaskModel, split: DataSplit) -> dict[str, ScoredPairs]:
        """Score pairs sampled with a fixed seed, so that runs differ only in their models."""
        scene_count = len(self.splits[split])
        scene_indices = np.arange(0, scene_count, math.ceil(scene_count / MAX_AUC_SCENES))
        columns = []
        for inputs in self._iter_inputs(split, scene_indices, np.random.default_rng(0)):
            pairs, midpoints = inputs.batch.pairs, POSITION_SCALE_METRES * inputs.batch.lanes[:, :2]
            assert pairs is not None
            distances = np.linalg.norm(midpoints[pairs.first] - midpoints[pairs.second], axis=1)
            _, pair_embeddings = multitask_model.model.forward_with_pairs(inputs)
            logits = multitask_model.heads(pair_embeddings, pairs).cpu().numpy()
            is_scored = pairs.labels | pairs.is_hard_negative
            columns.append([column[is_scored] for column in (pairs.tasks, pairs.labels, distances, logits)])
        tasks, *pair_columns = (np.concatenate(column) for column in zip(*columns, strict=True))
        return {
            task: ScoredPairs(*(column[tasks == task_index] for column in pair_columns))
            for task_index, task in enumerate(multitask_model.tasks)
        }

    def _iter_inputs(
        self, split: DataSplit, scene_indices: np.ndarray, pair_rng: np.random.Generator | None = None
    ) -> Iterator[Inputs]:
        preprocessed = self.splits[split]
        costs = 1 + preprocessed.count_edges()[scene_indices]
        for chunk in chunk_by_cost(costs, EDGE_BATCH_SIZE[self.device.type]):
            yield Inputs(preprocessed.make_batch(scene_indices[chunk], pair_rng), self.device)
