name: polynomial
task:
  command: python polynomial.py {args} --epochs {epochs} --seed {seed}
  patterns:
    val_mse: 'val MSE (\S+)'
    test_mse: 'test MSE (\S+)'
  test_metrics: [test_mse]
objective: {metric: val_mse, mode: min}
epochs: 10
space:
  step-size: {low: 0.01, high: 1.0, log: true}
vary:
  degree: [5, 1]
search: {trials: 10}
report:
  baseline: degree=5
  metrics: {test_mse: min}
