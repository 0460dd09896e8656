# How large should each of GRIN's two latents be?
#
#   python -m orchestrator run studies/grin_z_dim.yaml      Charged; about 5 minutes on two cores
#   python -m orchestrator run studies/grin_z_dim.yaml --profile nba --set config.data.path=data/nba
#                                                           about half an hour; see docs/models/data.md
#   Add --profile paper as the last profile for the published sizes. A GPU is recommended.

name: grin_z_dim
task: trajectory
objective: {metric: ade_20, mode: min}
epochs: 6

config:
  data:
    name: charged
    train_scenes: 3000
    val_scenes: 150
    test_scenes: 400
    history: 21             # input frames, out of 80 observed; the 20 predicted frames are unchanged
  model: {name: grin}
  optimizer: {schedule: cosine, clip_norm: 1.0}
  precision: float32        # bf16 gives no speedup at these layer widths
  batch_size: 32
  scenes_per_epoch: 1500

space:
  model.hidden: [32, 48]
  optimizer.lr: {low: 4e-3, high: 2e-2, log: true}

arms:
  z = 2: {config: {model.z_dim: 2}}
  z = 5: {config: {model.z_dim: 5}}
  z = 10: {config: {model.z_dim: 10}}
  z = 20: {config: {model.z_dim: 20}}
  constant velocity: {config: {model.name: constant_velocity}, space: null}

search: {trials: 5, sampler: tpe, pruner: median, parallel: 1}
final: {seeds: 3}

report:
  baseline: z = 2
  metrics: {ade_20: min, fde_20: min, nll: min, cmmd: min}
  latex_labels: {ade_20: 'ADE$_{20}$', fde_20: 'FDE$_{20}$', nll: NLL, cmmd: 'CMMD$^2$'}

profiles:
  nba:
    epochs: 8
    config:
      data: {name: nba, mirror: true, max_val_windows: 300}
      model: {hidden: 64}
      batch_size: 16
      scenes_per_epoch: 2100
    space:
      model.hidden: null
      optimizer.lr: [4e-3, 1e-2]
    search: {trials: 2, sampler: grid, pruner: none}
    final: {seeds: 5}

  paper:
    epochs: 400
    config:
      data:
        train_scenes: 5000
        val_scenes: 1000
        test_scenes: 1000
        history: null
        mirror: false
        max_val_windows: null
      model: {hidden: 128}
      optimizer: {lr: 1e-3, schedule: constant, clip_norm: null}
      precision: auto
      batch_size: 100
      scenes_per_epoch: null
    space: null
    final: {seeds: 5}
    report:
      metrics: {ade_100: min, fde_100: min}
      latex_labels: {ade_100: 'ADE$_{100}$', fde_100: 'FDE$_{100}$'}
