"""Cuts a layer whose weight is too large for one allocation into layers over pieces of it."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from vkdelegate.backend.ir.buffer import LARGEST_BYTES
from vkdelegate.backend.rewrites.layers import identity_of, matrix_of, traced
from vkdelegate.backend.rewrites.nodes import add_call, add_stored, add_widened, spec_of
from vkdelegate.edge import constants, graphs
from vkdelegate.edge.spec import TensorSpec
from vkdelegate.edge.weights import Axes, weight_of

aten = torch.ops.aten

# Of a piece in float32. The rest of an allocation is room for the padding of panels.
PIECE_BYTES = LARGEST_BYTES * 7 // 8
# No device has the memory for more.
_MOST_PIECES = 64
_TRANSPOSES = [aten.t.default, aten.transpose.int, aten.permute.default, aten.mT.default]
_TRANSPOSES += [aten.numpy_T.default, aten.detach.default, aten.alias.default]


def _is_large(node: Any) -> bool:
    """Whether it is a constant of floats beyond a piece, perhaps transposed or in float32."""
    if (constant := constants.constant_of(node)) is not None:
        return constant.is_floating_point() and 4 * constant.numel() > PIECE_BYTES
    return isinstance(node, Node) and leads_to_pieces(node)


def leads_to_pieces(node: Node) -> bool:
    """Whether it transposes or widens a large constant, and so vanishes if its users are cut."""
    is_plain = node.target in _TRANSPOSES or constants.is_widening(node)
    return is_plain and _is_large(node.args[0])


@dataclasses.dataclass(frozen=True)
class _Cut:
    position: int  # of the weight, among the layer's arguments
    axis: int  # of the weight's outputs, or of a table's rows
    length: int  # of each piece but the last


def _cut_of(layer: Node) -> _Cut | None:
    weight = weight_of(layer)
    if not weight or weight.axes is Axes.FILTERS or not _is_large(layer.args[weight.position]):
        return None
    if not (found := matrix_of(layer)) or layer.target is aten.addmm.default:
        return None
    shape, axis = spec_of(layer.args[found[0]]).shape, found[1][-2]
    pieces = math.ceil(shape[axis] / max(PIECE_BYTES // (4 * math.prod(shape) // shape[axis]), 1))
    if (bias := graphs.named_arguments(layer).get("bias")) and spec_of(bias).shape != shape[:1]:
        return None
    return _Cut(found[0], axis, math.ceil(shape[axis] / pieces)) if pieces <= _MOST_PIECES else None


def _narrowed(spec: TensorSpec, axis: int, length: int) -> TensorSpec:
    shape = list(spec.shape)
    shape[axis] = length
    return dataclasses.replace(spec, shape=tuple(shape))


def first_piece(layer: Node) -> Node | None:
    """If the layer will be cut, its call on the largest piece, in a graph of its own."""
    if not (cut := _cut_of(layer)):
        return None
    graph, copies = Graph(), {}
    for source in layer.all_input_nodes:
        copies[source] = graph.placeholder(source.name)
        copies[source].meta = dict(source.meta)
    piece = graph.node_copy(layer, copies.__getitem__)
    narrowed: list[tuple[Any, int]] = [(piece.args[cut.position], cut.axis)]
    if layer.target is not aten.embedding.default:
        narrowed += [(piece, -1), (graphs.named_arguments(piece).get("bias"), 0)]
    for node, axis in narrowed:
        if node is not None:
            node.meta["spec"] = _narrowed(spec_of(node), axis, cut.length)
    return piece


def split_weights(graph_module: GraphModule) -> None:
    """The pieces are views of the constant. Layers with one weight get the same ones."""
    stored: dict[object, Node] = {}

    def pieces(layer: Node, cut: _Cut) -> Iterator[tuple[int, Node]]:
        weight = layer.args[cut.position]
        (whole,) = traced(weight) or []
        order = sorted(range(whole.dim()), key=whole.stride, reverse=True)
        back = [order.index(axis) for axis in range(whole.dim())]
        for number, part in enumerate(whole.split(cut.length, cut.axis)):
            if (key := identity_of(as_it_lies := part.permute(order))) not in stored:
                stored[key] = add_stored(layer, as_it_lies)
            node = add_widened(layer, stored[key], spec_of(weight).dtype)
            if back != sorted(back):
                node = add_call(layer, aten.permute.default, (node, back), node, shape=part.shape)
            yield number * cut.length, node

    for layer in list(graph_module.graph.nodes):
        if cut := _cut_of(layer):
            join = _looked_up if layer.target is aten.embedding.default else _multiplied
            layer.replace_all_uses_with(join(layer, cut, list(pieces(layer, cut))))


def _multiplied(layer: Node, cut: _Cut, pieces: Sequence[tuple[int, Node]]) -> Node:
    results = []
    for first, weight in pieces:
        named = graphs.named_arguments(layer)
        named[list(named)[cut.position]] = weight
        if bias := named.get("bias"):
            span = bias, 0, first, first + cut.length
            named["bias"] = add_call(layer, aten.slice.Tensor, span, bias)
        results.append(add_call(layer, layer.target, tuple(named.values()), layer))
    return add_call(layer, aten.cat.default, (results, -1), layer)


def _looked_up(layer: Node, cut: _Cut, pieces: Sequence[tuple[int, Node]]) -> Node:
    """An index below the first piece or beyond the last stays out of range, and fails the call."""

    def call(target: Any, *arguments: Any) -> Node:
        return add_call(layer, target, arguments, layer)

    indices, result = layer.args[1], None
    for first, table in pieces:
        end = None if table is pieces[-1][1] else first + cut.length - 1
        inside = call(aten.clamp.default, indices, first or None, end)
        rows = call(aten.embedding.default, table, call(aten.sub.Tensor, inside, first))
        if result is not None:
            is_here = call(aten.unsqueeze.default, call(aten.ge.Scalar, indices, first), -1)
            rows = call(aten.where.self, is_here, rows, result)
        result = rows
    assert result is not None
    return result
