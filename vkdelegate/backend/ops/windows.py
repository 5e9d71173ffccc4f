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
