"""The names of the dataset splits."""

from typing import Literal

DataSplit = Literal["train", "val", "test"]
SPLITS: tuple[DataSplit, ...] = ("train", "val", "test")
