"""Traces for inference where gradients are enabled, and makes a backward pass fail.

It would else silently leave out the compiled part.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import graphs, torch_private
from vkdelegate.errors import Error


class _Refusal(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, anchor: torch.Tensor, written: bool) -> torch.Tensor:
        if written:
            context.mark_dirty(x)
        return x if written else x.detach()

    @staticmethod
    def backward(*_: Any) -> Any:
        raise Error("the 'vkdelegate' backend is for inference, and gives no gradients")


def _example(node: Any) -> Any:
    """As it is at the end of the graph."""
    return node.meta.get("example_value") if isinstance(node, Node) else None


def _requires_grad(node: Any) -> bool:
    return bool(getattr(_example(node), "requires_grad", False))


def without_gradients(
    graph_module: GraphModule, compile_it: Callable[[], Callable[..., Any]]
) -> Callable[..., Any]:
    """Detaches the inputs of a graph of TorchDynamo's, and wraps what it is compiled to then."""
    inputs, graph = graphs.placeholders(graph_module), graph_module.graph
    tracked = list(map(_requires_grad, graphs.outputs(graph_module)))
    watched = [at for at, node in enumerate(inputs) if getattr(_example(node), "grad_fn", None)]
    for node in filter(_requires_grad, inputs):
        users = list(node.users)
        with graph.inserting_after(inputs[-1]):
            detached = graph.call_method("detach", (node,))
        node.replace_all_uses_with(detached, users.__contains__)
    graph_module.recompile()
    compiled = compile_it()
    if not any(tracked) and not watched:
        return compiled
    anchor = torch.empty(0, requires_grad=True)

    def run(*given: Any) -> list[Any]:
        versions = {at: torch_private.version_of(given[at]) for at in watched}
        results = compiled(*given)
        for at in (at for at in watched if torch_private.version_of(given[at]) != versions[at]):
            _Refusal.apply(given[at], anchor, True)
        pairs = zip(results, tracked, strict=True)
        return [_Refusal.apply(x, anchor, False) if wanted else x for x, wanted in pairs]

    return run
