"""Prints the DGL example's validation curve for each config on standard input, as JSON: dgl_curves EPOCHS

`benchmarks.search` runs this in the example's interpreter.
"""

import json
import os
import sys
from collections.abc import Iterator
from typing import Any

os.environ["DGLBACKEND"] = "pytorch"

import torch

from examples.communities.communities import Communities


def train_model(config: dict[str, Any], epoch_count: int) -> Iterator[float]:
    torch.manual_seed(0)
    model = Communities(**config)
    for _ in range(epoch_count):
        model.train_epoch()
        yield model.compute_metrics("val")["loss"].item()


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps([list(train_model(config, int(sys.argv[1]))) for config in json.load(sys.stdin)]))
