"""Operators that only rearrange. They cost no memory and no kernel."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import sympy

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.graph import Graph, Unsupported
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.tensor import Coordinates, Tensor, replaced
from vkdelegate.backend.ops.registry import aten, lowers, prims
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size
from vkdelegate.moved import forward_names

forward_names(__name__)


@lowers(aten.alias.default, aten.clone.default, aten.detach.default, aten.lift_fresh_copy.default)
@lowers(aten.unsqueeze.default)
@lowers(aten.flatten.using_ints, prims.collapse_view.default, prims.split_dim.default)
@lowers(prims.view_of.default, prims.squeeze.default, prims.reshape.default)
@lowers(prims.copy_strided.default)
def reshape(graph: Graph, x: Tensor, *_: Any) -> Tensor:
    return x.reshape(graph.result.shape)


@lowers(aten.view.default, aten._unsafe_view.default, aten.reshape.default)
def view(graph: Graph, x: Tensor, asked: Sequence[Size]) -> Tensor:
    """Tracing may exchange two sizes that it takes to be equal."""
    if Counter(asked) == Counter(graph.result.shape):
        for size, traced in zip(asked, graph.result.shape, strict=True):
            if size != traced:
                graph.assume(sympy.Eq(size, traced), "a dynamic size is too small for this shape")
    return x.reshape(graph.result.shape)


@lowers(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def squeeze(graph: Graph, x: Tensor, axes: Sequence[int] | int | None = None) -> Tensor:
    named = range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    for size in (x.shape[axis] for axis in named if x.rank):
        if size != 1 and not sizes.known_le(2, size):
            graph.assume(sympy.Ne(size, 1), "a dynamic size of 1 would change the rank")
    return x.reshape(graph.result.shape)


@lowers(aten.expand.default)
def expand(graph: Graph, x: Tensor, _: Any) -> Tensor:
    return x.expand(graph.result.shape)


@lowers(prims.broadcast_in_dim.default)
def broadcast(graph: Graph, x: Tensor, _: Any, kept: Sequence[int]) -> Tensor:
    return x.view(graph.result.shape, lambda at: [at[axis] for axis in kept])


@lowers(aten.permute.default)
def permute(graph: Graph, x: Tensor, order: Sequence[int]) -> Tensor:
    return x.permute(order)


@lowers(aten.transpose.int, aten.t.default)
def transpose(graph: Graph, x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    order = list(range(x.rank))
    if x.rank > 1:
        order[first], order[second] = order[second], order[first]
    return x.permute(order)


def from_start(position: Size, size: Size) -> Size:
    """A position that counts from the end if it is negative."""
    if sizes.known_le(0, position):
        return position
    if sizes.known_le(position, -1):
        return sizes.normal(position + size)
    return sizes.normal(position + size * sizes.minimum(sizes.maximum(-position, 0), 1))


def slice_start(
    graph: Graph, size: Size, start: Size | None, length: Size, step: Size, end: Size | None = None
) -> Size:
    """Where a slice of the traced length starts."""
    first = 0 if start is None else sizes.maximum(from_start(start, size), 0)
    room = sizes.normal(size + end) if isinstance(end, int) and end < 0 else size
    fits = sizes.at_most(sizes.normal(first + (length - 1) * step + 1), room)
    if fits is not True and sizes.lowest(length) < 1:
        fits = sympy.Or(fits, sizes.at_most(length, 0))
    graph.assume(fits, "the tensor is too short for this slice as it was exported")
    return first


@lowers(aten.slice.Tensor)
def slice_(
    graph: Graph, x: Tensor, axis: int, start: Size | None, end: Size | None, step: Size
) -> Tensor:
    length = graph.result.shape[axis]
    return x.narrow(axis, slice_start(graph, x.shape[axis], start, length, step, end), length, step)


def selected(graph: Graph, position: Size, size: Size) -> Size:
    for holds in (sizes.at_most(-size, position), sizes.at_most(position + 1, size)):
        graph.assume(holds, "the index is out of range")
    return sizes.maximum(from_start(position, size), 0)


@lowers(aten.select.int)
def select(graph: Graph, x: Tensor, axis: int, position: Size) -> Tensor:
    return x.narrow(axis, selected(graph, position, x.shape[axis]), 1).reshape(graph.result.shape)


@lowers(aten.split_with_sizes.default, aten.split.Tensor, aten.chunk.default)
def split(graph: Graph, x: Tensor, _: Any, axis: int) -> list[Tensor]:
    pieces, start = [], 0
    for length in (result.shape[axis] for result in graph.results):
        graph.assume(sizes.at_most(0, length), "the tensor is too short for its pieces")
        pieces.append(x.narrow(axis, start, length))
        start += length
    graph.assume(sizes.at_most(start, x.shape[axis]), "the tensor is too short for its pieces")
    return pieces


@lowers(aten.flip.default)
def flip(graph: Graph, x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes if x.rank else ():
        x = x.narrow(axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@lowers(aten.repeat.default)
def repeat(graph: Graph, x: Tensor, counts: Sequence[Size]) -> Tensor:
    def locate(at: Coordinates) -> Coordinates:
        return [i % size for i, size in zip(at[len(counts) - x.rank :], x.shape, strict=True)]

    return x.view(graph.result.shape, locate)


@lowers(aten.unfold.default)
def unfold(graph: Graph, x: Tensor, axis: int, _: Size, step: Size) -> Tensor:
    if x.rank == 0:
        return x.reshape(graph.result.shape)
    axis %= x.rank
    return x.view(graph.result.shape, lambda at: replaced(at[:-1], axis, at[axis] * step + at[-1]))


@lowers(aten.diagonal.default)
def diagonal(graph: Graph, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    for axis, start in ((first, -offset), (second, offset)):
        slice_start(graph, x.shape[axis], max(start, 0), graph.result.shape[-1], 1)

    def locate(at: Coordinates) -> Coordinates:
        along = {first % x.rank: at[-1] + max(-offset, 0), second % x.rank: at[-1] + max(offset, 0)}
        others = iter(at)
        return [along[axis] if axis in along else next(others) for axis in range(x.rank)]

    return x.view(graph.result.shape, locate)


@lowers(aten.as_strided.default, aten.as_strided_copy.default)
def as_strided(
    graph: Graph, x: Tensor, _: Any, strides: Sequence[Size], offset: Size | None
) -> Tensor:
    order = graph.arguments[0].eager_order
    if order is None:
        raise Unsupported("it reads the storage behind a view")
    shape, first = graph.result.shape, offset or 0
    last = first + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    graph.assume(sizes.at_most(sizes.normal(last + 1), x.count), "it reads beyond the storage")
    storage = x.permute(order).reshape([x.count])
    return storage.view(shape, lambda at: [ix.combine(zip(at, strides, strict=True), first)])


def _padding(nearest: Callable[[Index, Size], Index], mode: str) -> None:
    @lowers(*(getattr(aten, f"{mode}_pad{rank}d").default for rank in (1, 2, 3)))
    def pad(graph: Graph, x: Tensor, amounts: Sequence[Size]) -> Tensor:
        starts = [0] * (x.rank - len(amounts) // 2) + list(amounts[::2])[::-1]
        for size, pair in zip(
            x.shape[::-1], zip(amounts[::2], amounts[1::2], strict=True), strict=False
        ):
            least = sizes.maximum(*pair) + 1 if mode == "reflection" else 1
            graph.assume(sizes.at_most(least, size), "the input is too small for its padding")

        def locate(at: Coordinates) -> Coordinates:
            return [nearest(i - start, n) for i, start, n in zip(at, starts, x.shape, strict=True)]

        return x.view(graph.result.shape, locate)


def _reflected(at: Index, size: Size) -> Index:
    return at if at.within(size) else (at.clamp(size) * 2 - at).clamp(size)


_padding(_reflected, "reflection")
_padding(Index.clamp, "replication")
