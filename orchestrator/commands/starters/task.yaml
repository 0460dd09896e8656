# yaml-language-server: $schema=study.schema.json
name: starter
task: task.py:Classifier              # task.py is in the same directory as this file
objective: {metric: loss, mode: min}  # measured on the validation split
epochs: 10

config:                               # the base configuration of every trial
  depth: 3
  dropout: 0.0

space:                                # the search space of every arm
  lr: {low: 1e-3, high: 1e-1, log: true}
  width: [16, 32, 64]

arms:                                 # the variants to compare, one per table row
  full: {}
  one layer: {config: {depth: 1}}
  dropout: {config: {dropout: 0.2}}

search: {trials: 12}                  # trials per arm
final: {seeds: 5}                     # retrain each arm's best config on 5 new seeds, and test each once

report:
  baseline: full
  metrics: {loss: min, accuracy: max}
