# yaml-language-server: $schema=study.schema.json
name: starter
task:                                 # train.py is in the same directory as this file
  command: python train.py {args} --epochs {epochs} --seed {seed} --out {folder}
  test: python train.py {args} --evaluate {folder}/best.npz --split {split}
objective: {metric: val_mse, mode: min}
epochs: 10

space:                                # the search space of every arm, passed as {args}
  lr: {low: 0.01, high: 1.0, log: true}
  features: [16, 64, 256]

arms:                                 # the variants to compare, one per table row
  full: {}
  linear: {config: {linear: true}}

search: {trials: 12}                  # trials per arm
final: {seeds: 5}                     # retrain each arm's best config on 5 new seeds, and test each once

report:
  baseline: full
  metrics: {mse: min}
