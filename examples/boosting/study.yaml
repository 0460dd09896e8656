# Requires scikit-learn.
name: boosting
task: boosting.py:Boosting
objective: {metric: rmse, mode: min}
epochs: 15
patience: 4
space:
  learning_rate: {low: 0.02, high: 0.5, log: true}
  subsample: {low: 0.3, high: 0.9}
vary:
  max_depth: [1, 2, 4]
resources: {gpu: 0}
report: {baseline: max_depth=2}
