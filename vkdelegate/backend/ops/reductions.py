"""Sums, extremes and their kin."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from vkdelegate.backend.algorithms.reductions import reduce
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.tensor import Tensor, numbered
from vkdelegate.backend.ops.registry import aten, lowers
from vkdelegate.edge import sizes

Axes = Sequence[int] | int | None


def axes_of(x: Tensor, axes: Axes) -> list[int]:
    """Sorted, from the front; all of them if none is named."""
    named = [axes] if isinstance(axes, int) else axes
    return sorted(axis % x.rank for axis in named) if named and x.rank else list(range(x.rank))


def extreme(dtype: torch.dtype, greatest: bool) -> Any:
    """The start of a search for the greatest or the least value."""
    if dtype is torch.bool:
        return not greatest
    if dtype.is_floating_point:
        return -math.inf if greatest else math.inf
    return torch.iinfo(dtype).min if greatest else torch.iinfo(dtype).max


def _folding(combine: fn.Combine, start: Any, *operators: Any) -> None:
    @lowers(*operators)
    def fold(graph: Graph, x: Tensor, axes: Axes = None, _: bool = False) -> Tensor:
        x = graph.cast(x, graph.result.dtype)
        return reduce(graph, x, axes_of(x, axes), combine, start).reshape(graph.result.shape)


def _testing(combine: fn.Combine, start: bool, packet: Any) -> None:
    @lowers(packet.default, packet.dim, packet.dims)
    def test(graph: Graph, x: Tensor, axes: Axes = None, _: bool = False) -> Tensor:
        chosen = [] if axes in ([], ()) else axes_of(x, axes)
        tested = reduce(graph, graph.cast(x, torch.bool), chosen, combine, start)
        return graph.cast(tested, graph.result.dtype).reshape(graph.result.shape)


_folding(operator.add, 0, aten.sum.default, aten.sum.dim_IntList)
_folding(operator.mul, 1, aten.prod.default, aten.prod.dim_int)
_testing(operator.or_, False, aten.any)
_testing(operator.and_, True, aten.all)


def mean_of(graph: Graph, x: Tensor, axes: Sequence[int], correction: float = 0) -> Tensor:
    """Keeps the axes, with size 1."""
    total = reduce(graph, x, axes, operator.add, 0)
    count = ex.number(sizes.product(x.shape[axis] for axis in axes), x.dtype)
    divisor = fn.maximum(count - correction, 0) if correction else count
    return graph.map(lambda value: fn.divide(value, divisor), total, shape=total.shape)


def moments(graph: Graph, x: Tensor, axes: Sequence[int], correction: float) -> list[Tensor]:
    """The variance and the mean. They keep the axes, with size 1."""
    mean = mean_of(graph, graph.share(x), axes)
    squares = graph.map(lambda a, m: (a - m) * (a - m), x, mean, shape=x.shape)
    return [mean_of(graph, squares, axes, correction), mean]


@lowers(aten.mean.default, aten.mean.dim)
def mean(graph: Graph, x: Tensor, axes: Axes = None, _: bool = False) -> Tensor:
    x = graph.cast(x, graph.result.dtype)
    return mean_of(graph, x, axes_of(x, axes)).reshape(graph.result.shape)


@lowers(aten.var_mean.correction)
def var_mean(graph: Graph, x: Tensor, axes: Axes, correction: Any, _: bool) -> list[Tensor]:
    both = moments(graph, x, axes_of(x, axes), 1 if correction is None else correction)
    return [each.reshape(graph.result.shape) for each in both]


@lowers(aten.var.correction)
def var(graph: Graph, x: Tensor, axes: Axes, correction: Any, keep: bool) -> Tensor:
    return var_mean(graph, x, axes, correction, keep)[0]


def _best(graph: Graph, x: Tensor, axes: Sequence[int], greatest: bool) -> Tensor:
    for axis in axes:
        graph.assume(sizes.at_most(1, x.shape[axis]), "an empty axis has no extreme")
    return reduce(
        graph, x, axes, fn.maximum if greatest else fn.minimum, extreme(x.dtype, greatest)
    )


def is_best(value: Expr, best: Expr) -> Expr:
    """A NaN beats every number."""
    equal = value.equals(best)
    return equal | fn.is_nan(value) if value.dtype.is_floating_point else equal


def best_and_place(graph: Graph, x: Tensor, axis: int | None, greatest: bool) -> list[Tensor]:
    """The extreme along an axis, or of all, and the first position that has it."""
    if axis is None or x.rank == 0:
        x, axis = x.reshape([x.count]), 0
    along = axis % x.rank
    best, never = _best(graph, graph.share(x), [along], greatest), extreme(torch.int32, False)
    places = graph.map(
        lambda value, top, i: ex.where(is_best(value, top), i, never),
        x,
        best,
        numbered(x.shape, along),
        shape=x.shape,
    )
    first = graph.cast(_best(graph, places, [along], greatest=False), torch.int64)
    return [best.reshape(graph.result.shape), first.reshape(graph.result.shape)]


def _extremes(greatest: bool, over_axes: Any, plain: Any, place: Any) -> None:
    @lowers(over_axes.default, plain.default)
    def value(graph: Graph, x: Tensor, axes: Axes = None, _: bool = False) -> Tensor:
        return _best(graph, x, axes_of(x, axes), greatest).reshape(graph.result.shape)

    @lowers(plain.dim)
    def both(graph: Graph, x: Tensor, axis: int, _: bool) -> list[Tensor]:
        return best_and_place(graph, x, axis, greatest)

    @lowers(place.default)
    def position(graph: Graph, x: Tensor, axis: int | None, _: bool) -> Tensor:
        return best_and_place(graph, x, axis, greatest)[1]


_extremes(True, aten.amax, aten.max, aten.argmax)
_extremes(False, aten.amin, aten.min, aten.argmin)
