"""An ordinary training script with two calls to `orchestrator.log`. It also runs standalone."""

import argparse
from pathlib import Path

import numpy as np

import orchestrator

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--features", type=int, default=64)
parser.add_argument("--linear", action="store_true")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--out", type=Path, default=Path())
parser.add_argument("--evaluate", type=Path, help="evaluate this checkpoint instead of training")
parser.add_argument("--split", default="test", help="the split that --evaluate uses")
args = parser.parse_args()


def make_dataset(split: str) -> tuple[np.ndarray, np.ndarray]:
    # The data must not depend on --seed.
    generator = np.random.default_rng(["train", "val", "test"].index(split))
    x = generator.uniform(-2, 2, (500, 2))
    return x, np.sin(2 * x[:, 0]) + x[:, 1] + generator.normal(0, 0.1, 500)


def compute_features(x: np.ndarray, projection: np.ndarray) -> np.ndarray:
    hidden = x @ projection
    return (hidden if args.linear else np.sin(hidden)) / np.sqrt(hidden.shape[1])


def compute_mse(split: str, projection: np.ndarray, weights: np.ndarray) -> float:
    x, y = make_dataset(split)
    return float(np.mean((compute_features(x, projection) @ weights - y) ** 2))


if args.evaluate:
    orchestrator.log(mse=compute_mse(args.split, **np.load(args.evaluate)))
else:
    generator = np.random.default_rng(args.seed)
    model = {"projection": generator.normal(size=(2, args.features)), "weights": np.zeros(args.features)}
    (x, y), best_mse = make_dataset("train"), np.inf
    for epoch in range(1, args.epochs + 1):
        for batch in np.split(generator.permutation(500), 25):
            inputs = compute_features(x[batch], model["projection"])
            model["weights"] -= args.lr * inputs.T @ (inputs @ model["weights"] - y[batch]) / len(batch)
        val_mse = compute_mse("val", **model)
        if val_mse < best_mse:
            best_mse = val_mse
            np.savez(args.out / "best.npz", projection=model["projection"], weights=model["weights"])
        print(f"epoch {epoch}: validation MSE {val_mse:.4f}")
        orchestrator.log(epoch=epoch, val_mse=val_mse)
