"""Does at export the work that depends on constants alone."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import constants, graphs, host, scalars
from vkdelegate.edge.constants import PREPACK
from vkdelegate.edge.torch_private import OpOverload, pytree
from vkdelegate.errors import ExportError

# A result this small is stored even if it came from nothing, like `arange(128)`.
_SMALL_BYTES = 16 << 10


def _nbytes(value: Any) -> int:
    tensors = [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]
    return sum(int(tensor.numel()) * tensor.element_size() for tensor in tensors)


def _is_foldable(node: Node) -> bool:
    if node.target is operator.getitem:
        return True
    return (
        isinstance(node.target, OpOverload)
        and node.target.namespace in ("aten", "prims", "vkdelegate")
        and node.target is not PREPACK
        and not graphs.mutates(node)
        and not scalars.has_effect(node)
        and not scalars.new_symbols(node)
        and not host.is_skipped(node)
        and node.meta.get("val") is not None
    )


def _widens_a_matrix(node: Node) -> bool:
    return constants.is_widening(node) and node.meta["val"].dim() > 1


def fold_constants(
    graph_module: GraphModule, runs: Callable[[Node], bool] = lambda _: True
) -> None:
    """Replaces work on constants by its result, in one graph.

    A result that is a view, or is larger than its sources, would only swell the file. Its node
    stays, unless the backend cannot run it, which `runs` tells. A matrix that is cast from 16 bits
    counts as the float32 constant that it stands for.
    """
    graph = graph_module.graph
    source_bytes: dict[Node, int] = {}
    for node in graph.nodes:
        if constants.constant_of(node) is not None:
            source_bytes[node] = _nbytes(node.meta["val"])
        elif _is_foldable(node) and all(n in source_bytes for n in node.all_input_nodes):
            source_bytes[node] = sum(source_bytes[n] for n in node.all_input_nodes)
            if _widens_a_matrix(node):
                source_bytes[node] *= 2

    folded: set[Node] = set()
    computed: set[Node] = set()
    kept = {node for node in graph.nodes if node not in source_bytes}
    for node in reversed(source_bytes):
        if any(user in kept for user in node.users) and constants.constant_of(node) is None:
            value = node.meta["val"]
            grows = _nbytes(value) > max(source_bytes[node], _SMALL_BYTES)
            stays = (graphs.is_view(node) or grows) and runs(node)
            if _widens_a_matrix(node):
                stays = runs(node) and all(runs(user) for user in node.users if user in kept)
            (kept if stays or not isinstance(value, torch.Tensor) else folded).add(node)
        if node in folded or any(user in computed for user in node.users):
            computed.add(node)

    order = [node for node in source_bytes if node in computed]
    for node, tensor in _evaluate(order, folded).items():
        constants.replace_with_constant(node, tensor)
    graphs.erase_unused(graph, lambda node: node not in source_bytes)


def _evaluate(order: list[Node], wanted: set[Node]) -> dict[Node, torch.Tensor]:
    last_use = {source: node for node in order for source in node.all_input_nodes}
    values: dict[Node, Any] = {}
    for node in order:
        if (tensor := constants.constant_of(node)) is not None:
            values[node] = tensor
            continue
        target = graphs.stride_free(node.target)
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        try:
            values[node] = target(*args, **kwargs)
        except Exception as error:
            where = graphs.source_line(node)
            raise ExportError(f"{target} fails on its constants ({where}): {error}") from error
        for source in node.all_input_nodes:
            if last_use[source] is node and source not in wanted:
                del values[source]
    return {node: values[node] for node in order if node in wanted}
