"""A script that does not import the orchestrator, and evaluates its test split after every epoch."""

import argparse

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--degree", type=int, default=3)
parser.add_argument("--step-size", type=float, default=0.1)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

data_generator = np.random.default_rng(0)
x = data_generator.uniform(-1, 1, 600)
inputs = np.polynomial.legendre.legvander(x, args.degree)
targets = np.sin(4 * x) + data_generator.normal(0, 0.1, 600)
train_indices, val_indices, test_indices = np.split(np.arange(600), 3)

generator, weights = np.random.default_rng(args.seed), np.zeros(args.degree + 1)
for epoch in range(1, args.epochs + 1):
    for batch in np.split(generator.permutation(train_indices), 20):
        weights -= args.step_size * inputs[batch].T @ (inputs[batch] @ weights - targets[batch]) / len(batch)
    squared_errors = (inputs @ weights - targets) ** 2
    print(f"Epoch {epoch} | val MSE {squared_errors[val_indices].mean():.5f}")
    print(f"Epoch {epoch} | test MSE {squared_errors[test_indices].mean():.5f}")
