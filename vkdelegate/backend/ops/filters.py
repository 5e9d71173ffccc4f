"""Resizing one axis with a table of weights: antialiased, or of bytes in fixed point."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import torch

from vkdelegate.backend.algorithms.reductions import reduce
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, where
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.tensor import Coordinates, Tensor, replaced
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size

_MOST_UNROLLED_TAPS = 12
# Eager gives the weights for bytes as many fractional bits as keep the greatest in an int16.
_MOST_BITS = 22
_ROUNDING_UP = 2**15 / (2**15 - 0.5)


def _cubic_within_one(x: Expr, sharpness: float = -0.75) -> Expr:
    return (x * (sharpness + 2) - (sharpness + 3)) * x * x + 1


def _cubic_beyond_one(x: Expr, sharpness: float = -0.75) -> Expr:
    return (((x - 5) * x + 8) * x - 4) * sharpness


def cubic_weights(part: Expr) -> list[Expr]:
    """Of the four pixels around a place that lies `part` beyond the second."""
    near, far = _cubic_within_one, _cubic_beyond_one
    return [far(part + 1), near(part), near(1 - part), far(2 - part)]


def triangle(x: Expr) -> Expr:
    return 1 - x


def cubic(x: Expr, sharpness: float = -0.75) -> Expr:
    return where(x < 1, _cubic_within_one(x, sharpness), _cubic_beyond_one(x, sharpness))


def lanczos(x: Expr) -> Expr:
    angle = x * math.pi
    return where(x < 1e-4, 1, fn.sin(angle) * fn.sin(angle / 3) * 3 / (angle * angle))


@dataclass(frozen=True)
class Filter:
    """`curve` gives the weight at a distance below `reach`. An antialiasing filter is widened when
    it shrinks an axis. Another repeats the pixels at the border."""

    curve: Callable[[Expr], Expr]
    reach: int
    antialiases: bool

    def weight(self, distance: Expr) -> Expr:
        size = fn.absolute(distance)
        return where(size < self.reach, self.curve(size), 0)


def size_of(size: Size) -> Expr:
    return ex.Position(ix.index(size))


def sizes_agree(a: Size, b: Size) -> Expr:
    return ex.inside(ix.index(a) - b, 1)


@dataclass(frozen=True)
class Axis:
    """One that goes from `size` pixels to `count`. `factor` is the caller's `scale_factor`."""

    number: int
    size: Size
    count: Size
    factor: float | None
    aligns_corners: bool

    @property
    def ratio(self) -> tuple[Size, Size]:
        """The step between output pixels, in input pixels, as a fraction."""
        if self.aligns_corners:
            steps = sizes.normal(self.count - 1)
            moves = sizes.minimum(sizes.maximum(steps, 0), 1)
            return sizes.normal((self.size - 1) * moves), sizes.maximum(steps, 1)
        if self.factor:
            # Both terms stay below 2 ** 24, so that distances in their units fit an int32.
            near = Fraction(1 / self.factor).limit_denominator(int(2**24 * min(self.factor, 1)))
            return near.numerator, near.denominator
        if isinstance(times := sizes.quotient(self.count, self.size), int):
            return 1, times
        return self.size, self.count

    @property
    def scale(self) -> Expr:
        """The same as eager has it for floats."""
        above, below = self.ratio
        if self.factor and not self.aligns_corners:
            return ex.number(1 / self.factor, torch.float32)
        if isinstance(above, int) and isinstance(below, int):
            return ex.number(above / below, torch.float32)
        return fn.divide(*(size_of(each).to(torch.float32) for each in (above, below)))

    def unless_kept(self, value: Expr) -> Expr:
        """`value`, or 1 if the axis keeps its size although its factor is not 1."""
        return where(sizes_agree(self.count, self.size), 1, value) if self.factor else value


@dataclass(frozen=True)
class _Taps:
    """Each output pixel is a weighted sum of consecutive input pixels."""

    first: Tensor  # [count]
    weights: Tensor  # [count, taps]
    bits: Tensor | None = None  # how many fractional ones the weights have, if they are integers


def _tap_count(axis: Axis, kind: Filter) -> Size:
    """With one to spare, so that the first tap need not be found exactly."""
    above, below = axis.ratio
    width = sizes.ceil_divide(2 * kind.reach * above, below) if kind.antialiases else 0
    return sizes.minimum(axis.size, sizes.normal(sizes.maximum(width, 2 * kind.reach) + 1))


def _first_tap(pixel: Any, scale: Any, width: Any, axis: Axis, kind: Filter) -> Any:
    """Before it is rounded down. This serves expressions and eager tensors alike."""
    half = _pixel_centre(axis, kind)
    return (pixel + half) * scale - width * kind.reach + (0.75 - half)


def _pixel_centre(axis: Axis, kind: Filter) -> float:
    return 0 if axis.aligns_corners and not kind.antialiases else 0.5


