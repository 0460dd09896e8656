"""Sampling and KL divergence for categorical distributions. Classes are on the last axis of the logits."""

import torch
from torch import Tensor


def sample_gumbel_noise(logits: Tensor, samples: int) -> Tensor:
    """Return [samples, *logits.shape]. The argmax of the logits plus this noise is a categorical sample."""
    rows, *shape = logits.shape
    uniform = torch.rand(rows, samples, *shape, dtype=logits.dtype, device=logits.device)
    return uniform.clamp_(min=torch.finfo(logits.dtype).tiny).log_().neg_().log_().neg_().transpose(0, 1)


def compute_kl_divergence(posterior: Tensor, prior: Tensor) -> Tensor:
    """Return KL(posterior

    prior), given the logits of both.
    """
    # With the short class axis first, the kernels vectorise over the long axes.
    log_posterior, log_prior = (logits.movedim(-1, 0).log_softmax(dim=0) for logits in (posterior, prior))
    return (log_posterior.exp() * (log_posterior - log_prior)).sum(dim=0)
