# Requires transformers, accelerate and peft. The first run downloads the model (90 MB).
name: lora
task:
  command: python finetune.py {args} --epochs {epochs} --seed {seed} --out {folder}
  test: python finetune.py {args} --out {folder} --evaluate {split}
objective: {metric: eval_accuracy, mode: max}
epochs: 1 # evaluated four times
arms:
  full:
    config: {method: full}
    space:
      lr: {low: 2e-5, high: 1e-3, log: true}
  lora:
    config: {method: lora}
    space:
      lr: {low: 5e-4, high: 2.5e-2, log: true}
search: {trials: 6, parallel: 1, pruner: median, grace: 0.5}
final: {seeds: 2}
report:
  baseline: full
  metrics: {eval_accuracy: max}
