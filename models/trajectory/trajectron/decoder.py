"""Maps an agent's latent and context to a Gaussian mixture over each future displacement.

Each row of `conditions` is one [latent, context]. Steps are standardised displacements.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ...common.lstm import FusedLstm, LstmStepper
from . import mixture
from .encoders import InitialStateLayer

# Rows times hidden size in one chunk: sized to fit a CPU's cache, or to saturate a GPU.
MAX_CHUNK_ELEMENTS = {"cpu": 2**16, "cuda": 2**24}


class Decoder(nn.Module):
    def __init__(self, condition_width: int, hidden: int, components: int) -> None:
        super().__init__()
        self.start = InitialStateLayer(condition_width, hidden)
        self.lstm = nn.LSTMCell(condition_width + 2, hidden)
        self.head = nn.Linear(hidden, mixture.PARAMETER_COUNT * components)

    def compute_log_likelihood(self, conditions: Tensor, steps: Tensor) -> Tensor:
        """Return [rows]: the teacher-forced log-likelihood of `steps[:, 1:]`, [rows, predicted, 2]."""
        lstm, totals = FusedLstm.from_cell(self.lstm), []
        for chunk_conditions, true_steps in self._iter_chunks(conditions, steps):
            true_steps = true_steps.permute(2, 1, 0).contiguous()
            hidden_states, _ = lstm.bind_constant_inputs(chunk_conditions).run_sequences(
                true_steps[:, :-1].movedim(0, 2), self.start(chunk_conditions)
            )
            totals.append(
                mixture.compute_log_density(self._predict_mixture(hidden_states), true_steps[:, 1:]).sum(
                    dim=0
                )
            )
        return torch.cat(totals)

    def sample_steps(self, conditions: Tensor, last_steps: Tensor, uniform: Tensor, normal: Tensor) -> Tensor:
        """Return [rows, predicted, 2] from `uniform` [rows, predicted] and `normal` [rows, predicted, 2]."""
        lstm, samples = FusedLstm.from_cell(self.lstm), []
        for chunk_conditions, step, uniforms, normals in self._iter_chunks(
            conditions, last_steps, uniform, normal
        ):
            stepper, steps = (
                LstmStepper(lstm.bind_constant_inputs(chunk_conditions), self.start(chunk_conditions)),
                [],
            )
            for noise in zip(uniforms.T.contiguous(), normals.permute(1, 2, 0).contiguous(), strict=True):
                step = mixture.sample_points(self._predict_mixture(stepper.run_step(step)), *noise).T
                steps.append(step)
            samples.append(torch.stack(steps, dim=1))
        return torch.cat(samples)

    def _predict_mixture(self, hidden_states: Tensor) -> Tensor:
        with torch.autocast(hidden_states.device.type, enabled=False):
            parameters = torch.addmm(self.head.bias[:, None], self.head.weight, hidden_states.flatten(1))
        return parameters.view(mixture.PARAMETER_COUNT, -1, *hidden_states.shape[1:])

    def _iter_chunks(self, *tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
        chunk_count = math.ceil(
            len(tensors[0]) * self.lstm.hidden_size / MAX_CHUNK_ELEMENTS[tensors[0].device.type]
        )
        return zip(*(values.chunk(chunk_count) for values in tensors), strict=True)
