"""`grid_sample` and antialiased resizing. PyTorch decomposes the other kinds of `interpolate`."""

import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, where
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.reductions import reduce
from vkdelegate.backend.ir.tensor import Coordinates, Tensor, replaced
from vkdelegate.backend.ops.registry import aten, lowers
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


@dataclass(frozen=True)
class _Axis:
    size: Size
    padding: int
    aligns_corners: bool

    @property
    def length(self) -> Expr:
        return ex.number(self.size, torch.float32)

    def in_pixels(self, at: Expr) -> Expr:
        if self.aligns_corners:
            return (at + 1) * ((self.length - 1) * 0.5)
        return (at + 1) * (self.length * 0.5) - 0.5

    def padded(self, at: Expr) -> Expr:
        if self.padding == _ZEROS:
            return at
        if self.padding == _REFLECTION:
            edge = 0 if self.aligns_corners else -0.5
            period = fn.maximum(self.length - int(self.aligns_corners), 1) * 2
            distance = fn.absolute(at - edge)
            rest = distance - fn.trunc(distance / period) * period
            at = fn.minimum(rest, period - rest) + edge
        return where(at > 0, fn.minimum(at, self.length - 1), 0)

    def taps(self, at: Expr, mode: int) -> list[tuple[Expr, Any]]:
        """The pixels, as floats that may be out of range, and their weights."""
        at = self.in_pixels(at) if mode == _CUBIC else self.padded(self.in_pixels(at))
        if mode == _NEAREST:
            return [(fn.round_even(at), 1)]
        low = fn.floor(at)
        part = at - low
        if mode == _LINEAR:
            return [(low, 1 - part), (low + 1, part)]
        weights = _far(part + 1), _near(part), _near(1 - part), _far(2 - part)
        return [(self.padded(low + step), weight) for step, weight in enumerate(weights, -1)]


def _near(x: Expr, sharpness: float = -0.75) -> Expr:
    """The cubic kernel up to 1."""
    return (x * (sharpness + 2) - (sharpness + 3)) * x * x + 1


def _far(x: Expr, sharpness: float = -0.75) -> Expr:
    """The same from 1 to 2."""
    return (((x - 5) * x + 8) * x - 4) * sharpness


@lowers(aten.grid_sampler.default, aten.grid_sampler_2d.default, aten.grid_sampler_3d.default)
def grid_sample(
    graph: Graph, x: Tensor, grid: Tensor, mode: int, padding: int, aligns_corners: bool
) -> Tensor:
    x, grid = graph.realize(x), graph.realize(grid)
    axes = [_Axis(size, padding, aligns_corners) for size in x.shape[2:]]

    def taps(at: Coordinates, number: int) -> list[tuple[ix.Index, Expr, Any]]:
        axis, found = axes[number], []
        # The grid names the last axis first.
        place = grid.at([at[0], *at[2:], ix.index(len(axes) - 1 - number)])
        for pixel, weight in axis.taps(place, mode):
            inside = (pixel >= 0) & (pixel < axis.length)
            safe = where(inside, pixel, 0).to(torch.int32)
            found.append((graph.index_from(safe, axis.size), inside, weight))
        return found

    def body(at: Coordinates) -> Expr:
        terms = []
        for corner in itertools.product(*(taps(at, number) for number in range(len(axes)))):
            pixel, inside, weights = zip(*corner, strict=True)
            value = where(fn.fold(operator.and_, inside), x.at([*at[:2], *pixel]), 0)
            terms.append(value * fn.fold(operator.mul, weights))
        return fn.fold(operator.add, terms)

    return graph.compute(graph.result.shape, [x, grid], body)


def _triangle(x: Expr) -> Expr:
    return fn.maximum(1 - x, 0)


def _soft_cubic(x: Expr) -> Expr:
    return where(x < 1, _near(x, -0.5), where(x < 2, _far(x, -0.5), 0))


def _filter(
    graph: Graph, x: Tensor, axis: int, scale: Expr, kernel: Callable[[Expr], Expr], reach: int
) -> Tensor:
    """Resizes one axis by a kernel that is 0 from `reach` on, and is widened when that shrinks."""
    size, count = x.shape[axis], graph.result.shape[axis]
    width = fn.maximum(scale, 1)
    # A scale that was given may be up to twice the ratio of the sizes, which are rounded down.
    taps = sizes.minimum(size, sizes.normal(2 * reach * (sizes.ceil_divide(size, count) * 2) + 1))

    def tap(pixel: ix.Index, step: ix.Index) -> tuple[Expr, Expr]:
        centre = (ex.Position(pixel).to(torch.float32) + 0.5) * scale
        place = fn.maximum((centre - width * reach + 0.5).to(torch.int32), 0) + ex.Position(step)
        weight = kernel(fn.absolute(place.to(torch.float32) - centre + 0.5) / width)
        return fn.minimum(place, size - 1), where(place < size, weight, 0)

    weights = graph.realize(Tensor.computed([count, taps], lambda at: tap(*at)[1]))
    total = reduce(graph, weights, [1], operator.add, 0)
    weights = graph.realize(graph.map(operator.truediv, weights, total, shape=weights.shape))

    def term(at: Coordinates) -> Expr:
        place, weight = tap(at[axis], at[-1])[0], weights.at([at[axis], at[-1]])
        value = x.at(replaced(at[:-1], axis, graph.index_from(place, size)))
        return where(weight.equals(0), 0, value * weight)

    shape = replaced(x.shape, axis, count)
    terms = graph.compute([*shape, taps], [graph.realize(x), weights], term)
    return reduce(graph, terms, [x.rank], operator.add, 0).reshape(shape)


def _antialiased(overload: Any, kernel: Callable[[Expr], Expr], reach: int) -> None:
    @lowers(overload)
    def resize(graph: Graph, x: Tensor, _: Any, aligns_corners: bool, *factors: Any) -> Tensor:
        require(x.dtype.is_floating_point, "eager filters integers in a fixed point of its own")
        for axis, factor in zip((2, 3), factors, strict=True):
            size, count = (n[axis] - int(aligns_corners) for n in (x.shape, graph.result.shape))
            scale = fn.divide(ex.number(size, x.dtype), sizes.maximum(count, 1))
            if aligns_corners:
                scale = where(ex.number(count, torch.bool), scale, 0)
            elif factor:
                scale = ex.number(1 / factor, x.dtype)
            if x.shape[axis] != graph.result.shape[axis]:
                x = _filter(graph, x, axis, scale, kernel, reach)
        return x


_antialiased(aten._upsample_bilinear2d_aa.default, _triangle, 1)
_antialiased(aten._upsample_bicubic2d_aa.default, _soft_cubic, 2)
