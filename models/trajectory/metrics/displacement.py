"""Average and final displacement errors, best of K samples."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from ..graph import Graph


@dataclass(frozen=True)
class DisplacementMetric:
    final: bool  # the error at the last step if True, otherwise the mean over all steps
    samples: int
    per_agent: bool  # select the best sample per agent if True, otherwise per scene

    @property
    def name(self) -> str:
        return f"{'agent_' if self.per_agent else ''}{'fde' if self.final else 'ade'}_{self.samples}"

    def describe_metric(self, units: str) -> str:
        error = f"{'final' if self.final else 'average'} displacement error"
        if self.samples == 1:
            return f"{error} of one sample, in {units}"
        scope = "for each agent alone" if self.per_agent else "of the whole scene"
        return f"{error}, best of {self.samples} samples {scope}, in {units}"


DISPLACEMENT_METRICS = {
    metric.name: metric
    for metric in (
        DisplacementMetric(final, samples, per_agent)
        for samples, per_agent in [(20, False), (100, False), (20, True), (100, True), (1, False)]
        for final in (False, True)
    )
}


def sum_displacement_errors(
    forecast: Tensor, truth: Tensor, graph: Graph, metrics: Mapping[str, DisplacementMetric]
) -> Tensor:
    """Sum each metric over the agents of each scene, and return [scenes, metrics].

    `forecast` is [agents, samples, steps, 2] and `truth` is [agents, steps, 2]. Best-of-K uses the first K
    samples. A non-finite forecast makes every total NaN, because the minimum would otherwise hide it.
    """
    offset = forecast - truth[:, None]
    distance = torch.hypot(offset[..., 0], offset[..., 1])
    ade, fde = distance.mean(dim=-1).double(), distance[..., -1].double()
    totals = []
    for metric in metrics.values():
        errors = (fde if metric.final else ade)[:, : metric.samples]
        candidates = errors.amin(dim=1, keepdim=True) if metric.per_agent else errors
        totals.append(graph.sum_scenes(candidates).amin(dim=1))
    return torch.where(ade.isfinite().all(), torch.stack(totals, dim=1), torch.nan)