def _taps_on_device(graph: Graph, axis: Axis, kind: Filter, exactly: bool) -> _Taps:
    """Eager finds distances in float32 for floats, and more `exactly` for bytes."""
    scale = axis.unless_kept(axis.scale)
    width = fn.maximum(scale, 1) if kind.antialiases else ex.number(1, torch.float32)
    half = _pixel_centre(axis, kind)

    def first(at: Coordinates) -> Expr:
        place = _first_tap(ex.Position(at[0]).to(torch.float32), scale, width, axis, kind)
        return fn.maximum(place.to(torch.int32), 0)

    def distance(pixel: Expr, place: Expr) -> Expr:
        if not exactly:
            return place.to(torch.float32) - (pixel.to(torch.float32) + half) * scale + half
        # The products may wrap around, but their difference is small.
        above, below = (axis.unless_kept(size_of(each)) for each in axis.ratio)
        halves = (place * 2 + int(2 * half)) * below - (pixel * 2 + int(2 * half)) * above
        return fn.divide(halves.to(torch.float32), (below * 2).to(torch.float32))

    def weight(at: Coordinates) -> Expr:
        place, last = first(at) + ex.Position(at[1]), size_of(axis.size - 1)
        away = distance(ex.Position(at[0]), place)
        total = kind.weight(fn.divide(away, width))
        for beyond in () if kind.antialiases else range(1, kind.reach + 1):
            total += where(place.equals(0), kind.weight(away - beyond), 0)
            total += where(place.equals(last), kind.weight(away + beyond), 0)
        return where(place <= last, total, 0)

    weights = graph.realize(Tensor.computed([axis.count, _tap_count(axis, kind)], weight))
    total = reduce(graph, weights, [1], operator.add, 0)
    weights = graph.realize(graph.map(fn.divide, weights, total, shape=weights.shape))
    return _Taps(graph.realize(Tensor.computed([axis.count], first)), weights)


def _in_fixed_point(graph: Graph, taps: _Taps) -> _Taps:
    def fractional_bits(greatest: Expr) -> Expr:
        exponent = (fn.bits_of(greatest * _ROUNDING_UP) >> 23) - 127
        return fn.minimum(14 - exponent, _MOST_BITS)

    def rounded(weight: Expr, bits: Expr) -> Expr:
        scaled = weight * fn.from_bits((bits + 127) << 23)
        return (scaled + fn.copysign(ex.number(0.5, torch.float32), scaled)).to(torch.int32)

    greatest = reduce(graph, reduce(graph, taps.weights, [1], fn.maximum, 0), [0], fn.maximum, 0)
    bits = graph.map(fractional_bits, greatest.reshape([]), shape=())
    weights = graph.map(rounded, taps.weights, bits, shape=taps.weights.shape)
    return _Taps(taps.first, graph.realize(weights), bits)


def _taps_from_eager(graph: Graph, axis: Axis, kind: Filter, eager: Any) -> _Taps:
    """In fixed point, from eager's own float64 weights, which round as those for bytes do.

    A row with a 1 in every so many pixels shows one weight of each output pixel.
    """
    taps, scale = _tap_count(axis, kind), operator.truediv(*axis.ratio)
    width = max(scale, 1) if kind.antialiases else 1
    pixels = torch.arange(axis.count, dtype=torch.float64, device="cpu")
    first = _first_tap(pixels, scale, width, axis, kind).long().clamp(min=0)
    steps = torch.arange(taps, device="cpu")
    combs = (torch.arange(axis.size, device="cpu") % taps == steps[:, None]).double()
    shown = eager(combs[:, None, None], [1, axis.count], axis.aligns_corners, None, axis.factor)
    weights = shown.reshape(taps, axis.count).t().gather(1, (first[:, None] + steps) % taps)
    bits = min(15 - math.frexp(float(weights.max()) * _ROUNDING_UP)[1], _MOST_BITS)
    whole = (weights * 2**bits + 0.5 * weights.sign()).int()
    tables = (graph.resident(graph.constant(each)) for each in (first.int(), whole))
    return _Taps(next(tables), next(tables), graph.convert(bits, torch.int32))


def _weighted_sums(graph: Graph, x: Tensor, axis: Axis, taps: _Taps) -> Tensor:
    def term(at: Coordinates, step: ix.Index) -> Expr:
        pixel = at[axis.number]
        place = fn.minimum(taps.first.at([pixel]) + ex.Position(step), size_of(axis.size - 1))
        value = x.at(replaced(at, axis.number, ix.lookup(place, axis.size)))
        weight = taps.weights.at([pixel, step])
        product = value.to(weight.dtype) * weight
        # A spare tap must not spread a NaN.
        return where(weight.equals(0), 0, product) if taps.bits is None else product

    def total(at: Coordinates) -> Expr:
        return fn.fold(operator.add, [term(at, ix.index(step)) for step in range(count)])

    shape, count = replaced(x.shape, axis.number, axis.count), taps.weights.shape[1]
    inputs = [graph.realize(x), taps.first, taps.weights]
    if isinstance(count, int) and count <= _MOST_UNROLLED_TAPS:
        return graph.compute(shape, inputs, total)
    terms = graph.compute([*shape, count], inputs, lambda at: term(at[:-1], at[-1]))
    return reduce(graph, terms, [x.rank], operator.add, 0).reshape(shape)


def _as_byte(total: Expr, bits: Expr) -> Expr:
    return fn.clamp(((total >> (bits - 1)) + 1) >> 1, 0, 255).to(torch.uint8)


def filtered(graph: Graph, x: Tensor, axis: Axis, kind: Filter, eager: Any) -> Tensor:
    """`x` with one axis resized. `eager` is the operator that does so for the last two."""
    if axis.size == axis.count:
        return x
    if x.dtype.is_floating_point:
        return _weighted_sums(graph, x, axis, _taps_on_device(graph, axis, kind, exactly=False))
    if isinstance(axis.size, int) and isinstance(axis.count, int):
        taps = _taps_from_eager(graph, axis, kind, eager)
    else:
        taps = _in_fixed_point(graph, _taps_on_device(graph, axis, kind, exactly=True))
    sums = _weighted_sums(graph, x, axis, taps)
    assert taps.bits is not None
    return graph.map(_as_byte, sums, taps.bits, shape=sums.shape)
