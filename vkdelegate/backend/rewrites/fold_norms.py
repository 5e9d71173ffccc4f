"""Folds each batch norm that follows a convolution or a linear layer into its weights."""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.backend.rewrites.nodes import add_stored, spec_of
from vkdelegate.edge import constants, graphs

aten = torch.ops.aten

_LAYERS = (aten.conv1d, aten.conv2d, aten.conv3d, aten.convolution, aten.linear)


def fold_batch_norms(graph_module: GraphModule) -> None:
    norm = aten._native_batch_norm_legit_no_training.default
    for node in graph_module.graph.find_nodes(op="call_function", target=norm):
        if _can_fold(node):
            _fold(node)


def _constant(node: Any) -> torch.Tensor | None:
    return constants.constant_of(constants.under_widening(node))


def _can_fold(norm: Node) -> bool:
    layer = norm.all_input_nodes[0]
    if getattr(layer.target, "overloadpacket", None) not in _LAYERS or len(layer.users) > 1:
        return False
    named = graphs.named_arguments(layer)
    parts = [named["weight"], named["bias"], *norm.args[1:5]]
    return (
        all(part is None or _constant(part) is not None for part in parts)
        and all(user.args[1] == 0 for user in norm.users)
        and not named.get("transposed")
        and spec_of(layer).dtype is torch.float32
        # Only then are the layer's outputs on axis 1, where the norm's channels are.
        and len(spec_of(layer).shape) == len(spec_of(named["weight"]).shape)
    )


def _fold(norm: Node) -> None:
    layer = norm.all_input_nodes[0]
    named, statistics = graphs.named_arguments(layer), graphs.named_arguments(norm)

    def value(node: Node | None, default: float = 0) -> torch.Tensor:
        tensor = _constant(node)
        return torch.tensor(default, dtype=torch.float64) if tensor is None else tensor.double()

    deviation = (value(statistics["running_var"]) + statistics["eps"]).sqrt()
    scale = value(statistics["weight"], 1) / deviation
    shift = (value(named["bias"]) - value(statistics["running_mean"])) * scale
    weight = value(named["weight"])
    weight = weight * scale.reshape(-1, *[1] * (weight.dim() - 1))
    bias = shift + value(statistics["bias"])
    named["weight"] = add_stored(layer, weight.float())
    named["bias"] = add_stored(layer, bias.float())
    layer.args, layer.kwargs = tuple(named.values()), {}
    for user in norm.users:
        user.replace_all_uses_with(layer)
