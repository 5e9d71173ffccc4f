"""Makes one linear layer of those that share an input, as attention's projections do."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.backend.rewrites.layers import identity_of
from vkdelegate.backend.rewrites.nodes import add_call, add_stored, add_widened, spec_of
from vkdelegate.backend.rewrites.quantize import Known, Quantized
from vkdelegate.backend.rewrites.split_weights import PIECE_BYTES
from vkdelegate.edge import constants, graphs

aten = torch.ops.aten


def merge_projections(graph_module: GraphModule, known: Known | None = None) -> None:
    """Layers whose weights are `known` join only those of the same format. So is the result."""
    known = {} if known is None else known
    groups: dict[object, list[Node]] = defaultdict(list)
    for node in graph_module.graph.find_nodes(op="call_function", target=aten.linear.default):
        if _can_merge(node):
            coded = _quantized(node, known)
            kind = coded and (coded.bits, coded.factors.dtype, coded.factors.shape[1:])
            groups[node.args[0], graphs.named_arguments(node)["bias"] is None, kind].append(node)
    for layers in groups.values():
        count = sum(math.prod(spec_of(layer.args[1]).shape) for layer in layers)
        if len(layers) > 1 and 4 * count <= PIECE_BYTES:
            _merge(layers, known)


def _own_constant(node: Any) -> Any:
    """The tensor, unless it has another user."""
    source: Any = constants.under_widening(node)
    return constants.constant_of(source) if len(node.users) == len(source.users) == 1 else None


def _quantized(layer: Node, known: Known) -> Quantized | None:
    return known.get(identity_of(_own_constant(layer.args[1])), (None,))[0]


def _can_merge(layer: Node) -> bool:
    """Not one whose weight would then be stored twice, or that would lose its fused epilogue."""
    _, weight, bias = graphs.named_arguments(layer).values()
    parts = [weight] if bias is None else [weight, bias]
    return (
        all(_own_constant(part) is not None for part in parts)
        and len(spec_of(weight).shape) == 2
        and spec_of(weight).shape[0] % 4 == 0
        and (bias is None or spec_of(bias).shape == spec_of(weight).shape[:1])
        and all(map(graphs.is_view, layer.users))
    )


def _merge(layers: Sequence[Node], known: Known) -> None:
    first = layers[0]

    def joined(name: str) -> Node | None:
        parts = [graphs.named_arguments(layer)[name] for layer in layers]
        if parts[0] is None:
            return None
        tensor = torch.cat(list(map(_own_constant, parts)))
        if name == "weight" and (coded := [q for n in layers if (q := _quantized(n, known))]):
            known[identity_of(tensor)] = Quantized.joined(coded), tensor
        return add_widened(first, add_stored(first, tensor), spec_of(parts[0]).dtype)

    widths = [spec_of(layer).shape[-1] for layer in layers]
    arguments = (first.args[0], joined("weight"), joined("bias"))
    shape = (*spec_of(first).shape[:-1], sum(widths))
    merged = add_call(first, aten.linear.default, arguments, first, shape=shape)
    for layer, width, end in zip(layers, widths, itertools.accumulate(widths), strict=True):
        part = add_call(layer, aten.slice.Tensor, (merged, -1, end - width, end), layer)
        # With the strides that the views after it were traced for. A clone costs nothing here.
        layer.replace_all_uses_with(add_call(layer, aten.clone.default, (part,), layer))
