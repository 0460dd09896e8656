"""Splits a batch into chunks, so that a layer's output is still in the cache when the next layer reads it."""

from collections.abc import Iterator

from torch import Tensor

from ..graph import Graph

# Elements in one layer's output for a chunk: sized to fit a CPU's cache, or to saturate a GPU.
MAX_CHUNK_ELEMENTS = {"cpu": 2**19, "cuda": 2**26}


def get_max_chunk_pairs(graph: Graph, width: int) -> int:
    return MAX_CHUNK_ELEMENTS[graph.device.type] // width


def split_agent_rows(rows: Tensor, graphs: list[Graph]) -> tuple[Tensor, ...]:
    """Split `rows`, one per agent of the batch, into one tensor per graph in `graphs`."""
    return rows.split([graph.agent_count for graph in graphs])


def iter_chunks(
    graph: Graph, width: int, agents: Tensor, edges: Tensor
) -> Iterator[tuple[Graph, Tensor, Tensor]]:
    """Yield chunks of whole scenes, sized for layers of `width`, with their `agents` and `edges` rows."""
    graphs = graph.split_into_chunks(get_max_chunk_pairs(graph, width))
    edge_chunks = edges.split([chunk.edge_count for chunk in graphs])
    return zip(graphs, split_agent_rows(agents, graphs), edge_chunks, strict=True)
