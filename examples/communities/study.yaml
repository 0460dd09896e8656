# Requires uv and Linux on x86-64. The first trial creates the script's environment: Python 3.11 with DGL.
# To use an existing environment, replace `uv run` with the path of its Python interpreter.
name: communities
task:
  command: >-
    env DGLBACKEND=pytorch uv run communities.py {args}
    --epochs {epochs} --seed {seed} --checkpoint {folder}/best.pt
  test: env DGLBACKEND=pytorch uv run communities.py {args} --checkpoint {folder}/best.pt --evaluate {split}
objective: {metric: loss, mode: min}
epochs: 12
space:
  lr: {low: 3e-3, high: 1e-1, log: true}
  width: [8, 16, 32]
arms:
  full: {config: {use_edges: true}}
  no edges: {config: {use_edges: false}}
resources: {gpu: 0}
report:
  baseline: full
  metrics: {loss: min, accuracy: max}
