"""Operators that read at positions which come from data."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.padding import read_even_if_empty
from vkdelegate.backend.ir.tensor import Coordinates, Tensor, replaced
from vkdelegate.backend.ops.registry import aten, lowers
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size
from vkdelegate.program.tables import schema


def _positions(graph: Graph, indices: Tensor, extent: Size, wraps: bool = False) -> Tensor:
    """Indices as int32 in range. A kernel of their own checks them all, used or not."""
    require(indices.dtype is not torch.bool, "a mask selects a number of elements that varies")
    require(extent != 0, "an empty axis has no element to read")

    def check(index: Expr) -> Expr:
        if wraps:
            index = ex.where(index < 0, index + extent, index)
        outside = (index < 0) | (index >= extent)
        safe = ex.where(outside, 0, index.to(torch.int32))
        return ex.checked(safe, outside, schema.Fault.IndexOutOfRange)

    return graph.realize(graph.map(check, indices, shape=indices.shape))


def _read(
    graph: Graph, x: Tensor, positions: Sequence[Tensor], locate: Callable[..., Coordinates]
) -> Tensor:
    inputs = [graph.share(x), *positions]
    return graph.compute(graph.result.shape, inputs, lambda at: read_even_if_empty(x, locate(at)))


def _take(graph: Graph, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """`indices` takes the place of an axis."""
    positions = _positions(graph, indices, x.shape[axis])
    lookup, end = graph.lookup(positions, x.shape[axis]), axis + indices.rank
    return _read(graph, x, [positions], lambda at: [*at[:axis], lookup(at[axis:end]), *at[end:]])


@lowers(aten.embedding.default)
def embedding(graph: Graph, table: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return _take(graph, table, 0, indices)


@lowers(aten.index_select.default)
def index_select(graph: Graph, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    require(x.rank > 0, "a tensor of rank 0 has no axis to index")
    return _take(graph, x, axis % x.rank, indices.reshape([indices.count]))


@lowers(aten.gather.default)
def gather(graph: Graph, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    require(x.rank == indices.rank > 0, "a tensor of rank 0 has no axis to index")
    positions = _positions(graph, indices, x.shape[axis])
    lookup = graph.lookup(positions, x.shape[axis])
    return _read(graph, x, [positions], lambda at: replaced(at, axis % x.rank, lookup(at)))


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(graph: Graph, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    given = {axis: tensor for axis, tensor in enumerate(indices) if tensor is not None}
    checked = {axis: _positions(graph, i, x.shape[axis], wraps=True) for axis, i in given.items()}
    # The indices' common shape stands where they do if they are adjacent, and else first.
    start = min(given) if max(given) - min(given) < len(given) else 0
    end = start + max(tensor.rank for tensor in given.values())
    common = graph.result.shape[start:end]
    extents = [x.shape[axis] for axis in given]
    flat = _merged(graph, [tensor.expand(common) for tensor in checked.values()], extents)
    count = sizes.product(extents)
    lookup = graph.lookup(flat, count)
    others = [axis for axis in range(x.rank) if axis not in given]
    rows = x.permute([*given, *others]).reshape([count, *(x.shape[axis] for axis in others)])

    def locate(at: Coordinates) -> list[Index]:
        return [lookup(at[start:end]), *at[:start], *at[end:]]

    return _read(graph, rows, [flat], locate)


def _merged(graph: Graph, positions: Sequence[Tensor], extents: Sequence[Size]) -> Tensor:
    """Positions along several axes as one, so that their number cannot exhaust the bindings."""
    flat = positions[0]
    for position, extent in zip(positions[1:], extents[1:], strict=True):
        flat = graph.map(lambda a, b, n=extent: a * n + b, flat, position, shape=flat.shape)
    return graph.realize(flat)
