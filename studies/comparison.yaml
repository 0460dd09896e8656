# Compares GRIN with its five baselines under one protocol. Each arm selects its model's design on validation data.
#
#   python -m orchestrator run studies/comparison.yaml                   Charged; about 10 minutes on two cores
#   python -m orchestrator run studies/comparison.yaml --profile real    NBA and ETH/UCY; about 50 minutes
#       reads data/nba and data/ethucy (see docs/models/data.md); or --set datasets.NBA.config.data.path=...
#   Add --profile paper as the last profile for the published sizes. GPUs are recommended.
#
# The cost of a training step varies 10x between models, so each arm's epochs are set for about equal training time.

name: comparison
task: trajectory
objective: {metric: ade_20, mode: min}

config:
  data:
    name: charged
    train_scenes: 3000
    val_scenes: 80
    test_scenes: 200
    history: 21             # input frames, out of 80 observed; the 20 predicted frames are unchanged
  optimizer: {lr: 1e-2, schedule: cosine, clip_norm: 1.0}
  precision: float32        # bf16 gives no speedup at these layer widths
  batch_size: 16
  scenes_per_epoch: 1000

arms:
  NRI:
    epochs: 5
    config:
      model: {name: nri, variance: 2e-3}    # an initial value that matches the errors of a short training run
    space:
      model.encoder: [mlp, cnn]
      model.decoder: [mlp, rnn]
      model.hidden: [24, 32]
      model.edge_types: [2, 3]
  dNRI:
    epochs: 3
    config:
      model: {name: dnri, encoder_hidden: 16, variance: 1e-2}
      batch_size: 8
    space:
      model.decoder: [mlp, rnn]
      model.hidden: [24, 32]
      model.edge_types: [2, 3]
  FQA:
    epochs: 4
    config:
      model: {name: fqa, curriculum_share: 0.0}
      optimizer: {lr: 5e-3}
    space:
      model.hidden: [24, 32]
      model.queries: [4, 8]
      model.loss_on_past: [true, false]
  Trajectron:
    epochs: 7
    config:
      model: {name: trajectron}
    space:
      model.hidden: [48, 64]
      model.components: [4, 8]
      model.latent_draw: [full, z_best]
  Social-GAN:
    epochs: 12
    config:
      model:
        name: social_gan
        pooling_hidden: 32
        pooled_size: 16
        discriminator_hidden: 16
        discriminator_steps: 1
      optimizer: {lr: 5e-3}
    space:
      model.hidden: [32, 48]
      model.pooling: [true, false]
      model.variety_on: [positions, steps]
  GRIN:
    epochs: 10
    config:
      model: {name: grin}
    space:
      model.hidden: [32, 48]
      model.z_dim: [2, 5]
      model.heads: [1, 2]
  constant velocity: {config: {model.name: constant_velocity}}

search: {trials: 5, sampler: tpe, pruner: median, parallel: 1}
final: {seeds: 3}

report:
  baseline: GRIN
  metrics: {ade_20: min, ade_100: min, fde_20: min, fde_100: min, nll: min, cmmd: min}
  latex_labels:
    ade_20: 'ADE$_{20}$'
    ade_100: 'ADE$_{100}$'
    fde_20: 'FDE$_{20}$'
    fde_100: 'FDE$_{100}$'
    nll: NLL
    cmmd: 'CMMD$^2$'

profiles:
  real:
    final: {seeds: 5}
    config:
      data: {max_val_windows: 150, mirror: true, rotate: true}
    datasets:
      NBA:
        config: {data: {name: nba, path: data/nba}}
      ETH/UCY:
        config: {data: {name: ethucy, path: data/ethucy, split: merged}, model: {train_samples: 20}}
    arms:
      NRI:
        datasets:
          NBA: {epochs: 7, config: {batch_size: 8}}
          ETH/UCY: {epochs: 20, config: {model.train_samples: 4}}
      dNRI:
        datasets:
          NBA: {epochs: 3, config: {batch_size: 4, model.teacher_forcing: 30}}
          ETH/UCY: {epochs: 8, config: {batch_size: 32, model.train_samples: 4}}
      FQA:
        datasets:
          NBA: {epochs: 5, config: {batch_size: 8}}
          ETH/UCY: {epochs: 15}
      Trajectron:
        datasets:
          NBA: {epochs: 14, config: {batch_size: 8}}
          ETH/UCY: {epochs: 35, config: {batch_size: 32}}
      Social-GAN:
        datasets:
          NBA: {epochs: 36}
          ETH/UCY: {epochs: 40}
      GRIN:
        datasets:
          NBA: {epochs: 18}
          ETH/UCY: {epochs: 25}

  paper:
    config:
      data:
        train_scenes: 5000
        val_scenes: 1000
        test_scenes: 1000
        history: null
        max_val_windows: null
        mirror: false
        rotate: false
      optimizer: {lr: 1e-3, schedule: constant, clip_norm: null}
      precision: auto
      batch_size: 100
      scenes_per_epoch: null
    arms:
      NRI:
        epochs: 400
        datasets: null
        config: {model.variance: 5e-5}
        space: {model.hidden: [128, 256, 512], model.edge_types: [2, 3, 4]}
      dNRI:
        epochs: 400
        datasets: null
        config: {model.encoder_hidden: null, model.variance: 5e-5, batch_size: 100}
        space: {model.hidden: [128, 256, 512], model.edge_types: [2, 3, 4]}
      FQA:
        epochs: 400
        datasets: null
        config: {model.curriculum_share: null, optimizer.lr: 1e-3}
        space: {model.hidden: [32, 64, 128], model.queries: [4, 8, 16]}
      Trajectron:
        epochs: 400
        datasets: null
        space: {model.hidden: [64, 128, 256], model.components: [4, 8, 16]}
      Social-GAN:
        epochs: 400
        datasets: null
        config:
          model: {pooling_hidden: 512, pooled_size: 32, discriminator_hidden: 64, discriminator_steps: 2}
          optimizer: {lr: 1e-3}
        space: {model.hidden: [32, 64, 128, 256]}
      GRIN:
        epochs: 400
        datasets: null
        space: {model.hidden: [64, 128, 256], model.z_dim: [2, 5, 10, 20]}
    search: {trials: 16, parallel: 4}
    final: {seeds: 5}
