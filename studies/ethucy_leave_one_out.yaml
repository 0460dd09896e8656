# Social-GAN on ETH/UCY, with each of the five scenes held out in turn. Does pooling help?
#
#   python -m orchestrator run studies/ethucy_leave_one_out.yaml
#       reads data/ethucy; see docs/models/data.md for the download. 30 training runs of about a minute each.
#   python -m orchestrator run studies/ethucy_leave_one_out.yaml --profile generated
#       the same table on five sets of Charged scenes, with no download
#   python -m orchestrator run studies/ethucy_leave_one_out.yaml --profile paper
#       the published sizes; GPUs are recommended
#
# The default sizes and learning rate were selected on the zara1 fold, whose validation split comes from the other
# four test scenes. Before you publish those four columns, use the paper profile, or search the settings per fold.

name: ethucy_leave_one_out
task: trajectory
objective: {metric: ade_20, mode: min}
epochs: 16

config:
  data: {name: ethucy, path: data/ethucy, max_val_windows: 200}
  model:
    name: social_gan
    inputs: step
    train_samples: 20
    # For a short training run: spend most steps on the generator, and use a loss close to the metric.
    pooling_hidden: 32
    pooled_size: 16
    discriminator_hidden: 16
    discriminator_steps: 1
    variety_on: positions
  optimizer: {lr: 1.2e-2, schedule: cosine}
  precision: float32        # bf16 gives no speedup at these layer widths
  batch_size: 16

datasets:
  eth: {config: {data.split: eth}}
  hotel: {config: {data.split: hotel}}
  univ: {config: {data.split: univ}}
  zara1: {config: {data.split: zara1}}
  zara2: {config: {data.split: zara2}}

arms:
  Social-GAN: {config: {model.pooling: true}}
  Social-GAN without pooling: {config: {model.pooling: false}}
  constant velocity: {config: {model.name: constant_velocity}}

final: {seeds: 3}

report:
  baseline: Social-GAN
  average: true
  metrics: {ade_20: min, fde_20: min}
  latex_labels: {ade_20: 'ADE$_{20}$', fde_20: 'FDE$_{20}$'}

profiles:
  generated:
    epochs: 4
    config:
      data: {name: charged, train_scenes: 1500, val_scenes: 100, test_scenes: 200, history: 8}
      model: {inputs: state, train_samples: 10}
    datasets:
      eth: null
      hotel: null
      univ: null
      zara1: null
      zara2: null
      charged 0: {config: {data.seed: 0}}
      charged 1: {config: {data.seed: 1}}
      charged 2: {config: {data.seed: 2}}
      charged 3: {config: {data.seed: 3}}
      charged 4: {config: {data.seed: 4}}

  paper:
    epochs: 750             # the original's 500 epochs count only discriminator batches, 2 of every 3
    config:
      data: {max_val_windows: null}
      model:
        pooling_hidden: 512
        pooled_size: 32
        discriminator_hidden: 64
        discriminator_steps: 2
        variety_on: steps
      optimizer: {lr: 1e-3, schedule: constant}
      precision: auto
      batch_size: 32
    final: {seeds: 5}
