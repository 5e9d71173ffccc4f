"""Max and average pools."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from vkdelegate.backend.algorithms.padding import at_or
from vkdelegate.backend.algorithms.reductions import reduce
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.tensor import Coordinates, Tensor
from vkdelegate.backend.ops.division import truncated
from vkdelegate.backend.ops.reductions import extreme, mean_of
from vkdelegate.backend.ops.registry import aten, lowers
from vkdelegate.backend.ops.windows import AdaptiveWindow, Window, per_axis
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size

Sizes = Sequence[Size]
# Takes an output's coordinates, those of a place in its window, and the tap.
Term = Callable[[Coordinates, Coordinates, Any], Expr]


def _window(rank: int, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes) -> Window:
    return Window(*(per_axis(values, rank) for values in (size, stride or size, padding, dilation)))


def _adaptive_window(graph: Graph, x: Tensor, rank: int) -> AdaptiveWindow:
    for size in x.shape[-rank:]:
        graph.assume(sizes.at_most(1, size), "the input is empty")
    return AdaptiveWindow.between(x.shape[-rank:], graph.result.shape[-rank:])


def _pool(
    graph: Graph, inputs: list[Tensor], window: Window, term: Term, combine: fn.Combine, start: Any
) -> Tensor:
    shape, rank = graph.result.shape, len(window.size)
    window.assume_fits(graph)
    for tensor in inputs:
        graph.realize(tensor)

    def at_tap(at: Coordinates, tap: ix.Index | int) -> Expr:
        return term(at, [*at[:-rank], *window.place(at[-rank:], tap)], tap)

    if window.is_small:
        unrolled = Tensor.computed(
            shape, lambda at: fn.fold(combine, [at_tap(at, t) for t in range(window.taps)])
        )
        if graph.fits(unrolled.body):
            return unrolled
    spread = Tensor.computed([*shape, window.taps], lambda at: at_tap(at[:-1], at[-1]))
    return reduce(graph, spread, [len(shape)], combine, start).reshape(shape)


def _maximum(graph: Graph, x: Tensor, window: Window) -> Tensor:
    least = extreme(x.dtype, greatest=True)
    return _pool(graph, [x], window, lambda _, place, __: at_or(x, place, least), fn.maximum, least)


def _places(graph: Graph, x: Tensor, best: Tensor, window: Window) -> Tensor:
    """Where each maximum lies in its image: at the first equal value, or at the last NaN."""
    rank, never = len(window.size), extreme(torch.int32, greatest=False)

    def term(at: Coordinates, place: Coordinates, _: Any) -> Expr:
        value, position = (
            at_or(x, place, None),
            ex.Position(ix.flatten(place[-rank:], x.shape[-rank:])),
        )
        key = ex.where(value.equals(best.at(at)), position, never)
        if x.dtype.is_floating_point:
            key = ex.where(fn.is_nan(value), ~position, key)
        for coordinate, size in zip(place, x.shape, strict=True):
            key = ex.where(ex.inside(coordinate, size), key, never)
        return key

    keys = _pool(graph, [x, best], window, term, fn.minimum, never)
    return graph.map(lambda k: ex.where(k < 0, ~k, k).to(torch.int64), keys, shape=keys.shape)


def _max_pools(rank: int, plain: Any, with_places: Any, adaptive: Any) -> None:
    @lowers(plain.default)
    def values(graph: Graph, x: Tensor, *geometry: Any) -> Tensor:
        return _maximum(graph, x, _window(rank, *geometry[:4]))

    @lowers(with_places.default)
    def both(graph: Graph, x: Tensor, *geometry: Any) -> list[Tensor]:
        best = values(graph, x, *geometry)
        return [best, _places(graph, x, best, _window(rank, *geometry[:4]))]

    @lowers(adaptive.default)
    def adapt(graph: Graph, x: Tensor, _: Any) -> list[Tensor]:
        window = _adaptive_window(graph, x, rank)
        best = _maximum(graph, x, window)
        return [best, _places(graph, x, best, window)]


def _average(graph: Graph, x: Tensor, window: Window, with_padding: bool, divisor: Any) -> Tensor:
    rank = len(window.size)
    total = _pool(graph, [x], window, lambda _, place, __: at_or(x, place, 0), operator.add, 0)

    def body(at: Coordinates) -> Expr:
        count = ex.number(1, torch.int32)
        starts = window.place(at[-rank:], 0)
        for start, length, size, pad in zip(
            starts, window.size, x.shape[-rank:], window.padding, strict=True
        ):
            margin = pad if with_padding else 0
            end = ex.Position((start + length + margin).clamp(size + 2 * margin + 1))
            count *= end - ex.Position((start + margin).clamp(size + 2 * margin + 1))
        divide = fn.divide if x.dtype.is_floating_point else truncated
        return divide(total.at(at), ex.number(divisor or count, x.dtype))

    return graph.compute(total.shape, [total], body)


def _uneven_average(graph: Graph, x: Tensor, window: AdaptiveWindow) -> Tensor:
    rank = len(window.size)

    def term(at: Coordinates, place: Coordinates, tap: Any) -> Expr:
        inside = map(ex.inside, window.spare(at[-rank:], tap), window.inputs)
        return ex.where(fn.fold(operator.and_, list(inside)), x.at(place), 0)

    def body(at: Coordinates) -> Expr:
        lengths = [ex.Position(last - first + 1) for first, last in window.spans(at[-rank:])]
        return fn.divide(total.at(at), fn.fold(operator.mul, lengths).to(x.dtype))

    total = _pool(graph, [x], window, term, operator.add, 0)
    return graph.compute(total.shape, [total], body)


def _average_pools(rank: int, fixed: Any, *adaptive: Any) -> None:
    @lowers(fixed.default)
    def average(
        graph: Graph,
        x: Tensor,
        size: Sizes,
        stride: Sizes,
        padding: Sizes,
        _: bool,
        with_padding: bool,
        divisor: int | None = None,
    ) -> Tensor:
        return _average(graph, x, _window(rank, size, stride, padding, [1]), with_padding, divisor)

    @lowers(*(packet.default for packet in adaptive))
    def adapt(graph: Graph, x: Tensor, _: Any) -> Tensor:
        pairs = list(zip(x.shape[-rank:], graph.result.shape[-rank:], strict=True))
        blocks = [sizes.quotient(size, count) for size, count in pairs]
        if None in blocks:
            return _uneven_average(graph, x, _adaptive_window(graph, x, rank))
        split = [n for (_, count), block in zip(pairs, blocks, strict=True) for n in (count, block)]
        x = graph.realize(x).reshape([*x.shape[:-rank], *split])
        return mean_of(graph, x, range(x.rank - 2 * rank + 1, x.rank, 2)).reshape(
            graph.result.shape
        )


_max_pools(1, aten.max_pool1d, aten.max_pool1d_with_indices, aten.adaptive_max_pool1d)
_max_pools(2, aten.max_pool2d, aten.max_pool2d_with_indices, aten.adaptive_max_pool2d)
_max_pools(3, aten.max_pool3d, aten.max_pool3d_with_indices, aten.adaptive_max_pool3d)
_average_pools(1, aten.avg_pool1d, aten.adaptive_avg_pool1d)
_average_pools(2, aten.avg_pool2d, aten.adaptive_avg_pool2d, aten._adaptive_avg_pool2d)
_average_pools(3, aten.avg_pool3d, aten.adaptive_avg_pool3d, aten._adaptive_avg_pool3d)
