"""Makes one linear layer of those that share an input, as attention's projections do."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import constants, graphs, torch_private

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
        and weight.meta["val"].dim() == 2
        and weight.meta["val"].shape[0] % 4 == 0
        and (bias is None or bias.meta["val"].shape == weight.meta["val"].shape[:1])
        and all(map(graphs.is_view, layer.users))
    )


def _merge(layers: Sequence[Node]) -> None:
    first, mode = layers[0], torch_private.fake_mode_of(layers)

    def joined(name: str) -> Node | None:
        parts = [graphs.named_arguments(layer)[name] for layer in layers]
        if parts[0] is None:
            return None
        tensor = torch.cat([part.meta["constant"] for part in parts])
        node = constants.add_constant(first, tensor, like=parts[0])
        node.meta["val"] = mode.from_tensor(tensor, static_shapes=True)
        return node

    arguments = (first.args[0], joined("weight"), joined("bias"))
    merged = graphs.insert(first, aten.linear.default, arguments, like=first)
    with torch_private.tracing(mode):
        merged.meta["val"] = aten.linear.default(*graphs.value_of(arguments))
    start = 0
    for layer in layers:
        end = start + layer.meta["val"].shape[-1]
        part = graphs.insert(layer, aten.slice.Tensor, (merged, -1, start, end), like=layer)
        # With the strides that the views after it were traced for. A clone costs nothing here.
        layer.replace_all_uses_with(graphs.insert(layer, aten.clone.default, (part,), like=layer))
        start = end
