"""The evaluation protocol that all trajectory models share."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from orchestrator import Split

from ..common.precision import Precision, make_autocast_context
from ..common.ranges import chunk_by_cost
from ..common.training import has_diverged
from .config import TrajectoryConfig
from .data.scenes import Scenes
from .forecaster import Forecaster
from .metrics.cmmd import CMMD, CMMD_DESCRIPTION, MIN_SCENE_COUNT, CmmdEstimate, compute_conditional_mmd
from .metrics.displacement import DISPLACEMENT_METRICS, DisplacementMetric, sum_displacement_errors
from .metrics.edges import (
    EDGE_ACCURACY,
    EDGE_ACCURACY_DESCRIPTION,
    compute_confusion_matrices,
    compute_edge_accuracy,
)
from .splits import Splits

# Agent pairs times samples per evaluation batch, sized to fit a CPU cache or to saturate a GPU. A constant
# bounds memory, and keeps the random samples independent of the training batch size.
PAIR_BATCH_SIZE = {"cpu": 2**15, "cuda": 2**17}
ENCODING_COST = 16  # in samples; an encoder stores activations for every observed frame of a pair

NLL = "nll"
NLL_SAMPLE_COUNT = 20
VARIABLE_AGENT_COUNT_REASON = "conditional MMD needs the same number of agents in every scene"
DIVERGED_REASON = "the model has diverged"


def describe_metrics(config: TrajectoryConfig) -> dict[str, str]:
    units = config.data.units
    descriptions = {name: metric.describe_metric(units) for name, metric in DISPLACEMENT_METRICS.items()}
    if config.model.infers_edges and config.data.has_relation_labels:
        descriptions[EDGE_ACCURACY] = EDGE_ACCURACY_DESCRIPTION
    if config.model.has_likelihood:
        descriptions[NLL] = (
            f"negative log-likelihood of one agent's future positions in {units}, in nats, "
            "or an upper bound on it"
        )
    descriptions[CMMD] = (
        CMMD_DESCRIPTION
        if config.data.has_fixed_agent_count
        else f"left empty, since {VARIABLE_AGENT_COUNT_REASON}"
    )
    return descriptions


def list_available_metrics(config: TrajectoryConfig) -> list[str]:
    return [name for name in describe_metrics(config) if name != CMMD or config.data.has_fixed_agent_count]


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, float]
    scene_scores: dict[str, np.ndarray]  # their mean, weighted by the scenes' agent counts, is the score
    cmmd: CmmdEstimate | str  # the estimate behind the `cmmd` score, or the reason why there is none


class Evaluator:
    def __init__(self, model: Forecaster, splits: Splits, precision: Precision) -> None:
        self.model = model
        self.splits = splits
        self.precision = precision

    @torch.no_grad()
    def evaluate(self, split: Split, metrics: Collection[str]) -> Evaluation:
        """Compute `metrics`, and every displacement metric that needs no additional samples."""
        self.model.eval()
        scenes = self.splits[split]
        sample_count = max(
            (DISPLACEMENT_METRICS[name].samples for name in metrics if name in DISPLACEMENT_METRICS),
            default=1,
        )
        displacement_metrics = {
            name: metric for name, metric in DISPLACEMENT_METRICS.items() if metric.samples <= sample_count
        }
        totals, first_samples = self._sum_displacements(scenes, displacement_metrics)
        scores = {name: float(values.sum() / len(scenes.states)) for name, values in totals.items()}
        scene_scores = {name: values / scenes.sizes for name, values in totals.items()}
        if EDGE_ACCURACY in metrics:
            validation_confusion = self._compute_edge_confusion(self.splits["val"])
            confusion = validation_confusion if split == "val" else self._compute_edge_confusion(scenes)
            validation_counts = validation_confusion.sum(axis=0)
            scores[EDGE_ACCURACY] = float(compute_edge_accuracy(confusion.sum(axis=0), validation_counts))
            scene_scores[EDGE_ACCURACY] = compute_edge_accuracy(confusion, validation_counts)
        if NLL in metrics:
            scores[NLL], scene_scores[NLL] = self._compute_nll(scenes)
        cmmd = self._compute_cmmd(scenes, first_samples) if CMMD in metrics else VARIABLE_AGENT_COUNT_REASON
        if isinstance(cmmd, CmmdEstimate):
            scores[CMMD] = cmmd.squared_cmmd
        elif cmmd == DIVERGED_REASON:
            scores[CMMD] = math.nan
        # A ReLU, or an edge type that is never sampled, can mask a non-finite weight.
        if has_diverged(self.model.state_dict().values()):
            return Evaluation(dict.fromkeys(scores, math.nan), scene_scores, DIVERGED_REASON)
        return Evaluation(scores, scene_scores, cmmd)

    @torch.no_grad()
    def forecast(self, scenes: Scenes, sample_count: int) -> Tensor:
        """Forecast from the observed frames of `scenes`. Input and output are in the dataset's units."""
        with make_autocast_context(self.precision, self.splits.device):
            forecast = self.model.forecast(self.splits.get_normalised_past(scenes), sample_count)
        return self.splits.normaliser.denormalise_positions(forecast)

    def _sum_displacements(
        self, scenes: Scenes, metrics: Mapping[str, DisplacementMetric]
    ) -> tuple[dict[str, np.ndarray], Tensor]:
        """Return each scene's totals of `metrics`, and the first sampled forecast of every agent."""
        sample_count = max(metric.samples for metric in metrics.values())
        totals, first_samples = [], []
        cost_per_pair = max(sample_count, ENCODING_COST) if self.model.draws_samples else ENCODING_COST
        for batch in self._iter_batches(scenes, cost_per_pair):
            positions = self.forecast(batch, sample_count)
            true_futures = batch.positions[:, self.splits.source.timing.observed :]
            totals.append(sum_displacement_errors(positions, true_futures, batch.graph, metrics))
            first_samples.append(positions[:, 0].clone())
        return dict(zip(metrics, torch.cat(totals).T.cpu().numpy(), strict=True)), torch.cat(first_samples)

    def _compute_nll(self, scenes: Scenes) -> tuple[float, np.ndarray]:
        """Return the mean over all agents, and that over the agents of each scene."""
        normaliser, frame_count, batches = self.splits.normaliser, self.splits.source.timing.predicted, []
        for batch in self._iter_batches(scenes, max(NLL_SAMPLE_COUNT, ENCODING_COST)):
            with make_autocast_context(self.precision, self.splits.device):
                batches.append(self.model.nll(normaliser.normalise_scenes(batch), NLL_SAMPLE_COUNT).double())
        totals = np.add.reduceat(torch.cat(batches).cpu().numpy(), scenes.sizes.cumsum() - scenes.sizes)
        return (
            normaliser.denormalise_nll(float(totals.sum() / len(scenes.states)), frame_count),
            normaliser.denormalise_nll(totals / scenes.sizes, frame_count),
        )

    def _compute_cmmd(self, scenes: Scenes, sampled_futures: Tensor) -> CmmdEstimate | str:
        if len(scenes) < MIN_SCENE_COUNT:
            return f"conditional MMD needs {MIN_SCENE_COUNT} or more scenes"
        if not sampled_futures.isfinite().all():
            return DIVERGED_REASON
        histories, futures = scenes.positions.tensor_split([self.splits.source.timing.observed], dim=1)
        return compute_conditional_mmd(
            *(
                tracks.reshape(len(scenes), -1).cpu().numpy()
                for tracks in (histories, futures, sampled_futures)
            )
        )

    def _compute_edge_confusion(self, scenes: Scenes) -> np.ndarray:
        matrices = []
        for batch in self._iter_batches(scenes, ENCODING_COST):
            assert batch.relations is not None
            with make_autocast_context(self.precision, self.splits.device):
                logits = self.model.edge_logits(self.splits.get_normalised_past(batch))
            matrices.append(compute_confusion_matrices(logits, batch.relations, batch.graph))
        return torch.cat(matrices).cpu().numpy()

    def _iter_batches(self, scenes: Scenes, cost_per_pair: int) -> Iterator[Scenes]:
        return scenes.iter_batches(
            chunk_by_cost(scenes.sizes**2 * cost_per_pair, PAIR_BATCH_SIZE[self.splits.device.type])
        )
