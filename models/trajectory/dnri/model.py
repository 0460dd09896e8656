"""dNRI as a forecaster: NRI's decoder, with edges that are resampled at every step."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from ...common.lstm import LstmState
from ..data.scenes import Scenes, Timing
from ..graph import Graph
from ..nri.chunking import iter_chunks
from ..nri.decoders import MlpDecoder, RnnCell
from ..nri.gumbel import compute_kl_divergence, sample_gumbel_noise
from ..nri.messages import MessageRouting, build_hard_routing, build_soft_routing
from ..nri.mlp_cell import MlpCell
from ..nri.relational import RelationalModel, RelationalSettings
from .encoder import Encoder


class DnriSettings(RelationalSettings):
    has_likelihood = True

    lstm_hidden: PositiveInt | None = None
    head_hidden: PositiveInt | None = None
    head_layers: PositiveInt = 3
    kl_weight: NonNegativeFloat = 1.0

    def build(self, timing: Timing) -> Dnri:
        return Dnri(self, timing)


class Dnri(RelationalModel):
    """Logits and edges are [edges, steps, edge types]. Step t leads from frame t to frame t + 1."""

    settings: DnriSettings
    encoder: Encoder

    def __init__(self, settings: DnriSettings, timing: Timing) -> None:
        hidden = settings.encoder_hidden or settings.hidden
        lstm_hidden = settings.lstm_hidden or max(hidden // 4, 1)
        head_widths = [settings.head_hidden or 2 * lstm_hidden] * (settings.head_layers - 1)
        super().__init__(settings, timing, Encoder(hidden, lstm_hidden, [*head_widths, settings.edge_types]))

    def edge_logits(self, past: Scenes) -> Tensor:
        return self.encoder.infer_prior(past.states, past.graph)[0][:, -1]

    def loss(self, batch: Scenes) -> Tensor:
        """Return the mean per agent and step of the best sample's NLL and the incoming edges' mean KL."""
        inputs, graph = batch.states[:, :-1], batch.graph
        prior, posterior = self.encoder(inputs, graph)
        nll = self._compute_gaussian_nll(
            self._compute_best_squared_errors(batch, posterior).sum(), inputs.numel()
        )
        kl = (compute_kl_divergence(posterior, prior).sum(dim=1) / graph.sender_count[graph.receivers]).sum()
        return (nll + self.settings.kl_weight * kl) / inputs.shape[:2].numel()

    def forecast(self, past: Scenes, samples: int) -> Tensor:
        positions, priors = self._sample_futures(past, samples)
        # Propagate divergence: argmax maps non-finite logits to a valid graph.
        return torch.where(priors.isfinite().all(), positions.transpose(0, 1), torch.nan)

    def nll(self, windows: Scenes, samples: int) -> Tensor:
        """Return the bound for the model that `forecast` samples, whose prior reads only the rollout."""
        observed, graph = self.timing.observed, windows.graph
        posterior = self.encoder(windows.states[:, :-1], graph)[1][:, observed - 1 :]
        positions, priors = self._sample_futures(windows.past(observed), samples, posterior)
        future = windows.positions[:, observed:]
        squared_errors = (positions - future).square().sum(dim=(2, 3)).mean(dim=0)
        kl = compute_kl_divergence(posterior[None], priors).sum(dim=2).mean(dim=0)
        return (
            self._compute_gaussian_nll(squared_errors, future[0].numel())
            + graph.sum_incoming(kl[:, None])[:, 0]
        )

    def _apply_softmax(self, logits: Tensor) -> Tensor:
        # Use the encoder's memory layout, since a softmax along a short last axis is slow.
        return logits.transpose(0, -1).softmax(dim=0).transpose(0, -1)

    def _reconstruct_states(self, batch: Scenes, edges: Tensor) -> Tensor:
        """Use teacher forcing for the first `teacher_forcing_period` steps, then decode autoregressively."""
        graph, forced_step_count = batch.graph, min(self.teacher_forcing_period, edges.shape[1])
        ground_truth, cell = batch.states[:, :forced_step_count], self._build_cell(batch.states)
        edges = edges[..., self.decoder.messages.sending_types]
        if isinstance(cell, RnnCell):
            return cell.roll_out(
                ground_truth, [build_soft_routing(graph, weights) for weights in edges.unbind(dim=1)]
            )
        # Only the last teacher-forced step is continued. The others are batched as additional scenes.
        early_edges, late_edges = edges.tensor_split([forced_step_count - 1], dim=1)
        rollouts = cell.roll_out(ground_truth[:, -1], graph, late_edges)
        if forced_step_count == 1:
            return rollouts
        initial_states, weights = (
            values.transpose(0, 1).flatten(0, 1) for values in (ground_truth[:, :-1], early_edges)
        )
        single_steps = cell.roll_out(
            initial_states, graph.repeat_scenes(forced_step_count - 1), weights[:, None]
        )
        return torch.cat(
            [single_steps.view(forced_step_count - 1, *ground_truth[:, 0].shape).transpose(0, 1), rollouts],
            dim=1,
        )

    @torch.no_grad()
    def _sample_futures(
        self, past: Scenes, samples: int, posterior: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return future positions [samples, agents, steps, 2] and priors [samples, edges, steps, types].

        Future edges are sampled from `posterior`, or from those priors if it is None.
        """
        graph = past.graph
        frames = self.timing.observed if self.settings.decoder == "rnn" else 1  # read by the decoder
        logits, state = self.encoder.infer_prior(past.states, graph)
        tracks, logits = past.states[:, -frames:], logits[:, -frames:]
        step_logits = logits[:, :1].expand(-1, frames - 1 + self.timing.predicted, -1)
        noise = sample_gumbel_noise(step_logits, samples).flatten(0, 1)

        width = max(self.settings.hidden, self.encoder.hidden)
        agent_indices, edge_indices = (
            torch.arange(count, device=graph.device).repeat(samples)
            for count in (graph.agent_count, graph.edge_count)
        )
        chunks = list(iter_chunks(graph.repeat_scenes(samples), width, agent_indices, edge_indices))
        noise_chunks = noise.split([chunk.edge_count for chunk, _, _ in chunks])
        rollouts = [
            self._roll_out_chunk(
                tracks[agents],
                chunk,
                logits[edges],
                LstmState(*(values[..., edges] for values in state)),
                chunk_noise,
                None if posterior is None else posterior[edges],
            )
            for (chunk, agents, edges), chunk_noise in zip(chunks, noise_chunks, strict=True)
        ]
        positions, priors = map(torch.cat, zip(*rollouts, strict=True))
        return positions.unflatten(0, (samples, -1)), priors.unflatten(0, (samples, graph.edge_count))

    def _roll_out_chunk(
        self,
        tracks: Tensor,
        graph: Graph,
        logits: Tensor,
        state: LstmState,
        noise: Tensor,
        posterior: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Roll out one chunk of `_sample_futures`. `logits` are the priors at the frames of `tracks`."""
        cell, last_observed = self._build_cell(tracks), tracks.shape[1] - 1
        if isinstance(cell, RnnCell):
            for frame_index in range(last_observed):
                cell.update_hidden_state(
                    tracks[:, frame_index],
                    self._sample_routing(graph, logits[:, frame_index] + noise[:, frame_index]),
                )
        frame = tracks[:, -1]
        positions, priors = [], []
        for step in range(self.timing.predicted):
            if step:
                logits, state = self.encoder.infer_prior(frame[:, None], graph, state)
            prior = logits[:, -1]
            noisy_logits = (prior if posterior is None else posterior[:, step]) + noise[
                :, last_observed + step
            ]
            frame = cell.predict_next_state(frame, self._sample_routing(graph, noisy_logits))
            positions.append(frame[:, :2])
            priors.append(prior)
        return torch.stack(positions, dim=1), torch.stack(priors, dim=1)

    def _sample_routing(self, graph: Graph, noisy_logits: Tensor) -> MessageRouting:
        edge_types = torch.arange(self.settings.edge_types, device=graph.device)
        type_mask = noisy_logits.max(dim=1).indices == edge_types[self.decoder.messages.sending_types, None]
        return build_hard_routing(graph, type_mask.T)

    def _build_cell(self, tracks: Tensor) -> MlpCell | RnnCell:
        decoder = self.decoder
        return decoder.build_cell() if isinstance(decoder, MlpDecoder) else RnnCell(decoder, tracks)
