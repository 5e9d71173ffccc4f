"""Operators that put tensors beside each other, or inside a border."""

from collections.abc import Sequence
from typing import Any

from vkdelegate.backend.algorithms.padding import at_or, join, pad
from vkdelegate.backend.algorithms.updates import update
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.tensor import Coordinates, Tensor, replaced
from vkdelegate.backend.ops.registry import aten, lowers
from vkdelegate.backend.ops.views import selected, slice_start
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size


@lowers(aten.cat.default)
def cat(graph: Graph, pieces: Sequence[Tensor], axis: int) -> Tensor:
    pieces = [graph.cast(piece, graph.result.dtype) for piece in pieces if piece.count != 0]
    return join(graph, pieces, axis % len(graph.result.shape))


@lowers(aten.constant_pad_nd.default)
def constant_pad(graph: Graph, x: Tensor, amounts: Sequence[Size], value: Any) -> Tensor:
    starts = [0] * (x.rank - len(amounts) // 2) + list(amounts[::2])[::-1]
    return pad(graph, x, graph.result.shape, starts, ex.rounded(value, graph.result.declared))


def _overlay(graph: Graph, x: Tensor, patch: Tensor, axis: int, start: Size, step: Size) -> Tensor:
    patch, axis = graph.cast(patch, x.dtype), axis % x.rank

    def target(at: Coordinates) -> tuple[Expr, Expr]:
        return x.at(
            replaced(at[1:], axis, (at[1 + axis] * step + start).clamp(x.shape[axis]))
        ), ex.TRUE

    if patch.count != 0 and (updated := update(graph, x, patch.reshape([1, *patch.shape]), target)):
        return updated

    def body(at: Coordinates) -> Expr:
        # Counted from far enough before the start that the dividend is never negative.
        lead = sizes.ceil_divide(start, step)
        distance = at[axis] - start + lead * step
        patched = at_or(patch, replaced(at, axis, distance // step - lead), x.at(at))
        return ex.where(ex.inside(distance % step, 1), patched, x.at(at))

    return graph.compute(x.shape, [x, patch], body)


@lowers(aten.slice_scatter.default)
def slice_scatter(
    graph: Graph,
    x: Tensor,
    patch: Tensor,
    axis: int,
    start: Size | None,
    end: Size | None,
    step: Size,
) -> Tensor:
    first = slice_start(graph, x.shape[axis], start, patch.shape[axis], step, end)
    return _overlay(graph, x, patch, axis, first, step)


@lowers(aten.select_scatter.default)
def select_scatter(graph: Graph, x: Tensor, patch: Tensor, axis: int, position: Size) -> Tensor:
    patch = patch.reshape(replaced(x.shape, axis % x.rank, 1))
    return _overlay(graph, x, patch, axis, selected(graph, position, x.shape[axis]), 1)


@lowers(aten.diagonal_scatter.default)
def diagonal_scatter(
    graph: Graph, x: Tensor, patch: Tensor, offset: int, first: int, second: int
) -> Tensor:
    patch = graph.cast(patch, x.dtype)
    others = [axis for axis in range(x.rank) if axis not in (first % x.rank, second % x.rank)]

    def body(at: Coordinates) -> Expr:
        along = at[first] if offset >= 0 else at[second]
        patched = at_or(patch, [*(at[axis] for axis in others), along], x.at(at))
        return ex.where(ex.inside(at[second] - at[first] - offset, 1), patched, x.at(at))

    return graph.compute(x.shape, [x, patch], body)
