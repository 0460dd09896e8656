"""The trajectory task with the model's reference implementation, unfused Adam and float32."""

from typing import Any

import torch
from torch import Tensor

from benchmarks.reference_models import build_reference_updates, compute_reference_forecast
from orchestrator import Context
from orchestrator_models.trajectory import TrajectoryTask
from orchestrator_models.trajectory.data.scenes import Scenes


class ReferenceTask(TrajectoryTask):
    def __init__(self, config: dict[str, Any], context: Context) -> None:
        super().__init__(config | {"precision": "float32"}, context)
        trainer, model = self.trainer, self.model
        trainer.updates = build_reference_updates(model)
        trainer.optimizers = {update: torch.optim.Adam(update.parameters) for update in trainer.updates}

        def forecast(past: Scenes, samples: int) -> Tensor:
            return compute_reference_forecast(model, past, samples).reshape(len(past.states), samples, -1, 2)

        model.forecast = forecast
