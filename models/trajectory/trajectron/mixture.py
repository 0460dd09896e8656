"""Mixtures of bivariate Gaussians.

Parameters are [6, components, ...]: the weight's logit, two means, two log standard deviations, and the
correlation before its tanh.
"""

import math

import torch
from torch import Tensor

PARAMETER_COUNT = 6
MAX_ABS_LOG_STD = 10.0
MIN_RESIDUAL_VARIANCE = 1e-5  # the lower bound on 1 - correlation ** 2


def compute_log_density(parameters: Tensor, points: Tensor) -> Tensor:
    """Return the log-density at `points` [2, ...]."""
    logits, means, log_stds, correlation, residual_variance = _unpack_parameters(parameters)
    x, y = (points[:, None] - means) * (-log_stds).exp()
    # Factorised as p(x) p(y | x). The usual quadratic form loses precision at strong correlation.
    squared_distance = x.square() + (y - correlation * x).square() / residual_variance
    log_terms = (
        logits.log_softmax(dim=0) - log_stds.sum(dim=0) - (squared_distance + residual_variance.log()) / 2
    )
    return log_terms.logsumexp(dim=0) - math.log(2 * math.pi)


def sample_points(parameters: Tensor, uniform: Tensor, normal: Tensor) -> Tensor:
    """Return points [2, rows], from `uniform` [rows], which selects the component, and `normal` [2, rows]."""
    component_indices = (parameters[0].softmax(dim=0).cumsum(dim=0)[:-1] <= uniform).sum(dim=0)
    component_parameters = parameters.gather(1, component_indices.expand(PARAMETER_COUNT, 1, -1))[:, 0]
    _, means, log_stds, correlation, residual_variance = _unpack_parameters(component_parameters)
    x, y = normal
    return means.addcmul(log_stds.exp(), torch.stack([x, correlation * x + residual_variance.sqrt() * y]))


def _unpack_parameters(parameters: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    logits, means, log_stds, correlation = parameters.split([1, 2, 2, 1])
    correlation = correlation.squeeze(0).tanh()
    return (
        logits.squeeze(0),
        means,
        log_stds.clamp(-MAX_ABS_LOG_STD, MAX_ABS_LOG_STD),
        correlation,
        (1 - correlation.square()).clamp(min=MIN_RESIDUAL_VARIANCE),
    )
