"""Batch normalisation of chunked rows. Its affine map is deferred and folded into the next layer."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor, nn

from ...common.precision import full_precision_linear, upcast_bfloat16


@dataclass(frozen=True)
class NormalisedChunks:
    """Represents `chunk * scale + shift`, or the chunks themselves if `scale_and_shift` is None."""

    chunks: list[Tensor]  # each [rows, width]
    scale_and_shift: tuple[Tensor, Tensor] | None = None

    def fold_into_layer(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weight and bias that map the raw chunks as this layer maps the normalised rows."""
        if self.scale_and_shift is None:
            return weight, bias
        scale, shift = self.scale_and_shift
        return weight * scale, full_precision_linear(shift, weight, bias)


class ChunkedBatchNorm(nn.BatchNorm1d):
    """Also accepts a batch of one row or none, as from a single agent or a graph without edges."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    momentum: float

    def normalise_chunks(self, chunks: Iterable[Tensor]) -> NormalisedChunks:
        chunks = map(upcast_bfloat16, chunks)
        first_chunks = list(islice(chunks, 2))
        if len(first_chunks) == 1 and len(first_chunks[0]) > 1:
            return NormalisedChunks(
                [self(first_chunks[0])]
            )  # with one chunk, folding costs more than it saves
        all_chunks, moments = [], []
        # Compute each chunk's moments as it is produced, while it is still in the cache.
        for chunk in chain(first_chunks, chunks):
            if self.training and len(chunk):
                chunk, chunk_moments = _MomentsFunction.apply(chunk)
                moments.append(chunk_moments)
            all_chunks.append(chunk)
        row_counts = [len(chunk) for chunk in all_chunks if len(chunk)]
        if self.training and sum(row_counts) > 1:
            mean, variance = _pool_moments(moments, row_counts)
            self._update_running_stats(mean, variance, sum(row_counts))
        else:
            mean, variance = self.running_mean, self.running_var
        scale = self.weight * (variance + self.eps).rsqrt()
        return NormalisedChunks(all_chunks, (scale, self.bias - mean * scale))

    @torch.no_grad()
    def _update_running_stats(self, mean: Tensor, variance: Tensor, row_count: int) -> None:
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(variance * (row_count / (row_count - 1)), self.momentum)
        self.num_batches_tracked += 1


def _pool_moments(moments: list[Tensor], row_counts: list[int]) -> tuple[Tensor, Tensor]:
    """Combine the per-chunk `moments` into the mean and variance of all rows."""
    means, variances = torch.stack(moments, dim=1)
    count_tensor = torch.tensor(row_counts, dtype=means.dtype).to(means.device, non_blocking=True)
    fractions = count_tensor[:, None] / sum(row_counts)
    mean = (fractions * means).sum(dim=0)
    return mean, (fractions * (variances + (means - mean).square())).sum(dim=0)


class _MomentsFunction(torch.autograd.Function):
    """Returns `rows` and their [mean, variance]. `rows` pass through so one pass adds both gradients."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = torch.batch_norm_update_stats(rows, None, None, 0.0)
        ctx.save_for_backward(rows, mean)
        return rows, torch.stack([mean, variance])

    @staticmethod
    def backward(ctx: Any, grad_rows: Tensor, grad_moments: Tensor) -> Tensor:
        rows, mean = ctx.saved_tensors
        grad_mean, grad_variance = grad_moments / len(rows)
        return grad_rows.addcmul(rows, grad_variance, value=2).add_(
            grad_mean.addcmul(mean, grad_variance, value=-2)
        )
