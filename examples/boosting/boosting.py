"""Gradient boosting on scikit-learn's diabetes dataset (Efron et al., 2004), without PyTorch."""

from typing import Any

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.ensemble import GradientBoostingRegressor

TREES_PER_EPOCH = 10


class Boosting:
    def __init__(self, config: dict[str, Any], context: Any) -> None:
        self.features, self.targets = load_diabetes(return_X_y=True)
        permutation = np.random.default_rng(0).permutation(len(self.targets))
        self.split_indices = dict(
            zip(["train", "val", "test"], np.split(permutation, [242, 342]), strict=True)
        )
        self.model = GradientBoostingRegressor(
            n_estimators=0, warm_start=True, random_state=context.seed, **config
        )

    def train_epoch(self) -> None:
        self.model.n_estimators += TREES_PER_EPOCH
        self.model.fit(self.features[self.split_indices["train"]], self.targets[self.split_indices["train"]])

    def evaluate(self, split: str) -> dict[str, float]:
        errors = (
            self.model.predict(self.features[self.split_indices[split]])
            - self.targets[self.split_indices[split]]
        )
        return {"rmse": np.sqrt(np.mean(errors**2))}

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.model}  # any picklable object is allowed

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model = state["model"]
