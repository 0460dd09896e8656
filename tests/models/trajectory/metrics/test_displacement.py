import math

import pytest
import torch

from orchestrator_models.trajectory.graph import Graph
from orchestrator_models.trajectory.metrics.displacement import DISPLACEMENT_METRICS, sum_displacement_errors

SCENES = [[0, 1, 2], [3], [4, 5]]
GRAPH = Graph((3, 1, 2), torch.device("cpu"))


def test_displacement_metrics_match_reference_loop():
    forecast, truth = torch.randn(6, 100, 4, 2), torch.randn(6, 4, 2)
    tracks, true_tracks = forecast.tolist(), truth.tolist()

    def compute_error(error_type, agent, sample):
        distances = list(map(math.dist, tracks[agent][sample], true_tracks[agent], strict=True))
        return distances[-1] if error_type == "fde" else sum(distances) / 4

    totals = sum_displacement_errors(forecast, truth, GRAPH, DISPLACEMENT_METRICS)
    for name, scene_totals in zip(DISPLACEMENT_METRICS, totals.T.tolist(), strict=True):
        *per_agent, error_type, sample_count = name.split("_")
        for scene, total in zip(SCENES, scene_totals, strict=True):
            expected = sum(
                min(
                    sum(compute_error(error_type, agent, sample) for agent in group)
                    for sample in range(int(sample_count))
                )
                for group in ([[agent] for agent in scene] if per_agent else [scene])
            )
            assert total == pytest.approx(expected, rel=1e-6), name


@pytest.mark.parametrize("value", [math.inf, math.nan])
def test_best_of_k_is_nan_if_any_sample_is_not_finite(value):
    forecast = torch.zeros(6, 100, 4, 2)
    forecast[4, 7, 1, 0] = value
    assert sum_displacement_errors(forecast, torch.ones(6, 4, 2), GRAPH, DISPLACEMENT_METRICS).isnan().all()
