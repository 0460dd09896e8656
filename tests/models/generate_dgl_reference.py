# /// script
# requires-python = "==3.11.*"
# # dgl 1.1.3 is the last release that imports with a current torch.
# dependencies = ["dgl==1.1.3", "packaging", "torch==2.16.*"]
#
# [tool.uv]
# compile-bytecode = true
# ///
"""Writes tests/fixtures/dgl-reference.pt: seeded float64 inputs, and the outputs that DGL computes from them.

`make dgl-reference` runs this in its own environment, since DGL has no build for the project's Python. It
imports nothing from the orchestrator or the models.
"""

import os
from pathlib import Path

os.environ["DGLBACKEND"] = "pytorch"  # or DGL writes a config file in the home directory

import dgl
import torch
from dgl.nn.pytorch import GraphConv, HGTConv, edge_softmax
from trajectory.grin.reference import EdgeListGraph, compute_outputs

OUTPUT_FILE = Path(__file__).parents[1] / "fixtures" / "dgl-reference.pt"
GRIN_TIMING = {"observed": 7, "predicted": 5, "teacher_forcing": 4}
GRIN_SCENE_SIZES = [4, 1, 3, 2, 4]
GRIN_VARIANTS = [
    {"z_dim": 2, "heads": 2, "train_samples": 4},
    {"z_dim": 7, "heads": 3, "train_samples": 1, "teacher_forcing": 50, "learn_sigma": False},
    {"z_dim": 1, "heads": 1, "train_samples": 2, "teacher_forcing": 1},
]
STATE_WIDTH = 4
METAPATHS = ["SSSS", "SSSSSSSS", "SLSS", "SRSS", "SSPP", "PPSS"]


def sample_normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


class DglGraph:
    """The interface of `EdgeListGraph`, on DGL's layers and kernels."""

    def __init__(self, sizes):
        edges = EdgeListGraph(sizes)
        self.sizes, self.senders, self.receivers = sizes, edges.senders, edges.receivers
        self.graph = dgl.graph((self.senders, self.receivers), num_nodes=sum(sizes))

    def convolve(self, features, weight):
        layer = GraphConv(*weight.shape, weight=False, bias=False, allow_zero_in_degree=True)
        return layer(self.graph, features, weight=weight.T)

    def softmax_incoming(self, scores):
        return edge_softmax(self.graph, scores)

    def average_messages(self, features, compute_message):
        graph = self.graph.local_var()
        graph.ndata["features"] = features
        graph.update_all(
            lambda edges: {"message": compute_message(edges.src["features"], edges.dst["features"])},
            dgl.function.mean("message", "mean"),
        )
        return graph.ndata["mean"]


def sample_grin_weights(latent_names, hidden, z_dim, heads):
    key_width = z_dim if "z_G" in latent_names else hidden
    with_bias = {
        "encoder.convolution": (hidden, hidden),
        **{
            f"encoder.{kind}.{name}": (z_dim, hidden)
            for kind in ("means", "deviations")
            for name in latent_names
        },
        "decoder.embedding": (hidden, STATE_WIDTH),
        "decoder.output_first": (hidden, hidden + z_dim * ("z_A" in latent_names)),
        "decoder.output_second": (STATE_WIDTH, hidden),
    }
    without_bias = {
        **{
            f"attention.{role}.{head}": (hidden, key_width)
            for role in ("senders", "receivers")
            for head in range(heads)
        },
        "decoder.message_first": (hidden, 2 * hidden),
        "decoder.message_second": (hidden, hidden),
        "decoder.update_first": (hidden, heads * hidden),
        "decoder.update_second": (hidden, hidden),
    }
    shapes = {
        "log_sigma": (),
        "encoder.rnn.weight_ih_l0": (hidden, STATE_WIDTH),
        "encoder.rnn.weight_hh_l0": (hidden, hidden),
        "encoder.rnn.bias_ih_l0": (hidden,),
        "encoder.rnn.bias_hh_l0": (hidden,),
        **{f"{name}.weight": shape for name, shape in (with_bias | without_bias).items()},
        **{f"{name}.bias": shape[:1] for name, shape in with_bias.items()},
    }
    return {name: 0.3 * sample_normal(*shape) for name, shape in shapes.items()}


def generate_grin_case(settings):
    latent_names = ["z_G", "z_A"] if settings["latents"] == "both" else [settings["latents"]]
    agent_count, noise_width = sum(GRIN_SCENE_SIZES), len(latent_names) * settings["z_dim"]
    frame_count = GRIN_TIMING["observed"] + GRIN_TIMING["predicted"]
    case = {
        "settings": settings,
        "timing": GRIN_TIMING,
        "sizes": GRIN_SCENE_SIZES,
        "weights": sample_grin_weights(
            latent_names, settings["hidden"], settings["z_dim"], settings["heads"]
        ),
        "states": sample_normal(agent_count, frame_count, STATE_WIDTH) / 2,
        "train_noise": sample_normal(agent_count, settings["train_samples"], noise_width),
        "test_noise": sample_normal(agent_count, 3, noise_width),
    }
    outputs, gradients = compute_outputs(case, DglGraph(GRIN_SCENE_SIZES))
    return case | {"outputs": outputs, "gradients": gradients}


