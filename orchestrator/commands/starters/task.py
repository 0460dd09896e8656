"""A small classifier for three spirals. Replace the data and the model with your own."""

from typing import Any

import torch
from torch import Tensor, nn


def make_spirals(sample_count: int, seed: int) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(seed)  # the data must not depend on the trial's seed
    labels, radius = torch.arange(sample_count) % 3, torch.rand(sample_count, generator=generator)
    angle = 2.1 * labels + 7 * radius + 0.4 * torch.randn(sample_count, generator=generator)
    return 3 * radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1), labels


class Classifier:
    def __init__(self, config: dict[str, Any], context: Any) -> None:
        # `config` is the study's config plus this trial's hyperparameters. torch is already seeded.
        self.device = context.device
        self.data = {
            "train": make_spirals(1000, 0),
            "val": make_spirals(500, 1),
            "test": make_spirals(1000, 2),
        }
        layers: list[nn.Module] = []
        for in_features in [2] + [config["width"]] * (config["depth"] - 1):
            layers += [nn.Linear(in_features, config["width"]), nn.ReLU(), nn.Dropout(config["dropout"])]
        self.model = nn.Sequential(*layers, nn.Linear(config["width"], 3)).to(self.device)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=config["lr"])

    def train_epoch(self) -> dict[str, Tensor]:
        self.model.train()
        points, labels = (tensor.to(self.device) for tensor in self.data["train"])
        for batch in torch.randperm(len(points)).split(64):
            loss = nn.functional.cross_entropy(self.model(points[batch]), labels[batch])
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        return {"loss": loss}

    def evaluate(self, split: str) -> dict[str, Tensor]:
        # `split` is "val" after every epoch. It is "test" once per final run, after all searches finish.
        points, labels = self.data[split]
        logits = self.predict(points)
        return {
            "loss": nn.functional.cross_entropy(logits, labels),
            "accuracy": (logits.argmax(dim=1) == labels).float().mean(),
        }

    @torch.no_grad()
    def predict(self, points: Tensor) -> Tensor:
        return self.model.eval()(points.to(self.device)).cpu()

    def state_dict(self) -> dict[str, Any]:
        # Include all training state, such as the optimizer's. `check --smoke` reports omissions.
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
