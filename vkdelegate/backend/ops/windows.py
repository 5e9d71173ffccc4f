"""The sliding windows of convolutions and pools, as index maps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.tensor import Coordinates
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Shape, Size

# A window of up to this many places is written out in the expression, so that it fuses.
MAX_UNROLLED = 49


def per_axis(values: Sequence[Size] | Size, rank: int) -> Shape:
    values = values if isinstance(values, Sequence) else [values]
    return tuple(values) * rank if len(values) == 1 else tuple(values)


@dataclass(frozen=True)
class Window:
    """Each field has one entry per spatial axis."""

    size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    @property
    def taps(self) -> Size:
        return sizes.product(self.size)

    @property
    def is_small(self) -> bool:
        return isinstance(self.taps, int) and self.taps <= MAX_UNROLLED

    def assume_fits(self, graph: Graph) -> None:
        for pixels in graph.result.shape[-len(self.size) :]:
            graph.assume(sizes.at_most(1, pixels), "the input is smaller than the window")

    def place(self, pixel: Coordinates, tap: Index | int) -> list[Index]:
        """Where an output pixel's window reads at a tap, which may be outside the input."""
        offsets = ix.unflatten(ix.index(tap), self.size)
        steps = zip(pixel, offsets, self.stride, self.dilation, self.padding, strict=True)
        return [at * stride + k * dilation - pad for at, k, stride, dilation, pad in steps]


@dataclass(frozen=True)
class AdaptiveWindow(Window):
    """Divides `inputs` into `outputs` windows. `size` is the greatest, and taps beyond a window's
    end read its last place again."""

    inputs: Shape
    outputs: Shape

    @classmethod
    def between(cls, inputs: Shape, outputs: Shape) -> "AdaptiveWindow":
        pairs = zip(inputs, outputs, strict=True)
        size = tuple(sizes.quotient(n, m) or sizes.ceil_divide(n, m) + 1 for n, m in pairs)
        return cls(size, (), (), (), inputs, outputs)

    def spans(self, pixel: Coordinates) -> list[tuple[Index, Index]]:
        """The first and the last place on each axis."""
        axes = zip(pixel, self.inputs, self.outputs, strict=True)
        return [((at * n) // m, (at * n + sizes.normal(n - 1)) // m) for at, n, m in axes]

    def spare(self, pixel: Coordinates, tap: Index | int) -> list[Index]:
        """How far a tap is before the last place, on each axis."""
        offsets = ix.unflatten(ix.index(tap), self.size)
        return [
            last - first - k for (first, last), k in zip(self.spans(pixel), offsets, strict=True)
        ]

    def place(self, pixel: Coordinates, tap: Index | int) -> list[Index]:
        axes = zip(self.spans(pixel), self.spare(pixel, tap), self.inputs, strict=True)
        return [(last - spare.clamp(n)).clamp(n) for (_, last), spare, n in axes]


@dataclass(frozen=True)
class Phases:
    """One axis of a transposed convolution, which gives `length` pixels.

    Taps that are a `period` apart reach the same pixels, and form a phase. Each phase is an
    ordinary convolution, whose pixel q lands at q * stride + phase * dilation - padding.
    """

    size: Size
    stride: int
    padding: Size
    dilation: int
    length: Size

    @property
    def _unit(self) -> int:
        return math.gcd(self.stride, self.dilation)

    @property
    def period(self) -> int:
        return self.stride // self._unit

    @property
    def count(self) -> Size:
        return sizes.minimum(self.period, self.size)

    @property
    def taps(self) -> Size:
        return sizes.ceil_divide(self.size, self.period)

    @property
    def spacing(self) -> int:
        """The ordinary convolution's dilation."""
        return self.dilation // self._unit

    @property
    def _first(self) -> Size:
        """The least q that any pixel needs, which may be negative."""
        return sizes.floor_divide(self.padding, self.stride) - self.spacing + 1

    @property
    def lead(self) -> Size:
        """The ordinary convolution's padding."""
        return sizes.normal((self.taps - 1) * self.spacing - self._first)

    @property
    def pixels(self) -> Size:
        """How many the ordinary convolution gives."""
        last = sizes.floor_divide(sizes.normal(self.length - 1 + self.padding), self.stride)
        return sizes.maximum(sizes.normal(last - self._first + 1), 1)

    def tap(self, phase: Index, tap: Index) -> Index:
        """The layer's tap for one of the ordinary convolution's. It may lie beyond the last."""
        return phase + (ix.index(self.taps - 1) - tap) * self.period

    def source(self, pixel: Index) -> tuple[Index, Index, Expr]:
        """A pixel's phase and place there, either of which may be out of range, and whether any
        tap reaches it."""
        place = pixel + (self.padding - self._first * self.stride)
        phase = (place // self._unit * pow(self.spacing, -1, self.period)) % self.period
        if self.spacing == 1:
            return phase, place // self.stride, ex.inside(place % self._unit, 1)
        # Counted from so far back that the dividend is seen never to be negative.
        ahead = place + self.stride * self.spacing - phase * self.dilation
        return phase, ahead // self.stride - self.spacing, ex.inside(place % self._unit, 1)
