# Do TAROT's proxy tasks help a forecaster, and does MENTOR weight them better than a search?
#
#   python -m orchestrator run studies/mentor.yaml      generated towns; about 12 minutes on two cores
#   python -m orchestrator run studies/mentor.yaml --profile argoverse --set config.data.path=data/av1_scenes
#                                                       about 75 minutes; see docs/models/driving_data.md
#   python -m orchestrator run studies/mentor.yaml --profile nuscenes --set config.data.path=data/nuscenes
#   Add --profile paper as the last profile for the large model. A GPU is recommended.

name: mentor
task: driving
objective: {metric: min_fde, mode: min}
epochs: 6

config:
  data: {name: towns, train_scenes: 1600, val_scenes: 300, test_scenes: 1000}
  graph: {radius: 28.0, ahead: 16.0}
  model: {name: hgt}
  tarot: {paths: [SSSS, SSSSSSSS, SLSS, SRSS, SSPP, PPSS]}
  optimizer: {schedule: cosine}

space:
  optimizer.lr: {low: 2e-3, high: 6e-3, log: true}

arms:
  constant velocity: {config: {model.name: constant_velocity}, space: null}
  base: {config: {weighting.name: none}}
  equal weights: {config: {weighting.name: equal}}
  tuned weights:
    config: {weighting.name: fixed}
    space:
      weighting.scale: {low: 0.01, high: 1.0, log: true}
  MENTOR: {config: {weighting.name: mentor}}

search: {trials: 4, sampler: tpe, pruner: median, parallel: 2}
final: {seeds: 3}

report:
  baseline: MENTOR
  metrics: {min_ade: min, min_fde: min, dao: max, rf: max}
  latex_labels: {min_ade: minADE, min_fde: minFDE, miss_rate: MR, dao: DAO, rf: RF}

profiles:
  # All arms use one learning rate, so the budget is spent on epochs. Only the tuned weights are searched.
  argoverse:
    epochs: 12
    config:
      data: {name: argoverse_parquet}      # or argoverse1 for the original download format
      graph: {radius: 32.0, ahead: 16.0}
      optimizer: {lr: 4e-3}
    space: null
    search: {trials: 6}
    final: {seeds: 5}
    report:
      metrics: {dao: null, miss_rate: min}      # the parquet scenes have no drivable area

  nuscenes:
    epochs: 12
    config:
      data: {name: nuscenes}
      graph: {radius: 60.0, ahead: 40.0}
      model: {modes: 10}
    report:
      metrics: {dao: null, rf: null, min_ade_10: min, miss_rate: min, miss_rate_10: min}
      latex_labels:
        min_ade: 'minADE$_5$'
        min_fde: 'minFDE$_5$'
        miss_rate: 'MR$_5$'
        min_ade_10: 'minADE$_{10}$'
        miss_rate_10: 'MR$_{10}$'

  paper:
    epochs: 36
    config:
      graph: {radius: 100.0, ahead: 0.0, shortcuts: [2, 4, 8]}
      model: {hidden: 128, heads: 8, layers: 4, dropout: 0.1}
      tarot: {positives: 64}
      optimizer: {lr: 1e-3, schedule: step, step_epochs: 32, step_factor: 0.1}
    space: null
    arms:
      MENTOR: {config: {weighting.hidden: 100}}
    search: {trials: 8, parallel: 4}
    final: {seeds: 5}
