# Which of TAROT's paths does MENTOR need? Each arm reuses the full model's hyperparameters and removes one path.
#
#   python -m orchestrator run studies/mentor_tasks.yaml      generated towns; 25 MENTOR training runs
#   The profiles are the same as in mentor.yaml.

name: mentor_tasks
task: driving
objective: {metric: min_fde, mode: min}
epochs: 6

config:
  data: {name: towns, train_scenes: 1600, val_scenes: 300, test_scenes: 1000}
  graph: {radius: 28.0, ahead: 16.0}
  model: {name: hgt}
  tarot: {paths: [SSSS, SSSSSSSS, SLSS, SRSS, SSPP, PPSS]}
  weighting: {name: mentor}
  optimizer: {schedule: cosine}

space:
  optimizer.lr: {low: 2e-3, high: 6e-3, log: true}

arms:
  all paths: {}
  without SSSS: {reuse: all paths, config: {tarot.without: SSSS}}
  without SSSSSSSS: {reuse: all paths, config: {tarot.without: SSSSSSSS}}
  without SLSS: {reuse: all paths, config: {tarot.without: SLSS}}
  without SRSS: {reuse: all paths, config: {tarot.without: SRSS}}
  without SSPP: {reuse: all paths, config: {tarot.without: SSPP}}
  without PPSS: {reuse: all paths, config: {tarot.without: PPSS}}

search: {trials: 4, sampler: tpe, pruner: median, parallel: 2}
final: {seeds: 3}

report:
  baseline: all paths
  metrics: {min_ade: min, min_fde: min, dao: max, rf: max}
  latex_labels: {min_ade: minADE, min_fde: minFDE, miss_rate: MR, dao: DAO, rf: RF}

profiles:
  argoverse:
    epochs: 12
    config:
      data: {name: argoverse_parquet}      # or argoverse1 for the original download format
      graph: {radius: 32.0, ahead: 16.0}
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
      weighting: {hidden: 100}
      optimizer: {schedule: step, step_epochs: 32, step_factor: 0.1}
    space:
      optimizer.lr: {low: 3e-4, high: 2e-3, log: true}
    final: {seeds: 5}
