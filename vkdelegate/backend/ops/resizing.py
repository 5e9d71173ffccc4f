"""`interpolate`, by the rules of eager's CPU kernels, from which PyTorch's decompositions differ.

Its "area" mode is an adaptive pool.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, where
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.tensor import Coordinates, Tensor
from vkdelegate.backend.ops import filters
from vkdelegate.backend.ops.filters import Axis, Filter, size_of, sizes_agree
from vkdelegate.backend.ops.registry import Lowering, aten, lowers
from vkdelegate.edge import sizes

# The operators, each with a default overload and a `vec`.
PACKETS: list[Any] = []

# The input pixels of one output pixel along an axis, with their weights.
_Taps = Callable[[Axis, Expr], list[tuple[Expr, Expr]]]


def _lowers_both(packet: Any) -> Callable[[Lowering], Lowering]:
    PACKETS.append(packet)
    return lowers(packet.default, packet.vec)


def _axes(graph: Graph, x: Tensor, factors: Sequence[Any], aligns_corners: bool) -> list[Axis]:
    """`factors` are a `vec` overload's one list, or else one argument per axis."""
    if len(factors) == 1 and not isinstance(factors[0], int | float):
        factors = factors[0] or [None] * (x.rank - 2)
    axes = []
    for number, factor in enumerate(factors, 2):
        size, count = x.shape[number], graph.result.shape[number]
        graph.assume(sizes.at_most(1, size), "the input has no pixels")
        graph.assume(sizes.at_most(1, count), "the result would have no pixels")
        axes.append(Axis(number, size, count, factor, aligns_corners))
    return axes


def _pixel(axis: Axis, place: Expr) -> ix.Index:
    return ix.lookup(fn.clamp(place, 0, size_of(axis.size - 1)), axis.size)


def _ignores_near_factors(graph: Graph, x: Tensor) -> Expr:
    """Whether eager's "nearest" takes the kernel that ignores the factor of an axis whose size
    stays or doubles. It does for four or more channels that come last, and for small images."""
    pixels = ix.index(sum(graph.result.shape[2:]))
    small = ex.inside(pixels, 129) if x.rank == 4 else ex.number(False, torch.bool)
    if x.rank > 3 and graph.arguments[0].eager_order == (0, *range(2, x.rank), 1):
        return where(ex.inside(ix.index(x.shape[1]), 4), small, ex.TRUE)
    return small


def _nearest(packet: Any, centre: float) -> None:
    def scale_of(graph: Graph, x: Tensor, axis: Axis) -> Expr:
        if centre or not axis.factor:
            return axis.scale
        near = where(sizes_agree(axis.count, 2 * axis.size), 0.5, axis.unless_kept(axis.scale))
        if near is axis.scale:
            return near
        return where(_ignores_near_factors(graph, x), near, axis.scale)

    def source(graph: Graph, axis: Axis, scale: Expr, pixel: ix.Index) -> ix.Index:
        for times in (1, 2, 4, 8, 16):
            if scale is ex.number(1 / times, torch.float32):
                return (pixel // times).clamp(axis.size)
        place = fn.plus(ex.Position(pixel).to(torch.float32), centre) * scale
        return _pixel(axis, place.to(torch.int32))

    @_lowers_both(packet)
    def resize(graph: Graph, x: Tensor, _: Any, *factors: Any) -> Tensor:
        scales = [(axis, scale_of(graph, x, axis)) for axis in _axes(graph, x, factors, False)]

        def body(at: Coordinates) -> Expr:
            return x.at([*at[:2], *(source(graph, a, scale, at[a.number]) for a, scale in scales)])

        return graph.compute(graph.result.shape, [x], body)


def _place(axis: Axis, scale: Expr, pixel: Expr) -> Expr:
    return pixel * scale if axis.aligns_corners else (pixel + 0.5) * scale - 0.5


def _linear_taps(axis: Axis, pixel: Expr) -> list[tuple[Expr, Expr]]:
    place = fn.relu(_place(axis, axis.unless_kept(axis.scale), pixel))
    low = place.to(torch.int32)
    part = place - low.to(torch.float32)
    return [(low, 1 - part), (low + 1, part)]


def _cubic_taps(axis: Axis, pixel: Expr) -> list[tuple[Expr, Expr]]:
    place = _place(axis, axis.scale, pixel)
    low = fn.floor(place)
    weights = filters.cubic_weights(place - low)
    return [(low.to(torch.int32) + step, weight) for step, weight in enumerate(weights, -1)]


def _blended(graph: Graph, x: Tensor, axes: Sequence[Axis], taps: _Taps) -> Tensor:
    """All axes in one expression."""

    def body(at: Coordinates) -> Expr:
        def along(axis: Axis) -> list[tuple[ix.Index, Expr]]:
            found = taps(axis, ex.Position(at[axis.number]).to(torch.float32))
            return [(_pixel(axis, place), weight) for place, weight in found]

        def blend(chosen: Coordinates, left: Sequence[list[tuple[ix.Index, Expr]]]) -> Expr:
            if not left:
                return x.at(chosen)
            terms = [blend([*chosen, pixel], left[1:]) * weight for pixel, weight in left[0]]
            return fn.fold(operator.add, terms)

        return blend(at[:2], [along(axis) for axis in axes])

    return graph.compute(graph.result.shape, [graph.realize(x)], body)


def _smooth(packet: Any, kind: Filter, taps: _Taps | None = None) -> None:
    @_lowers_both(packet)
    def resize(graph: Graph, x: Tensor, _: Any, aligns_corners: bool, *factors: Any) -> Tensor:
        axes = _axes(graph, x, factors, aligns_corners)
        if x.dtype.is_floating_point and taps:
            return _blended(graph, x, axes, taps)
        is_image = x.dtype is torch.uint8 and x.rank == 4
        require(x.dtype.is_floating_point or is_image, "eager resizes no such integers")
        # Bytes are rounded after each axis, so the order is eager's.
        for axis in reversed(axes):
            x = filters.filtered(graph, x, axis, kind, packet.default)
        return x


for _rank in (1, 2, 3):
    _nearest(getattr(aten, f"upsample_nearest{_rank}d"), 0)
    _nearest(getattr(aten, f"_upsample_nearest_exact{_rank}d"), 0.5)
for _linear in (aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d):
    _smooth(_linear, Filter(filters.triangle, 1, False), _linear_taps)
_smooth(aten.upsample_bicubic2d, Filter(filters.cubic, 2, False), _cubic_taps)
_smooth(aten._upsample_bilinear2d_aa, Filter(filters.triangle, 1, True))
_smooth(aten._upsample_bicubic2d_aa, Filter(lambda x: filters.cubic(x, -0.5), 2, True))
# Older releases of PyTorch have no such mode.
if hasattr(aten, "_upsample_lanczos2d_aa"):
    _smooth(aten._upsample_lanczos2d_aa, Filter(filters.lanczos, 3, True))
