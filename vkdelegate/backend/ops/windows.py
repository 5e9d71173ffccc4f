"""The sliding windows of convolutions and pools, as index maps."""

from collections.abc import Sequence
from dataclasses import dataclass

from vkdelegate.backend.ir import index as ix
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
