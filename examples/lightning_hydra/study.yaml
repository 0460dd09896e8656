# Requires lightning and hydra-core.
name: regressor
task:
  command: python regressor.py {args} epochs={epochs} seed={seed} out={folder}
  test: python regressor.py {args} out={folder} evaluate={folder}/best.ckpt split={split}
  style: hydra
objective: {metric: val_loss, mode: min}
epochs: 10
space:
  model.lr: {low: 1e-3, high: 1e-1, log: true}
vary:
  model.activation: [ReLU, Identity]
search: {trials: 8}
final: {seeds: 3}
report:
  baseline: model.activation=ReLU
  metrics: {test_loss: min}
