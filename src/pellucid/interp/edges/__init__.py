"""Circuits of edges: which part's output each later part has to read. See `docs/circuits.md`."""

from pellucid.interp.edges.circuit import EdgeCircuit
from pellucid.interp.edges.finding import find_edges, score_edges

__all__ = ["EdgeCircuit", "find_edges", "score_edges"]
