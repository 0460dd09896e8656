# Requires scikit-learn.
name: digits
task: digits.py:Digits
objective: {metric: loss, mode: min}
epochs: 10
config: {kernel: 3, batch_norm: true}
space:
  lr: {low: 1e-3, high: 1e-1, log: true}
  width: [8, 16, 32]
arms:
  full: {}
  no batch norm: {config: {batch_norm: false}}
  1 × 1 kernel: {config: {kernel: 1}}
search: {trials: 16}
report:
  baseline: full
  metrics: {loss: min, accuracy: max}
