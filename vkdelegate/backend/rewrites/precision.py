"""Gives their types to the constants and activations that `precision="fp16"` keeps in 16 bits."""

import functools
import operator

import torch
from torch.fx import GraphModule, Node

from vkdelegate.backend.ops.constants import NORMALIZED, ROUNDABLE, ROUNDED
from vkdelegate.backend.rewrites.activations import may_be_rounded
from vkdelegate.backend.rewrites.layers import (
    has_experts,
    identity_of,
    matrix_of,
    replace_weight,
    traced,
)
from vkdelegate.backend.rewrites.nodes import add_call, add_stored, users_as_weight
from vkdelegate.backend.rewrites.normalize import normalize
from vkdelegate.edge import graphs
from vkdelegate.edge.constants import constant_of, is_widening
from vkdelegate.edge.sizes import Ranges
from vkdelegate.edge.weights import packs_weight
from vkdelegate.moved import forward_names

forward_names(__name__)

PRECISIONS = ("fp32", "fp16")

_HALF = torch.finfo(torch.float16)
# A smaller layer stays in float32.
_LEAST_NORMALIZED = 256


def _is_in_range(weights: torch.Tensor) -> bool:
    """Whether float16 holds them. A row that is tiny beside the usual one, as a dead channel's is,
    may lose its digits."""
    rows = weights.flatten(1)
    sizes = torch.maximum(rows.amax(1), -rows.amin(1)).float()
    return bool(sizes.max() <= _HALF.max and sizes.median() >= _HALF.smallest_normal)


def in_half(node: Node, constant: torch.Tensor) -> torch.Tensor | None:
    """A float32 weight as float16, unless its values are beyond that type's range."""
    is_float32 = constant.dtype is torch.float32 or all(map(is_widening, node.users))
    if not is_float32 or constant.dim() < 2 or not users_as_weight(node):
        return None
    return constant.half() if _is_in_range(constant) else None


def _normalize_layers(graph_module: GraphModule) -> set[Node]:
    """Gives layers their weights normalized, and in float16. Returns those layers."""
    # Each with its tensor, so that no other can come to lie at that address.
    known: dict[object, tuple[list[Node], torch.Tensor]] = {}
    chosen = {}
    for layer in list(graph_module.graph.nodes):
        if not (found := matrix_of(layer)) or len(parts := traced(layer.args[found[0]]) or []) != 1:
            continue
        users = users_as_weight(layer.args[found[0]], _LEAST_NORMALIZED)
        rows = parts[0].permute(found[1])
        is_plain = all(matrix_of(each) and not has_experts(each) for each in users)
        if not is_plain or not any(packs_weight(each, 1) for each in users):
            continue
        if (key := identity_of(rows)) not in known:
            both = normalize(rows) if _is_in_range(rows) else None
            known[key] = [add_stored(layer, each) for each in both or ()], rows
        if known[key][0]:
            chosen[layer] = known[key][0]
    for layer, (halves, scales) in chosen.items():
        replace_weight(layer, NORMALIZED, (halves,), scales)
    graphs.erase_unused(graph_module.graph, keep=lambda _: False)
    return set(chosen)


def assign_halves(graph_module: GraphModule, ranges: Ranges) -> None:
    for node in list(may_be_rounded(graph_module.graph, _normalize_layers(graph_module), ranges)):
        marked = add_call(node.next, ROUNDABLE, (node,), like=node)
        node.replace_all_uses_with(marked, functools.partial(operator.is_not, marked))
    nodes = list(graph_module.graph.nodes)
    first = next(node for node in nodes if node.op != "placeholder")
    for node in nodes:
        constant = constant_of(node)
        if constant is not None and (half := in_half(node, constant)) is not None:
            wide = [node] if constant.dtype is torch.float32 else list(node.users)
            rounded = add_call(first, ROUNDED, (add_stored(first, half),), wide[0])
            for each in wide:
                each.replace_all_uses_with(rounded)
    graphs.erase_unused(graph_module.graph, keep=lambda _: False)
