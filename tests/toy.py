"""A fast task whose behaviour, including failures, is set by its config. It logs every call for the tests."""

import json
import os
import random
import time
from pathlib import Path

import numpy as np


class Toy:
    def __init__(self, config, context):
        self.config, self.context = config, context
        self.weight = np.array(5.0)
        self.epoch = 0

    def log_call(self, event, **fields):
        if path := os.environ.get("TOY_LOG") or self.config.get("log"):
            entry = {"event": event, "trial": "/".join(self.context.folder.parts[-2:]), "epoch": self.epoch}
            with Path(path).open("a") as file:
                file.write(json.dumps(entry | {"pid": os.getpid(), "time": time.time()} | fields) + "\n")

    def train_epoch(self):
        self.epoch += 1
        threads, gpus = int(os.environ.get("OMP_NUM_THREADS", 0)), os.environ.get("CUDA_VISIBLE_DEVICES")
        self.log_call("train", threads=threads, gpus=gpus, parent_pid=os.getppid())
        self.inject_fault()
        time.sleep(self.config.get("sleep", 0))
        noise = random.random() + np.random.rand() - 1
        # In place, so that a captured state which is not a copy would change with training.
        self.weight += 0.4 * (self.config.get("x", 0) - self.weight) + self.config.get("noise", 0.1) * noise
        return {"weight": self.weight}

    def inject_fault(self):
        fault = self.config.get("fault")
        if self.epoch != self.config.get("fault_epoch", 1):
            return
        if self.context.seed != self.config.get("fault_seed", self.context.seed):
            return
        if fault == "raise" or (fault == "flag" and Path("flag").exists()):
            raise ValueError("injected failure")
        if fault == "memory":
            raise MemoryError
        if fault == "crash":
            os._exit(3)
        if fault == "hang":
            time.sleep(600)

    def evaluate(self, split):
        self.log_call(split, selected=(self.context.folder.parents[2] / "selection.json").exists())
        if curve := self.config.get("curve"):
            return {"loss": curve[self.epoch - 1] + (split == "test"), "epoch": self.epoch}
        loss = (self.weight - 1) ** 2 + self.config.get("offset", 0) + 0.01 * random.random()
        return {"loss": loss, "weight": self.weight}

    def state_dict(self):
        return {"weight": self.weight, "epoch": self.epoch}

    def load_state_dict(self, state):
        self.weight, self.epoch = state["weight"], state["epoch"]
