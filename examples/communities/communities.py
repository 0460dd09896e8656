# /// script
# requires-python = "==3.11.*"
# # dgl 1.1.3 is the last release that imports with a current torch.
# dependencies = ["dgl==1.1.3", "packaging", "torch==2.16.*"]
#
# [tool.uv]
# compile-bytecode = true
# ///
"""A DGL model that predicts a node's community from noisy features and its neighbourhood.

DGL has no build for the orchestrator's Python version, so `uv run` starts this script in the environment
declared above. The orchestrator makes `orchestrator.log` available there.
"""

import argparse
import math
from pathlib import Path

import dgl
import torch
from dgl.nn import GraphConv
from torch import Tensor, nn

import orchestrator

NODE_COUNT, COMMUNITY_COUNT, FEATURE_COUNT = 600, 4, 16


class Communities:
    def __init__(self, width: int, lr: float, use_edges: bool) -> None:
        generator = torch.Generator().manual_seed(0)  # the graph must not depend on the trial's seed
        self.labels = torch.arange(NODE_COUNT) % COMMUNITY_COUNT
        edge_probability = torch.where(self.labels[:, None] == self.labels, 0.04, 0.004) * use_edges
        adjacency = (torch.rand(NODE_COUNT, NODE_COUNT, generator=generator) < edge_probability).triu(1)
        edges = (adjacency | adjacency.T).nonzero(as_tuple=True)
        self.graph = dgl.add_self_loop(dgl.graph(edges, num_nodes=NODE_COUNT))
        self.features = torch.eye(FEATURE_COUNT)[self.labels] + torch.randn(
            NODE_COUNT, FEATURE_COUNT, generator=generator
        )
        self.split_nodes = dict(zip(["train", "val", "test"], torch.arange(NODE_COUNT).chunk(3), strict=True))
        self.layers = nn.ModuleList([GraphConv(FEATURE_COUNT, width), GraphConv(width, COMMUNITY_COUNT)])
        self.optimizer = torch.optim.Adam(self.layers.parameters(), lr=lr)

    def compute_metrics(self, split: str) -> dict[str, Tensor]:
        hidden = self.layers[0](self.graph, self.features).relu()
        indices = self.split_nodes[split]
        logits, labels = self.layers[1](self.graph, hidden)[indices], self.labels[indices]
        accuracy = (logits.argmax(dim=1) == labels).float().mean()
        return {"loss": nn.functional.cross_entropy(logits, labels), "accuracy": accuracy}

    def train_epoch(self) -> None:
        for _ in range(5):
            self.optimizer.zero_grad()
            self.compute_metrics("train")["loss"].backward()
            self.optimizer.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--lr", type=float, default=0.03)
    parser.add_argument("--use_edges", action="store_true")
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkpoint", type=Path, required=True, help="path of the best epoch's weights")
    parser.add_argument("--evaluate", choices=["val", "test"], help="evaluate the checkpoint on this split")
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    model = Communities(args.width, args.lr, args.use_edges)
    if args.evaluate:
        model.layers.load_state_dict(torch.load(args.checkpoint))
        orchestrator.log(model.compute_metrics(args.evaluate))
        return
    best_loss = math.inf
    for _ in range(args.epochs):
        model.train_epoch()
        metrics = model.compute_metrics("val")
        if (loss := metrics["loss"].item()) < best_loss:
            best_loss = loss
            torch.save(model.layers.state_dict(), args.checkpoint)
        orchestrator.log(metrics)


if __name__ == "__main__":
    main()
