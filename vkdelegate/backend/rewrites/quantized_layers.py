"""Finds the layers whose weights are to be quantized, or already are, and gives them that type."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.backend.ops.constants import DEQUANTIZE
from vkdelegate.backend.rewrites.nodes import COPIES, add_call, add_stored, spec_of, users_as_weight
from vkdelegate.backend.rewrites.quantize import BITS, Quantized, quantize
from vkdelegate.edge import graphs
from vkdelegate.edge.constants import PREPACK, constant_of
from vkdelegate.edge.dim_order import aten_form
from vkdelegate.edge.spec import DEDICATED, TensorSpec
from vkdelegate.edge.weights import Axes, packs_weight, weight_of

aten = torch.ops.aten

_AFFINE = (aten.mul.Tensor, aten.add.Tensor, aten.sub.Tensor)
# A matrix of so many rows is a vocabulary. An error in it goes straight into a token's odds.
_VOCABULARY = 16384


def _weight_of(node: Node) -> tuple[int, tuple[int, ...]] | None:
    """The position of a weight that can be quantized, and its axes as [rows, *taps, depth]."""
    if (weight := weight_of(node)) is None:
        return None
    spec = spec_of(node.args[weight.position])
    if not spec.dtype.is_floating_point or not all(isinstance(n, int) and n for n in spec.shape):
        return None
    if weight.axes is Axes.FILTERS:
        named = graphs.named_arguments(node)
        plain = not named.get("transposed") and (spec.shape[1] > 1 or named["groups"] == 1)
        return (weight.position, (0, *range(2, len(spec.shape)), 1)) if plain else None
    order = {Axes.OUTPUTS_FIRST: (0, 1), Axes.INPUTS_FIRST: (1, 0)}.get(weight.axes)
    return (weight.position, order) if order and len(spec.shape) == 2 else None


def _traced(node: Any) -> list[torch.Tensor] | None:
    """A constant through its views, as [values]; or one that is dequantized, as [codes, scale,
    offset]."""
    if (constant := constant_of(node)) is not None:
        if constant.dtype is not torch.int8:
            return [constant]
        return [constant, *(torch.tensor(n).expand(constant.shape) for n in (1.0, 0.0))]
    if not isinstance(node, Node) or not node.args or not isinstance(node.args[0], Node):
        return None
    target, wanted = aten_form(node.target), node.meta["spec"]
    viewed = graphs.is_view(node) or target is aten._unsafe_view.default
    known = target in (*COPIES, *_AFFINE) or (viewed and len(node.all_input_nodes) == 1)
    if not known or not isinstance(wanted, TensorSpec) or not (parts := _traced(node.args[0])):
        return None
    if viewed:
        view = aten.reshape if target is aten._unsafe_view.default else graphs.stride_free(target)
        plain = target not in (aten.as_strided.default, aten.view.dtype) and not node.kwargs
        return [view(part, *node.args[1:]) for part in parts] if plain else None
    if len(parts) == 1:
        return parts if target in COPIES and wanted.dtype is parts[0].dtype else None
    # Sums of 8-bit codes could wrap, and a cast to integers would round what has been scaled.
    exact = wanted.dtype.is_floating_point or (
        wanted.dtype in (torch.int32, torch.int64)
        and not spec_of(node.args[0]).dtype.is_floating_point
    )
    if target in COPIES:
        return parts if exact or wanted.dtype is spec_of(node.args[0]).dtype else None
    other = node.args[1]
    others = _traced(other) if isinstance(other, Node) else [torch.tensor(other)]
    if not exact or node.kwargs or not others or wanted.shape != parts[0].shape:
        return None
    other = others[0].float() if len(others) == 1 else others[0] * others[1] + others[2]
    codes, scale, offset = parts
    if target is aten.mul.Tensor:
        return [codes, scale * other, offset * other]
    return [codes, scale, offset + other if target is aten.add.Tensor else offset - other]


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


def _quantized_layers(
    graph_module: GraphModule, weights: str | None
) -> Iterator[tuple[Node, int, tuple[int, ...], Quantized]]:
    """Each with what `_weight_of` gives. Layers with one weight get one `Quantized`."""
    # Each with its tensor, so that no other can come to lie at that address.
    known: dict[object, tuple[Quantized | None, torch.Tensor]] = {}
    sensitive = _projections(graph_module) if weights else set()
    for node in graph_module.graph.nodes:
        if not (found := _weight_of(node)) or not (parts := _traced(node.args[found[0]])):
            continue
        parts = [part.permute(found[1]) for part in parts]
        first, source = parts[0], node.args[found[0]]
        assert isinstance(source, Node)
        shape = (first.shape[0], math.prod(first.shape[1:-1]), first.shape[-1])
        if len(parts) == 3:
            coded = _kept(*(part.reshape(shape) for part in parts))
        elif weights and (users := users_as_weight(source)) and all(map(_weight_of, users)):
            key = first.data_ptr(), first.dtype, first.shape, first.stride()
            if key not in known:
                bits = 8 if shape[0] >= _VOCABULARY or node in sensitive else BITS[weights]
                known[key] = quantize(first.reshape(shape), bits), first
            coded = known[key][0]
        else:
            continue
        if coded:
            yield node, *found, coded


def quantize_layers(graph_module: GraphModule, weights: str | None, halves: bool) -> None:
    """Gives each such layer a `dequantize` node as its weight. With `halves`, that has the type
    float16 if its values allow it."""
    stored: dict[Quantized, tuple[Node, Node]] = {}
    for layer, position, order, packed in list(_quantized_layers(graph_module, weights)):
        if packed not in stored:
            stored[packed] = add_stored(layer, packed.words), add_stored(layer, packed.factors)
        holds = torch.float16 if halves and packed.fits_halves else torch.float32
        old = layer.args[position]
        assert isinstance(old, Node)
        new = add_call(layer, DEQUANTIZE, (*stored[packed], packed.bits, holds, order), like=old)
        if not packs_weight(layer, position):
            new = add_call(layer, PREPACK, (new,), like=old, mem_obj_id=DEDICATED)
        layer.update_arg(position, new)
    if stored:
        graphs.erase_unused(graph_module.graph, keep=lambda _: False)
