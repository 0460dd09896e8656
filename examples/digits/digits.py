"""A plain PyTorch classifier of scikit-learn's 1,797 handwritten digits (UCI; Alpaydin and Kaynak, 1998)."""

from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn


class Digits:
    def __init__(self, config: dict[str, Any], context: Any) -> None:
        pixels, labels = load_digits(return_X_y=True)
        self.images = torch.tensor(pixels / 16, dtype=torch.float32, device=context.device).view(-1, 1, 8, 8)
        self.labels = torch.tensor(labels, device=context.device)
        # Split with a fixed seed, so that every trial uses the same split.
        permutation = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
        self.split_indices = dict(
            zip(["train", "val", "test"], permutation.split([897, 400, 500]), strict=True)
        )
        width = config["width"]
        self.model = nn.Sequential(
            nn.Conv2d(1, width, config["kernel"], padding="same"),
            nn.BatchNorm2d(width) if config["batch_norm"] else nn.Identity(),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(16 * width, 10),
        ).to(context.device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=config["lr"])
        self.schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, context.epochs)

    def train_epoch(self) -> None:
        self.model.train()
        indices = self.split_indices["train"]
        for batch in indices[torch.randperm(len(indices))].split(64):
            self.optimizer.zero_grad()
            nn.functional.cross_entropy(self.model(self.images[batch]), self.labels[batch]).backward()
            self.optimizer.step()
        self.schedule.step()

    @torch.no_grad()
    def evaluate(self, split: str) -> dict[str, Tensor]:
        indices = self.split_indices[split]
        logits, labels = self.model.eval()(self.images[indices]), self.labels[indices]
        accuracy = (logits.argmax(dim=1) == labels).float().mean()
        return {"loss": nn.functional.cross_entropy(logits, labels), "accuracy": accuracy}

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name).state_dict() for name in ("model", "optimizer", "schedule")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, component_state in state.items():
            getattr(self, name).load_state_dict(component_state)
