"""A graph, with other nodes in place of its inputs."""

from typing import Any

from fastmc.graph.array import Traced
from fastmc.graph.nodes import Node, ancestors


def substitute(value: Traced, inputs: Any, known: dict[Node, Node] | None = None) -> Traced:
    """`inputs` is a vector with an element for each input. Nodes that are `known` are replaced whole."""
    g, images = value.tracing, dict(known or {})
    for node in ancestors([value.node]):
        if node.op == "input":
            images[node] = inputs[node.data : node.data + node.size].node
        elif node not in images:
            args = tuple(images[arg] for arg in node.args)
            images[node] = node if args == node.args else g.like(node, args)
    return Traced(g, images[value.node], value.shape)
