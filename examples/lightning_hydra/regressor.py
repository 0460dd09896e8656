"""A Lightning module configured with Hydra. Its only import from the orchestrator is `LogCallback`."""

from typing import Any

import hydra
import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from orchestrator.lightning import LogCallback


class Regressor(lightning.LightningModule):
    def __init__(self, hidden: int, lr: float, activation: str) -> None:
        super().__init__()
        self.lr = lr
        self.layers = nn.Sequential(nn.Linear(4, hidden), getattr(nn, activation)(), nn.Linear(hidden, 1))

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return nn.functional.mse_loss(self.layers(batch[0]), batch[1])

    def validation_step(self, batch: list[Tensor]) -> None:
        self.log("val_loss", self.training_step(batch))

    def test_step(self, batch: list[Tensor]) -> None:
        self.log("test_loss", self.training_step(batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=self.lr)


def make_dataloader(split: str) -> DataLoader:
    x = torch.randn(512, 4, generator=torch.Generator().manual_seed(["train", "val", "test"].index(split)))
    return DataLoader(TensorDataset(x, x.square().sum(1, keepdim=True)), 32, shuffle=split == "train")


@hydra.main(config_path=".", config_name="config", version_base=None)
def main(config: Any) -> None:
    lightning.seed_everything(config.seed)
    checkpoint_callback = ModelCheckpoint(config.out, filename="best", monitor="val_loss")
    trainer = lightning.Trainer(
        max_epochs=config.epochs,
        callbacks=[checkpoint_callback, LogCallback()],
        logger=False,
        enable_progress_bar=False,
    )
    if config.evaluate:
        trainer.test(Regressor(**config.model), make_dataloader(config.split), ckpt_path=config.evaluate)
    else:
        trainer.fit(Regressor(**config.model), make_dataloader("train"), make_dataloader("val"))


if __name__ == "__main__":
    main()
