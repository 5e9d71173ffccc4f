"""Makes one linear layer of those that share an input, as attention's projections do."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch.fx import GraphModule, Node

from vkdelegate.backend.rewrites.nodes import add_call, add_stored, spec_of
from vkdelegate.edge import constants, graphs

aten = torch.ops.aten


def merge_projections(graph_module: GraphModule) -> None:
    groups: dict[object, list[Node]] = defaultdict(list)
    for node in graph_module.graph.find_nodes(op="call_function", target=aten.linear.default):
        if _can_merge(node):
            groups[node.args[0], graphs.named_arguments(node)["bias"] is None].append(node)
    for layers in groups.values():
        if len(layers) > 1:
            _merge(layers)


def _can_merge(layer: Node) -> bool:
    """Not one whose weight would then be stored twice, or that would lose its fused epilogue."""
    _, weight, bias = graphs.named_arguments(layer).values()
    parts = [weight] if bias is None else [weight, bias]
    return (
        all(constants.constant_of(part) is not None and len(part.users) == 1 for part in parts)
        and len(spec_of(weight).shape) == 2
        and spec_of(weight).shape[0] % 4 == 0
        and (bias is None or spec_of(bias).shape == spec_of(weight).shape[:1])
        and all(map(graphs.is_view, layer.users))
    )


def _merge(layers: Sequence[Node]) -> None:
    first = layers[0]

    def joined(name: str) -> Node | None:
        parts = [graphs.named_arguments(layer)[name] for layer in layers]
        return parts[0] and add_stored(first, torch.cat([part.meta["constant"] for part in parts]))

    widths = [spec_of(layer).shape[-1] for layer in layers]
    arguments = (first.args[0], joined("weight"), joined("bias"))
    shape = (*spec_of(first).shape[:-1], sum(widths))
    merged = add_call(first, aten.linear.default, arguments, first, shape=shape)
    for layer, width, end in zip(layers, widths, itertools.accumulate(widths), strict=True):
        part = add_call(layer, aten.slice.Tensor, (merged, -1, end - width, end), layer)
        # With the strides that the views after it were traced for. A clone costs nothing here.
        layer.replace_all_uses_with(add_call(layer, aten.clone.default, (part,), layer))
