"""A task that only sleeps, and appends the start and the end of each epoch to the file `log`."""

import json
import time
from pathlib import Path

import torch  # noqa: F401 (as a real task would)

from benchmarks.trivial_task import Trivial


class Sleeping(Trivial):
    def train_epoch(self) -> None:
        start = time.time()
        time.sleep(self.config["seconds"])
        with Path(self.config["log"]).open("a") as log:
            log.write(json.dumps([start, time.time()]) + "\n")
