"""Finds the layers whose weights are to be quantized, or already are, and notes their codes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.backend.rewrites.quantize import BITS, Quantized, quantize
from vkdelegate.edge import graphs
from vkdelegate.edge.constants import PREPACK, constant_of
from vkdelegate.edge.dim_order import aten_form

aten, prims = torch.ops.aten, torch.ops.prims

_CONVOLUTIONS = (aten.convolution, aten.conv1d, aten.conv2d, aten.conv3d)
_COPIES = (aten._to_copy.default, aten.clone.default, prims.convert_element_type.default, PREPACK)
_AFFINE = (aten.mul.Tensor, aten.add.Tensor, aten.sub.Tensor)
# A smaller weight saves too little to be worth any error.
_LEAST_ELEMENTS = 1024
# A matrix of so many rows is a vocabulary. An error in it goes straight into a token's odds.
_VOCABULARY = 16384


@dataclass(frozen=True)
class Layer:
    """What a layer's `meta["quantized"]` holds."""

    weights: Quantized
    position: int  # of the argument that they replace
    order: tuple[int, ...]  # that argument's axes, as [rows, *taps, depth]


def _weight_of(node: Node) -> tuple[int, tuple[int, ...]] | None:
    """As in `Layer`."""
    kind = getattr(node.target, "overloadpacket", None)
    position = 0 if kind is aten.embedding else 1
    if kind not in (aten.embedding, aten.linear, aten.mm, aten.matmul, *_CONVOLUTIONS):
        return None
    weight = graphs.value_of(node.args[position])
    if not weight.is_floating_point() or not all(isinstance(n, int) and n for n in weight.shape):
        return None
    if kind in _CONVOLUTIONS:
        named = graphs.named_arguments(node)
        plain = not named.get("transposed") and (weight.shape[1] > 1 or named["groups"] == 1)
        return (1, (0, *range(2, weight.dim()), 1)) if plain else None
    order = (1, 0) if kind in (aten.mm, aten.matmul) else (0, 1)
    return (position, order) if weight.dim() == 2 else None


def _traced(node: Any) -> list[torch.Tensor] | None:
    """A constant through its views, as [values]; or one that is dequantized, as [codes, scale,
    offset]."""
    if (constant := constant_of(node)) is not None:
        if constant.dtype is not torch.int8:
            return [constant]
        return [constant, *(torch.tensor(n).expand(constant.shape) for n in (1.0, 0.0))]
    if not isinstance(node, Node) or not node.args or not isinstance(node.args[0], Node):
        return None
    target, wanted = aten_form(node.target), node.meta.get("val")
    viewed = graphs.is_view(node) or target is aten._unsafe_view.default
    known = target in (*_COPIES, *_AFFINE) or (viewed and len(node.all_input_nodes) == 1)
    if not known or not isinstance(wanted, torch.Tensor) or not (parts := _traced(node.args[0])):
        return None
    if viewed:
        view = aten.reshape if target is aten._unsafe_view.default else graphs.stride_free(target)
        plain = target not in (aten.as_strided.default, aten.view.dtype) and not node.kwargs
        return [view(part, *node.args[1:]) for part in parts] if plain else None
    if len(parts) == 1:
        return parts if target in _COPIES and wanted.dtype is parts[0].dtype else None
    # Sums of 8-bit codes could wrap, and a cast to integers would round what has been scaled.
    exact = wanted.is_floating_point() or (
        wanted.dtype in (torch.int32, torch.int64)
        and not graphs.value_of(node.args[0]).is_floating_point()
    )
    if target in _COPIES:
        return parts if exact or wanted.dtype is graphs.value_of(node.args[0]).dtype else None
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


def _uses(node: Node) -> Iterator[tuple[Node, Node]]:
    """Each user of a constant that is not a view of it, and the view that it takes."""
    for user in node.users:
        passes_on = graphs.is_view(user) or aten_form(user.target) in _COPIES
        yield from _uses(user) if passes_on else [(user, node)]


def is_only_a_weight(node: Node, position_in: Callable[[Node], int | None]) -> bool:
    """Whether a constant, or a view of one, is worth storing in fewer bits: each use must be as
    its user's weight, or else the file would hold the floats too."""
    while (constant := constant_of(node)) is None:
        node = node.all_input_nodes[0]
    return constant.numel() >= _LEAST_ELEMENTS and all(
        [i for i, a in enumerate(user.args) if a is view] == [position_in(user)]
        for user, view in _uses(node)
    )


def _position_in(user: Node) -> int | None:
    return (_weight_of(user) or (None,))[0]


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


def note_quantized_layers(graph_module: GraphModule, weights: str | None) -> None:
    """Sets `meta["quantized"]`. Layers with one weight get one `Quantized`."""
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
        elif weights and is_only_a_weight(source, _position_in):
            key = first.data_ptr(), first.dtype, first.shape, first.stride()
            if key not in known:
                bits = 8 if shape[0] >= _VOCABULARY or node in sensitive else BITS[weights]
                known[key] = quantize(first.reshape(shape), bits), first
            coded = known[key][0]
        else:
            continue
        if coded:
            node.meta["quantized"] = Layer(coded, *found)
