"""Reading beyond a tensor's edges."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, Load, Rewriter
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.tensor import Border, Coordinates, Tensor, replaced
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size


def at_or(x: Tensor, at: Coordinates, otherwise: Any) -> Expr:
    """The element at coordinates that may be out of range, or else `otherwise`.

    None is for a caller who will not use the value then.
    """
    if 0 in x.shape:
        return ex.number(0 if otherwise is None else otherwise, x.dtype)
    valid = ex.TRUE
    for coordinate, size in zip(at, x.shape, strict=True):
        valid &= ex.inside(coordinate, size)
    nearest = [coordinate.clamp(size) for coordinate, size in zip(at, x.shape, strict=True)]
    value = x.at(nearest) if valid is ex.TRUE else read_even_if_empty(x, nearest)
    return value if otherwise is None else ex.where(valid, value, otherwise)


def read_even_if_empty(x: Tensor, at: Coordinates) -> Expr:
    """`x.at`, with loads that stay inside their buffers should `x` have no element in a run."""
    if sizes.lowest(x.count) >= 1:
        return x.at(at)

    def inside_buffer(load: Load) -> Expr:
        return Load(ix.index(ix.Clamp(load.index, load.buffer.count, True)), load.buffer)

    return Rewriter(on_load=inside_buffer)(x.at(at))


def pad(
    graph: Graph, x: Tensor, shape: Sequence[Size], starts: Sequence[Size], value: Any
) -> Tensor:
    """A tensor of `shape` that holds `x` from `starts` on, and `value` elsewhere."""
    if tuple(shape) == x.shape and not any(start != 0 for start in starts):
        return x

    def body(at: Coordinates) -> Expr:
        return at_or(x, [i - start for i, start in zip(at, starts, strict=True)], value)

    result = graph.compute(shape, [x], body)
    spans = zip(starts, x.shape, shape, strict=True)
    whole = all(sizes.known_le(0, a) and sizes.known_le(a + n, size) for a, n, size in spans)
    zeros = ex.number(value, x.dtype) is ex.number(0, x.dtype)
    return replace(result, border=Border(x, starts)) if whole and zeros and x.count != 0 else result


def join(graph: Graph, pieces: Sequence[Tensor], axis: int) -> Tensor:
    if len(pieces) == 1:
        return pieces[0]
    half = len(pieces) // 2
    left, right = join(graph, pieces[:half], axis), join(graph, pieces[half:], axis)
    seam = left.shape[axis]

    def body(at: Coordinates) -> Expr:
        return at_or(left, at, at_or(right, replaced(at, axis, at[axis] - seam), None))

    return graph.compute(replaced(left.shape, axis, seam + right.shape[axis]), [left, right], body)


def pad_axis(graph: Graph, x: Tensor, axis: int, length: Size, value: Any = 0) -> Tensor:
    """`x` with `value` appended along an axis, up to `length`."""
    return pad(graph, x, replaced(x.shape, axis % x.rank, length), [0] * x.rank, value)


def zero_padded(x: Tensor, axis: int, length: Size) -> Tensor:
    """The same, never written to memory: `x` may be a constant that only prepacking reads."""
    if x.shape[axis] == length:
        return x
    return Tensor.computed(replaced(x.shape, axis, length), lambda at: at_or(x, at, 0))
