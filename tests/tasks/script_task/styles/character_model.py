"""A language model in the style of nanoGPT: globals as options, and steps instead of epochs."""

import pickle
import sys
import time
from pathlib import Path

import numpy as np
from bigram import BigramModel, generate_corpus

out_dir = "out"
eval_interval = 20
log_interval = 10
eval_only = False
eval_split = "val"
init_from = "scratch"
block_size = 32
bias = True
learning_rate = 5.0
max_iters = 100
seed = 1337
exec(Path("configurator.py").read_text())

data, generator = generate_corpus(), np.random.default_rng(seed)
model, iter_num, best_val_loss = BigramModel(generator, has_bias=bias), 0, 1e9
Path(out_dir).mkdir(parents=True, exist_ok=True)
if init_from == "resume":
    print(f"Resuming training from {out_dir}")
    model, iter_num, best_val_loss = pickle.loads(Path(out_dir, "ckpt.pt").read_bytes())

while True:
    start_time = time.time()
    if iter_num % eval_interval == 0:
        train_loss, val_loss = model.compute_loss(data["train"]), model.compute_loss(data[eval_split])
        print(f"step {iter_num}: train loss {train_loss:.4f}, val loss {val_loss:.4f}")
        if eval_only:
            sys.exit()
        if val_loss < best_val_loss:
            best_val_loss = val_loss
            if iter_num > 0:
                print(f"saving checkpoint to {out_dir}")
                Path(out_dir, "ckpt.pt").write_bytes(pickle.dumps((model, iter_num, best_val_loss)))
    start = generator.integers(len(data["train"]) - block_size)
    loss = model.compute_loss(data["train"][start : start + block_size + 1], learning_rate)
    if iter_num % log_interval == 0:
        print(f"iter {iter_num}: loss {loss:.4f}, time {(time.time() - start_time) * 1000:.2f}ms")
    iter_num += 1
    if iter_num > max_iters:
        break
