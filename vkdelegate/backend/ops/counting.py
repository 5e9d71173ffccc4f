"""What operators with sizes from data, random numbers and checks of values are decomposed into."""

import operator

import torch

from vkdelegate.backend.algorithms.scans import scan
from vkdelegate.backend.algorithms.scatters import NOWHERE, last_writers
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, where
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.operations import Operation
from vkdelegate.backend.ir.tensor import Coordinates, Tensor
from vkdelegate.backend.ops.factories import filled
from vkdelegate.backend.ops.registry import aten, lowers
from vkdelegate.edge import primitives
from vkdelegate.edge.sizes import Shape, Size
from vkdelegate.program.tables import schema


@lowers(aten.nonzero_static.default)
def nonzero_static(graph: Graph, x: Tensor, size: Size, filler: int) -> Tensor:
    if x.count == 0:
        return filled(graph, filler)
    mask = graph.share(graph.cast(x, torch.bool)).reshape([x.count])
    totals = scan(graph, graph.cast(mask, torch.int32), 0, operator.add, 0)

    def rank(is_set: Expr, total: Expr) -> Expr:
        return where(is_set & (total <= size), total - 1, NOWHERE)

    ranks = graph.map(rank, mask, totals, shape=mask.shape).reshape([1, x.count, 1])
    places = last_writers(graph, ranks, size).reshape([size])

    def body(at: Coordinates) -> Expr:
        place = places.at(at[:1])
        *outer, value = map(ex.Position, ix.unflatten(ix.lookup(place, x.count), x.shape))
        found: Expr = value
        for axis, coordinate in enumerate(outer):
            found = where(ex.Position(at[1]).equals(axis), coordinate, found)
        return where(place < 0, filler, found.to(torch.int64))

    return graph.compute(graph.result.shape, [places], body)


@lowers(primitives.UNLESS)
def unless(graph: Graph, x: Tensor, failed: Tensor, fault: str) -> Tensor:
    def check(is_set: Expr) -> Expr:
        return ex.checked(is_set.to(torch.int32), is_set, getattr(schema.Fault, fault))

    graph.map(check, failed, shape=failed.shape)
    return x


@lowers(primitives.RANDOM_BITS)
def random_bits(graph: Graph, key: Tensor, stream: int, shape: Shape) -> Tensor:
    def body(at: Coordinates) -> Expr:
        counter = ex.Position(ix.flatten(at, graph.result.shape)).to(torch.int64) | stream << 32
        return ex.apply(Operation.PHILOX, key.at([]), counter)

    return graph.compute(graph.result.shape, [key], body)
