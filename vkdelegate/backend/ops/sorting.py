"""Sorts, selections by rank, and searches in sorted rows."""

import math

import torch

from vkdelegate.backend.algorithms.padding import read_even_if_empty
from vkdelegate.backend.algorithms.sorting import sorted_positions
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.tensor import Coordinates, Tensor, replaced
from vkdelegate.backend.ops.indexing import along_axis, checked_positions
from vkdelegate.backend.ops.reductions import best_and_place
from vkdelegate.backend.ops.registry import aten, common_dtype, lowers
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size

_HALVINGS_PER_KERNEL = 4


def _ranks(
    graph: Graph, x: Tensor, axis: int, descending: bool, first: Size, count: Size | None
) -> list[Tensor]:
    """The values and the positions of `count` places in the sorted order, or of all."""
    x = graph.share(x.reshape(x.shape or [1]))
    order = sorted_positions(graph, x.move_axis(axis, -1), descending).move_axis(-1, axis)
    if count is not None:
        for holds in (sizes.at_most(0, first), sizes.at_most(first + count, x.shape[axis])):
            graph.assume(holds, "the axis has too few elements")
        order = order.narrow(axis, first, count)
    both = along_axis(graph, x, axis, order), graph.cast(order, torch.int64)
    return [each.reshape(graph.result.shape) for each in both]


@lowers(aten.sort.default)
def sort(graph: Graph, x: Tensor, axis: int, descending: bool) -> list[Tensor]:
    return _ranks(graph, x, axis, descending, 0, None)


@lowers(aten.sort.stable)
def stable_sort(graph: Graph, x: Tensor, _: bool, axis: int, descending: bool) -> list[Tensor]:
    return sort(graph, x, axis, descending)


@lowers(aten.topk.default)
def topk(graph: Graph, x: Tensor, k: Size, axis: int, largest: bool, _: bool) -> list[Tensor]:
    if k == 1 and largest:
        return best_and_place(graph, x, axis, greatest=True)
    return _ranks(graph, x, axis, largest, 0, k)


@lowers(aten.kthvalue.default)
def kthvalue(graph: Graph, x: Tensor, k: Size, axis: int, _: bool) -> list[Tensor]:
    return _ranks(graph, x, axis, False, k - 1, 1)


@lowers(aten.median.dim)
def median_along(graph: Graph, x: Tensor, axis: int, _: bool = False) -> list[Tensor]:
    middle = sizes.floor_divide((x.shape or [1])[axis] - 1, 2)
    found = _ranks(graph, x, axis, False, middle, 1)
    if not x.dtype.is_floating_point:
        return found
    greatest = best_and_place(graph, x, axis, greatest=True)
    spoiled = graph.map(fn.is_nan, greatest[0], shape=graph.result.shape)
    pairs = zip(greatest, found, strict=True)
    return [graph.map(ex.where, spoiled, *pair, shape=spoiled.shape) for pair in pairs]


@lowers(aten.median.default)
def median(graph: Graph, x: Tensor) -> Tensor:
    return median_along(graph, x.reshape([x.count]), 0)[0]


def _bisect(graph: Graph, rows: Tensor, values: Tensor, right: bool) -> Tensor:
    """By eager's own steps, so that a row with NaNs gives its answers too."""
    length, lead = rows.shape[-1], rows.rank - 1
    rows, values = graph.realize(rows), graph.share(values)

    def narrowed(ends: Tensor, halvings: int) -> Tensor:
        def body(at: Coordinates) -> Expr:
            low, high = (ends.at(replaced(at, values.rank, ix.index(end))) for end in (0, 1))
            value = values.at(at[:-1])
            for _ in range(halvings):
                middle = (low + high) >> 1
                probe = ix.lookup(fn.clamp(middle, None, sizes.maximum(length - 1, 0)), length)
                found = read_even_if_empty(rows, [*at[:lead], probe])
                above = (low < high) & ~(found > value if right else found >= value)
                low, high = ex.where(above, middle + 1, low), ex.where(above, high, middle)
            return ex.where(ex.inside(at[-1], 1), low, high)

        return graph.realize(
            graph.compute(ends.shape, [ends, rows, values], body), range(ends.rank)
        )

    ends = Tensor.computed([*values.shape, 2], lambda at: ex.Position(at[-1] * length))
    left = math.ceil(math.log2(min(sizes.highest(length), 1 << 30) + 1))
    while left > 0:
        ends, left = narrowed(ends, min(left, _HALVINGS_PER_KERNEL)), left - _HALVINGS_PER_KERNEL
    return graph.cast(ends.narrow(-1, 0, 1).reshape(values.shape), graph.result.dtype)


@lowers(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def searchsorted(
    graph: Graph,
    rows: Tensor,
    values: Tensor | float,
    _: bool,
    right: bool,
    side: str | None,
    sorter: Tensor | None,
) -> Tensor:
    if sorter is not None and rows.count != 0:
        rows = along_axis(graph, rows, -1, checked_positions(graph, sorter, rows.shape[-1]))
    dtype = common_dtype(graph)
    rows, sought = graph.convert(rows, dtype), graph.convert(values, dtype)
    return _bisect(graph, rows, sought, right or side == "right")


@lowers(aten.bucketize.Tensor, aten.bucketize.Scalar)
def bucketize(graph: Graph, values: Tensor | float, edges: Tensor, _: bool, right: bool) -> Tensor:
    return searchsorted(graph, edges, values, False, right, None, None)