def generate_attention_case(edge_count=60, target_count=25, head_count=2, width=8):
    """Keys and messages differ from edge to edge, so each edge has a separate source node."""
    targets = torch.randint(target_count - 2, (edge_count,))  # the last two targets have no edge
    row_counts = {"queries": target_count, "keys": edge_count, "messages": edge_count}
    inputs = {name: sample_normal(count, width).requires_grad_() for name, count in row_counts.items()}
    graph = dgl.heterograph(
        {("source", "to", "target"): (torch.arange(edge_count), targets)},
        {"source": edge_count, "target": target_count},
    )
    queries, keys, messages = (values.unflatten(1, (head_count, -1)) for values in inputs.values())
    weights = dgl.ops.edge_softmax(graph, dgl.ops.u_dot_v(graph, keys, queries))
    output = dgl.ops.u_mul_e_sum(graph, messages, weights).flatten(1)
    output.backward(grad_output := sample_normal(*output.shape))
    return {
        "head_count": head_count,
        "targets": targets,
        "inputs": {name: values.detach() for name, values in inputs.items()},
        "output": output.detach(),
        "grad_output": grad_output,
        "gradients": {name: values.grad for name, values in inputs.items()},
    }


def generate_hgtconv_case(head_count=2, width=8):
    """Nodes are sorted by type and edges by relation. A relation is its source's and its target's type."""
    type_sizes, relation_sizes = [30, 8], [25, 10, 1, 18, 12, 15, 9]
    relations = [(0, 0), (0, 0), (0, 0), (0, 0), (1, 0), (0, 1), (1, 1)]
    node_types, edge_types = (
        torch.repeat_interleave(torch.tensor(sizes)) for sizes in (type_sizes, relation_sizes)
    )
    endpoint_types = torch.tensor(relations)[edge_types].T
    sources, targets = (
        torch.multinomial((node_types == types[:, None]).double(), 1)[:, 0] for types in endpoint_types
    )
    layer = HGTConv(
        width, width // head_count, head_count, len(type_sizes), len(relations), dropout=0
    ).double()
    layer.load_state_dict(
        {name: sample_normal(*value.shape) / 2 for name, value in layer.state_dict().items()}
    )
    nodes = sample_normal(len(node_types), width).requires_grad_()
    output = layer(dgl.graph((sources, targets), num_nodes=len(nodes)), nodes, node_types, edge_types)
    output.backward(grad_output := sample_normal(*output.shape))
    return {
        "head_count": head_count,
        "type_sizes": type_sizes,
        "relations": relations,
        "relation_sizes": relation_sizes,
        "sources": sources,
        "targets": targets,
        "nodes": nodes.detach(),
        "weights": dict(layer.state_dict()),
        "output": output.detach(),
        "grad_output": grad_output,
        "grad_nodes": nodes.grad,
        "gradients": {name: weight.grad for name, weight in layer.named_parameters()},
    }


def generate_metapath_case(node_count=80):
    """Random edges of each step type, so that the graph has forks, merges, cycles and dead ends."""
    edges = {step: torch.randint(node_count, (2, 90)).unique(dim=1) for step in "SLRO"}
    edges["P"] = edges["S"].flip(0)
    graph = dgl.heterograph(
        {("lane", step, "lane"): tuple(endpoints) for step, endpoints in edges.items()}, {"lane": node_count}
    )
    reachable = {
        path: torch.stack(dgl.metapath_reachable_graph(graph, list(path)).edges()) for path in METAPATHS
    }
    return {"node_count": node_count, "edges": edges, "reachable": reachable}


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    grin_settings = [
        {"latents": latents, "hidden": 6, **variant}
        for latents in ("both", "z_G", "z_A")
        for variant in GRIN_VARIANTS
    ]
    reference = {
        "versions": {"dgl": dgl.__version__, "torch": str(torch.__version__)},
        "grin": {
            "-".join(map(str, settings.values())): generate_grin_case(settings) for settings in grin_settings
        },
        "attention": generate_attention_case(),
        "hgtconv": generate_hgtconv_case(),
        "metapaths": generate_metapath_case(),
    }
    torch.save(reference, OUTPUT_FILE)
    print(f"Wrote {OUTPUT_FILE} with {reference['versions']}.")


if __name__ == "__main__":
    main()
