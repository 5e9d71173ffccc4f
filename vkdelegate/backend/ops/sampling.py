"""`grid_sample`."""

import itertools
import operator
from dataclasses import dataclass
from typing import Any

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, where
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.tensor import Coordinates, Tensor
from vkdelegate.backend.ops.filters import cubic_weights
from vkdelegate.backend.ops.registry import aten, lowers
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
        weights = cubic_weights(part)
        return [(self.padded(low + step), weight) for step, weight in enumerate(weights, -1)]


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
            found.append((ix.lookup(safe, axis.size), inside, weight))
        return found

    def body(at: Coordinates) -> Expr:
        terms = []
        for corner in itertools.product(*(taps(at, number) for number in range(len(axes)))):
            pixel, inside, weights = zip(*corner, strict=True)
            value = where(fn.fold(operator.and_, inside), x.at([*at[:2], *pixel]), 0)
            terms.append(value * fn.fold(operator.mul, weights))
        return fn.fold(operator.add, terms)

    return graph.compute(graph.result.shape, [x, grid], body)
