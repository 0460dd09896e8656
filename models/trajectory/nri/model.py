"""NRI as a forecaster: infers a graph from the past, then rolls the scene out on that graph."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ..data.scenes import Scenes, Timing
from .chunking import iter_chunks
from .encoders import CnnEncoder, MlpEncoder
from .gumbel import sample_gumbel_noise
from .relational import RelationalModel, RelationalSettings


class NriSettings(RelationalSettings):
    encoder: Literal["mlp", "cnn"] = "cnn"

    def build(self, timing: Timing) -> Nri:
        return Nri(self, timing)


class Nri(RelationalModel):
    def __init__(self, settings: NriSettings, timing: Timing) -> None:
        hidden = settings.encoder_hidden or settings.hidden
        encoder = (
            CnnEncoder(hidden, settings.edge_types)
            if settings.encoder == "cnn"
            else MlpEncoder(timing.observed, hidden, settings.edge_types)
        )
        super().__init__(settings, timing, encoder)

    def edge_logits(self, past: Scenes) -> Tensor:
        return self.encoder(past.states, past.graph)

    def loss(self, batch: Scenes) -> Tensor:
        """Return the negative evidence lower bound per agent, for each scene's best sample."""
        logits = self.edge_logits(batch.past(self.timing.observed))
        squared_error = self._compute_best_squared_errors(batch, logits).sum()
        nll = self._compute_gaussian_nll(squared_error, batch.states[:, 1:].numel())
        log_posterior = logits.log_softmax(dim=-1)
        kl_to_uniform = (log_posterior.exp() * (log_posterior + math.log(self.settings.edge_types))).sum()
        return (nll + kl_to_uniform) / batch.graph.agent_count

    def forecast(self, past: Scenes, samples: int) -> Tensor:
        logits = self.edge_logits(past)
        types = (logits + sample_gumbel_noise(logits, samples)).argmax(dim=-1)
        # The graph is the only source of randomness, so duplicate samples of a scene are rolled out once.
        unique_indices, inverse_indices = np.unique(_find_first_duplicates(types, past), return_inverse=True)
        sampled_scenes = replace(past.repeat_scenes(samples), relations=types.flatten()).select_scenes(
            unique_indices
        )
        assert sampled_scenes.relations is not None
        edges = functional.one_hot(sampled_scenes.relations, self.settings.edge_types).bool()
        predictions = [
            self.decoder.forecast(tracks, chunk, type_mask, self.timing.predicted)
            for chunk, tracks, type_mask in iter_chunks(
                sampled_scenes.graph, self.settings.hidden, sampled_scenes.states, edges
            )
        ]
        future = sampled_scenes.replace_states(torch.cat(predictions))
        positions = (
            future.select_scenes(inverse_indices).positions.unflatten(0, (samples, -1)).transpose(0, 1)
        )
        # Propagate divergence: argmax maps non-finite logits to a valid graph.
        return torch.where(logits.isfinite().all(), positions, torch.nan)

    def _reconstruct_states(self, batch: Scenes, edges: Tensor) -> Tensor:
        return self.decoder.reconstruct_states(batch.states, batch.graph, edges, self.teacher_forcing_period)


def _find_first_duplicates(types: Tensor, scenes: Scenes) -> np.ndarray:
    """For each scene of `scenes.repeat_scenes(samples)`, return the first copy with equal edge `types`."""
    edge_counts = scenes.edge_counts.tolist()
    by_scene = pad_sequence(list(types.T.float().split(edge_counts)), batch_first=True).mT
    first_sample = (torch.cdist(by_scene, by_scene, p=1) == 0).byte().argmax(dim=-1).T.cpu().numpy()
    return (first_sample * len(scenes) + np.arange(len(scenes))).flatten()
