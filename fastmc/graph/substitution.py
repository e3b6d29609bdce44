"""A graph, with other nodes in place of its inputs."""

from collections.abc import Callable
from typing import Any

from fastmc.graph.array import Traced
from fastmc.graph.nodes import Builder, Node, ancestors


def substitute(value: Traced, inputs: Any, known: dict[Node, Node] | None = None) -> Traced:
    """`inputs` is a vector with an element for each input. Nodes that are `known` are replaced whole."""
    node = with_inputs(value.tracing, value.node, lambda first, size: inputs[first : first + size].node, known)
    return Traced(value.tracing, node, value.shape)


def with_inputs(g: Builder, output: Node, read: Callable[..., Node], known: dict[Node, Node] | None = None) -> Node:
    images = dict(known or {})
    for node in ancestors([output]):
        if node.op == "input":
            images[node] = read(node.data, node.size)
        elif node not in images:
            args = tuple(images[arg] for arg in node.args)
            images[node] = node if args == node.args else g.like(node, args)
    return images[output]
