model: {hidden: 32, lr: 0.01, activation: ReLU}
epochs: 10
seed: 0
out: checkpoints
evaluate: null
split: test
hydra: {run: {dir: "${out}"}, output_subdir: null}
