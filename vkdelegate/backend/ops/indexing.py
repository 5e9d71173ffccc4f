"""Operators that read at positions which come from data."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from vkdelegate.backend.algorithms.padding import read_even_if_empty
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.tensor import (
    Coordinates,
    NormalizedTensor,
    Tensor,
    broadcast_shapes,
    replaced,
)
from vkdelegate.backend.ops.registry import aten, lowers
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Shape, Size
from vkdelegate.program.tables import schema


def checked_positions(
    graph: Graph, indices: Tensor, extent: Size, wraps: bool = False, otherwise: int = 0
) -> Tensor:
    """Indices as int32. A kernel of their own checks them all, used or not: one that is out of
    range fails the call, and becomes `otherwise`."""
    is_mask = indices.dtype in (torch.bool, torch.uint8)
    require(not is_mask, "a mask selects a number of elements that varies")
    require(extent != 0, "an empty axis has no element to read")

    def check(index: Expr) -> Expr:
        if wraps:
            index = ex.where(index < 0, index + extent, index)
        outside = (index < 0) | (index >= extent)
        safe = ex.where(outside, otherwise, index.to(torch.int32))
        return ex.checked(safe, outside, schema.Fault.IndexOutOfRange)

    key = "positions", indices.shape, indices.body, extent, wraps, otherwise
    return graph.once(key, lambda: graph.map(check, indices, shape=indices.shape))


def _read(
    graph: Graph, x: Tensor, positions: Tensor, shape: Shape, locate: Callable[..., Coordinates]
) -> Tensor:
    inputs = [graph.share(x), positions]
    return graph.compute(shape, inputs, lambda at: read_even_if_empty(x, locate(at)))


def _take(graph: Graph, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """`indices` takes the place of an axis."""
    positions = checked_positions(graph, indices, x.shape[axis])
    lookup, end = graph.lookup(positions, x.shape[axis]), axis + indices.rank
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    taken = _read(
        graph, x, positions, shape, lambda at: [*at[:axis], lookup(at[axis:end]), *at[end:]]
    )
    return taken.reshape(graph.result.shape)


@lowers(aten.embedding.default)
def embedding(graph: Graph, table: Tensor, indices: Tensor, *_: Any) -> Tensor:
    if not isinstance(table, NormalizedTensor):
        return _take(graph, table, 0, indices)
    # Apart, since a large table's parts may not fit the bindings of one shader.
    scales = table.scales.reshape([table.shape[0], 1]).expand(table.shape)
    parts = [_take(graph, part, 0, indices) for part in (table.unit, scales)]
    return graph.map(operator.mul, *parts, shape=graph.result.shape)


@lowers(aten.index_select.default)
def index_select(graph: Graph, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    x = x.reshape(x.shape or [1])
    return _take(graph, x, axis % x.rank, indices.reshape([indices.count]))


def along_axis(graph: Graph, x: Tensor, axis: int, positions: Tensor) -> Tensor:
    """`gather`, at positions that are in range."""
    lookup = graph.lookup(positions, x.shape[axis])
    return _read(
        graph, x, positions, positions.shape, lambda at: replaced(at, axis % x.rank, lookup(at))
    )


@lowers(aten.gather.default)
def gather(graph: Graph, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    x, indices = (each.reshape(each.shape or [1]) for each in (x, indices))
    positions = checked_positions(graph, indices, x.shape[axis])
    return along_axis(graph, x, axis, positions).reshape(graph.result.shape)


def _joined(outer: Expr, inner: Expr, extent: Size, otherwise: int) -> Expr:
    both = outer * extent + inner
    return ex.where((outer | inner) < 0, otherwise, both) if otherwise < 0 else both


class Selection:
    """Advanced indexing, as one flat position into the indexed axes per selected row.

    That their number is one keeps them from exhausting the bindings.
    """

    def __init__(
        self, graph: Graph, x: Tensor, indices: Sequence[Tensor | None], otherwise: int = 0
    ) -> None:
        given = {axis: tensor for axis, tensor in enumerate(indices) if tensor is not None}
        common = broadcast_shapes([tensor.shape for tensor in given.values()])
        flat, *rest = (
            checked_positions(graph, tensor, x.shape[axis], True, otherwise).expand(common)
            for axis, tensor in given.items()
        )
        for position, axis in zip(rest, list(given)[1:], strict=True):
            join = functools.partial(_joined, extent=x.shape[axis], otherwise=otherwise)
            flat = graph.map(join, flat, position, shape=common)
        self.positions = graph.realize(flat)
        others = [axis for axis in range(x.rank) if axis not in given]
        self._order, self._split = [*given, *others], [x.shape[axis] for axis in [*given, *others]]
        self._row = self._split[len(given) :]
        self.row_count = sizes.product(self._split[: len(given)])
        # The indices' common shape stands where they do if they are adjacent, and else first.
        self.start = min(given) if max(given) - min(given) < len(given) else 0
        self.end = self.start + len(common)
        self.shape = (*self._row[: self.start], *common, *self._row[self.start :])

    def rows(self, x: Tensor) -> Tensor:
        """`x` with the indexed axes as its first."""
        return x.permute(self._order).reshape([self.row_count, *self._row])

    def from_rows(self, rows: Tensor) -> Tensor:
        return rows.reshape(self._split).permute(
            [self._order.index(a) for a in sorted(self._order)]
        )

    def gathered(self, x: Tensor) -> Tensor:
        """A tensor of the selection's shape, with one row per position."""
        order = [*range(self.start, self.end), *range(self.start), *range(self.end, x.rank)]
        return x.permute(order).reshape([self.positions.count, *self._row])


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(graph: Graph, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    selection = Selection(graph, x, indices)
    lookup = graph.lookup(selection.positions, selection.row_count)

    def locate(at: Coordinates) -> list[Index]:
        start, end = selection.start, selection.end
        return [lookup(at[start:end]), *at[:start], *at[end:]]

    return _read(graph, selection.rows(x), selection.positions, graph.result.shape, locate)


@lowers(aten.take.default)
def take(graph: Graph, x: Tensor, indices: Tensor) -> Tensor:
    return index(graph, x.reshape([x.count]), [indices])
