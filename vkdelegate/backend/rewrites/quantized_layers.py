"""Finds the layers whose weights are to be quantized, or already are, and gives them that type."""

import math
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.backend.ir.types import Grid
from vkdelegate.backend.ops.constants import DEQUANTIZE
from vkdelegate.backend.rewrites.layers import (
    has_experts,
    identity_of,
    matrix_of,
    replace_weight,
    traced,
)
from vkdelegate.backend.rewrites.nodes import COPIES, add_stored, spec_of, users_as_weight
from vkdelegate.backend.rewrites.quantize import BITS, VOCABULARY, Known, Quantized, quantize
from vkdelegate.edge import graphs
from vkdelegate.edge.dim_order import aten_form
from vkdelegate.edge.weights import weight_of

aten = torch.ops.aten


def _weight_of(node: Node) -> tuple[int, tuple[int, ...]] | None:
    """`matrix_of` one that can be quantized."""
    found = matrix_of(node)
    return None if not found or graphs.named_arguments(node).get("transposed") else found


def _kept(codes: torch.Tensor, scale: torch.Tensor, offset: torch.Tensor) -> Quantized | None:
    """The same values, in the longest groups that share their factors."""
    rows, taps, depth = codes.shape
    for group in (taps * depth, *(n for n in range(depth, 7, -1) if depth % n == n % 8 == 0)):
        both = [part.reshape(rows, -1, group) for part in (scale, offset)]
        if all(part.equal(part[..., :1].expand_as(part)) for part in both):
            factors = torch.cat([part[..., :1] for part in both[: 1 + bool(offset.any())]], 2)
            narrow = depth % 8 == 0 and codes.min() >= -8 and codes.max() <= 7
            return Quantized.of(codes, factors.float(), 4 if narrow else 8)
    return None


def _projections(graph_module: GraphModule) -> set[Node]:
    """The layers that give attention its queries, keys and values, whose errors it amplifies."""
    attention = aten.scaled_dot_product_attention.default
    calls = graph_module.graph.find_nodes(op="call_function", target=attention)
    pending, seen = [operand for call in calls for operand in call.args[:3]], set[Node]()
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += [] if _weight_of(node) else node.all_input_nodes
    return set(filter(_weight_of, seen))


def _grid_of(layer: Node) -> Grid | None:
    """That of its input, if that is bytes less an integer, times a number."""
    weight = weight_of(layer)
    if not weight or not weight.position or not weight.is_packed:
        return None
    node: Any = layer.args[weight.position - 1]
    step, zero = None, None
    while (dtype := spec_of(node).dtype) is torch.float32 and node.op == "call_function":
        target, operand = aten_form(node.target), node.args[-1]
        is_plain = isinstance(operand, int | float) and not node.kwargs
        if target is aten.mul.Tensor and is_plain and step is zero is None:
            step = operand
        elif target is aten.sub.Tensor and is_plain and zero is None:
            zero = operand
        elif target is aten.view.dtype or not (graphs.is_view(node) or target in COPIES):
            return None
        # A piece of a split comes from the split's operand.
        node = node.args[0].args[0] if node.target is operator.getitem else node.args[0]
    if dtype not in (torch.int8, torch.uint8):
        return None
    step, zero = 1 if step is None else step, (zero or 0) - 128 * (dtype is torch.uint8)
    # Padding has the code of zero.
    return (
        Grid(float(step), int(zero)) if zero in range(-128, 128) and 1e-30 < step < 1e30 else None
    )


def _quantized_layers(
    graph_module: GraphModule, weights: str | None, known: Known
) -> Iterator[tuple[Node, Quantized]]:
    """Layers with one weight get one `Quantized`."""
    sensitive = _projections(graph_module) if weights else set()
    for node in graph_module.graph.nodes:
        if not (found := _weight_of(node)) or not (parts := traced(node.args[found[0]])):
            continue
        parts = [part.permute(found[1]) for part in parts]
        first, source = parts[0], node.args[found[0]]
        assert isinstance(source, Node)
        shape = (first.shape[0], math.prod(first.shape[1:-1]), first.shape[-1])
        if len(parts) == 3 and has_experts(node):
            coded = _kept(*(part.reshape(-1, 1, shape[2]) for part in parts))
            coded = coded and coded.by_expert(shape[0])
        elif len(parts) == 3:
            coded = _kept(*(part.reshape(shape) for part in parts))
        elif weights and (users := users_as_weight(source)) and all(map(_weight_of, users)):
            key = identity_of(first)
            if key not in known and has_experts(node):
                coded = quantize(first.reshape(-1, 1, shape[2]), BITS[weights])
                known[key] = coded and coded.by_expert(shape[0]), first
            elif key not in known:
                bits = 8 if shape[0] >= VOCABULARY or node in sensitive else BITS[weights]
                known[key] = quantize(first.reshape(shape), bits), first
            coded = known[key][0]
        else:
            continue
        if coded:
            yield node, coded


def quantize_layers(
    graph_module: GraphModule,
    weights: str | None,
    halves: bool,
    integers: bool = False,
    known: Known | None = None,
) -> None:
    """Gives each such layer a `dequantize` node as its weight. With `halves`, that is normalized
    if its values allow it. With `integers`, the layer may quantize its input too."""
    stored: dict[Quantized, tuple[Node, Node, Node | None]] = {}
    for layer, packed in list(_quantized_layers(graph_module, weights, dict(known or {}))):
        if packed not in stored:
            normalizes = halves and not has_experts(layer)
            unit, scales = (packed.normalized() if normalizes else None) or (packed, None)
            rows = None if scales is None else add_stored(layer, scales)
            stored[packed] = add_stored(layer, unit.words), add_stored(layer, unit.factors), rows
        words, factors, rows = stored[packed]
        holds = torch.float32 if rows is None else torch.float16
        codes: tuple[Node | None, float, int] = None, 0.0, 0
        if (grid := _grid_of(layer)) and (totals := packed.totals()) is not None:
            codes = add_stored(layer, totals), grid.step, grid.zero
        arguments = words, factors, packed.bits, holds, integers, *codes
        replace_weight(layer, DEQUANTIZE, arguments, rows)
    if stored:
        graphs.erase_unused(graph_module.graph, keep=lambda _: False)
