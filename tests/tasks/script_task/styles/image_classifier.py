"""A classifier in the style of the ImageNet reference scripts: meters, epochs from 0 and --evaluate."""

import argparse
import pickle
import shutil
from pathlib import Path

import numpy as np

parser = argparse.ArgumentParser(description="Image classification")
parser.add_argument("--epochs", default=90, type=int, metavar="N")
parser.add_argument("--start-epoch", default=0, type=int, metavar="N")
parser.add_argument("-b", "--batch-size", default=32, type=int, metavar="N")
parser.add_argument("--lr", "--learning-rate", default=0.1, type=float, dest="lr")
parser.add_argument("--nesterov", action="store_true")
parser.add_argument("--augment", action=argparse.BooleanOptionalAction, default=True)
parser.add_argument("-p", "--print-freq", default=5, type=int, metavar="N")
parser.add_argument("--resume", default="", metavar="PATH")
parser.add_argument("-e", "--evaluate", action="store_true")
parser.add_argument("--val-split", default="val", choices=["val", "test"])
parser.add_argument("--output", default=".", type=Path)
parser.add_argument("--seed", default=None, type=int)


class AverageMeter:
    def __init__(self, name, number_format):
        self.name, self.number_format = name, number_format
        self.value = self.total = self.count = 0

    @property
    def average(self):
        return self.total / self.count

    def add_values(self, values):
        self.value = values.mean()
        self.total += values.sum()
        self.count += len(values)

    def __str__(self):
        return f"{self.name} {self.value:{self.number_format}} ({self.average:{self.number_format}})"


def generate_split(name):
    templates = np.random.default_rng(0).normal(size=(10, 64))
    generator = np.random.default_rng({"train": 1, "val": 2, "test": 3}[name])
    labels = generator.integers(10, size=701)
    return templates[labels] + 3 * generator.normal(size=(len(labels), 64)), labels


def run_epoch(data, state, prefix, args, generator=None):
    """Update `state` only if `generator` is given. Return the top-1 and top-5 accuracy."""
    losses = AverageMeter("Loss", ".4e")
    top1, top5 = AverageMeter("Acc@1", "6.2f"), AverageMeter("Acc@5", "6.2f")
    order = generator.permutation(len(data[1])) if generator else np.arange(len(data[1]))
    batches = np.array_split(order, len(order) // args.batch_size)
    for index, batch in enumerate(batches):
        images, is_target = data[0][batch], np.eye(10, dtype=bool)[data[1][batch]]
        if generator and args.augment:
            images = images + generator.normal(size=images.shape)
        logits = images @ state["weight"]
        log_probabilities = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        if generator:
            gradient = images.T @ (np.exp(log_probabilities) - is_target) / len(batch)
            state["momentum"] = 0.9 * state["momentum"] + gradient
            update = gradient + 0.9 * state["momentum"] if args.nesterov else state["momentum"]
            state["weight"] -= args.lr * update
        ranks = (logits > logits[is_target][:, None]).sum(axis=1)
        losses.add_values(-log_probabilities[is_target])
        top1.add_values(100 * (ranks < 1))
        top5.add_values(100 * (ranks < 5))
        if index % args.print_freq == 0:
            print(f"{prefix}[{index + 1:3d}/{len(batches)}]\t{losses}\t{top1}\t{top5}")
    return top1.average, top5.average


def validate_model(data, state, args):
    acc1, acc5 = run_epoch(data, state, "Test: ", args)
    print(f" *   Acc@1 {acc1:.3f} Acc@5 {acc5:.3f}")
    return acc1


def main():
    args = parser.parse_args()
    generator = np.random.default_rng(args.seed)
    state = {"weight": 0.1 * generator.normal(size=(64, 10)), "momentum": 0, "best_acc1": 0}
    if args.resume and Path(args.resume).is_file():
        state = pickle.loads(Path(args.resume).read_bytes())
        args.start_epoch = state["epoch"]
        print(f"=> loaded checkpoint '{args.resume}' (epoch {args.start_epoch})")
    elif args.resume:
        print(f"=> no checkpoint found at '{args.resume}'")

    train_data, val_data = generate_split("train"), generate_split(args.val_split)
    if args.evaluate:
        validate_model(val_data, state, args)
        return

    for epoch in range(args.start_epoch, args.epochs):
        run_epoch(train_data, state, f"Epoch: [{epoch}]", args, generator)
        acc1 = validate_model(val_data, state, args)
        is_best = acc1 > state["best_acc1"]
        state |= {"epoch": epoch + 1, "best_acc1": max(acc1, state["best_acc1"])}
        (args.output / "checkpoint.pkl").write_bytes(pickle.dumps(state))
        if is_best:
            shutil.copyfile(args.output / "checkpoint.pkl", args.output / "model_best.pkl")


if __name__ == "__main__":
    main()
