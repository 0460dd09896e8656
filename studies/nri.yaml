# Which encoder and decoder should NRI use? Four independently tuned arms and a constant velocity baseline.
#
#   python -m orchestrator run studies/nri.yaml                      about 7 minutes on two cores
#   python -m orchestrator run studies/nri.yaml --profile springs    about 6 minutes; recovers the true graph
#   python -m orchestrator run studies/nri.yaml --profile ethucy --set config.data.path=data/ethucy
#                                                                    about 7 minutes; see docs/models/data.md
#   python -m orchestrator run studies/nri.yaml --profile paper      the published sizes; GPUs are recommended
#
# effects.csv has the effect of each key. To test them, add --set search.replicates=3, which triples the search.
# With no profile, the best arm's ade_20 is about 1.0, compared with 1.55 for constant velocity.

name: nri
task: trajectory
objective: {metric: ade_20, mode: min}
epochs: 5

config:
  data:
    name: charged
    train_scenes: 1800
    val_scenes: 120
    test_scenes: 300
    history: 16             # input frames, out of 80 observed; the 20 predicted frames are unchanged
  model:
    name: nri
    teacher_forcing: 12
    variance: 2e-3          # an initial value that matches the errors of a short training run
  optimizer: {schedule: cosine, clip_norm: 1.0}
  precision: float32        # bf16 gives no speedup at these layer widths
  batch_size: 16
  scenes_per_epoch: 600

space:
  model.hidden: [16, 32, 48]
  model.edge_types: {low: 2, high: 3}
  optimizer.lr: {low: 3e-3, high: 2e-2, log: true}

vary:
  model.encoder: [mlp, cnn]
  model.decoder: [mlp, rnn]

arms:
  constant velocity: {config: {model.name: constant_velocity}, space: null}

search: {trials: 8, sampler: tpe, pruner: median, parallel: 1}
final: {seeds: 3}

report:
  metrics: {ade_20: min, fde_20: min}
  latex_labels: {ade_20: 'ADE$_{20}$', fde_20: 'FDE$_{20}$'}

profiles:
  paper:
    epochs: 500
    config:
      data: {train_scenes: 5000, val_scenes: 1000, test_scenes: 1000, history: null}
      model: {teacher_forcing: null, variance: 5e-5}
      optimizer: {schedule: step, clip_norm: null}
      precision: auto
      batch_size: 128
      scenes_per_epoch: null
    space:
      model.hidden: [128, 256, 512]
      model.edge_types: {low: 2, high: 4}
      optimizer.lr: {low: 3e-4, high: 3e-3, log: true}
    search: {trials: 16, parallel: 4}
    final: {seeds: 5}
    report:
      metrics: {ade_100: min, fde_100: min, edge_accuracy: max}
      latex_labels: {ade_100: 'ADE$_{100}$', fde_100: 'FDE$_{100}$'}

  ethucy:
    epochs: 10
    config:
      data: {name: ethucy, split: merged, rotate: true}
      model: {train_samples: 4}
      scenes_per_epoch: null

  springs:
    epochs: 24
    config:
      data: {name: springs, train_scenes: 20000, val_scenes: 300, test_scenes: 1000, history: null}
      model:
        hidden: 32
        encoder_hidden: 128
        skip_first: true    # the "no spring" edge type sends no message
        teacher_forcing: 5
        variance: 5e-5
        learn_variance: false
        temperature: 3.0    # with the default of 0.5, this short training run plateaus near 90%
      optimizer: {lr: 1.5e-3}
      batch_size: 32
      scenes_per_epoch: 5000
    space: null
    vary:
      model.encoder: [mlp]
      model.decoder: [mlp]
    report:
      metrics: {edge_accuracy: max}
