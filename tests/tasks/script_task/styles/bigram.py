"""The corpus and the model of the two language modeling scripts."""

import numpy as np

VOCABULARY_SIZE = 20


def generate_corpus():
    """The training split is small, so that the model overfits and its best evaluation is not its last."""
    generator = np.random.default_rng(0)
    transitions = generator.dirichlet(np.full(VOCABULARY_SIZE, 0.3), VOCABULARY_SIZE)
    tokens = [0]
    while len(tokens) < 1200:
        tokens.append(generator.choice(VOCABULARY_SIZE, p=transitions[tokens[-1]]))
    return dict(zip(["train", "val", "test"], np.split(np.array(tokens), [200, 700]), strict=True))


class BigramModel:
    def __init__(self, generator, *, has_bias):
        self.weight = 0.5 * generator.normal(size=(VOCABULARY_SIZE, VOCABULARY_SIZE))
        self.bias, self.has_bias = np.zeros(VOCABULARY_SIZE), has_bias

    def compute_loss(self, tokens, learning_rate=0):
        """Return the cross-entropy of `tokens`. A nonzero `learning_rate` also takes a gradient step."""
        one_hot = np.eye(VOCABULARY_SIZE)[tokens]
        inputs, targets = one_hot[:-1], one_hot[1:]
        logits = inputs @ self.weight + self.bias
        log_probabilities = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        if learning_rate:
            gradient = (np.exp(log_probabilities) - targets) / len(targets)
            self.weight -= learning_rate * inputs.T @ gradient
            self.bias -= self.has_bias * 0.1 * learning_rate * gradient.sum(axis=0)
        return float(-(log_probabilities * targets).sum() / len(targets))
