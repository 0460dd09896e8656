"""A language model that reloads its best checkpoint, and evaluates the test split when it finishes."""

import argparse
import logging
import math
import pickle
import sys
import time
from pathlib import Path

import numpy as np
from bigram import BigramModel, generate_corpus

parser = argparse.ArgumentParser(description="Word-level language model")
parser.add_argument("--lr", type=float, default=20)
parser.add_argument("--epochs", type=int, default=40)
parser.add_argument("--bptt", type=int, default=20)
parser.add_argument("--bias", action="store_true")
parser.add_argument("--seed", type=int, default=1111)
parser.add_argument("--log-interval", type=int, default=5)
parser.add_argument("--test-every-epoch", action="store_true")
parser.add_argument("--save", type=Path, default="model.pt")
args = parser.parse_args()

# The root logger has a handler too, so each line appears on both stdout and stderr.
logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
logger = logging.getLogger("train")
logger.addHandler(logging.StreamHandler(sys.stdout))

corpus = generate_corpus()
model = BigramModel(np.random.default_rng(args.seed), has_bias=args.bias)


def train_epoch(epoch, lr):
    starts = range(0, len(corpus["train"]) - 1, args.bptt)
    for batch, start in enumerate(starts):
        loss = model.compute_loss(corpus["train"][start : start + args.bptt + 1], lr)
        if batch % args.log_interval == 0 and batch > 0:
            logger.info(f"| epoch {epoch:3d} | {batch:5d}/{len(starts):5d} batches | loss {loss:5.2f}")


def log_test_score(prefix):
    test_loss = model.compute_loss(corpus["test"])
    logger.info(f"{prefix}| test loss {test_loss:5.2f} | test ppl {math.exp(test_loss):8.2f}")


lr, best_val_loss = args.lr, None
try:
    for epoch in range(1, args.epochs + 1):
        start_time = time.time()
        train_epoch(epoch, lr)
        val_loss = model.compute_loss(corpus["val"])
        logger.info("-" * 89)
        logger.info(
            f"| end of epoch {epoch:3d} | time: {time.time() - start_time:5.2f}s "
            f"| valid loss {val_loss:5.2f} | valid ppl {math.exp(val_loss):8.2f}"
        )
        if args.test_every_epoch:
            log_test_score("")
        if not best_val_loss or val_loss < best_val_loss:
            args.save.write_bytes(pickle.dumps(model))
            best_val_loss = val_loss
        else:
            lr /= 2
except KeyboardInterrupt:
    logger.info("Exiting from training early")

model = pickle.loads(args.save.read_bytes())
logger.info("=" * 89)
log_test_score("| End of training ")
