"""Reading beyond a tensor's edges."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, Load, Rewriter
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.tensor import Border, Coordinates, Tensor, axes, replaced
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


def _has_vectors(x: Tensor, axis: int) -> bool:
    """Whether it has whole groups of four along an axis, which lie side by side in memory."""
    if not isinstance(length := x.shape[axis], int) or not length or length % 4:
        return False
    along = axes(x.shape)[axis].atom
    return along is not None and any(
        load.index.strides.get(along) == 1 for load in ex.loads(x.body)
    )


def join(graph: Graph, pieces: Sequence[Tensor], axis: int) -> Tensor:
    if len(pieces) == 1:
        return pieces[0]
    half = len(pieces) // 2
    left, right = join(graph, pieces[:half], axis), join(graph, pieces[half:], axis)
    seam = left.shape[axis]

    shape = replaced(left.shape, axis, seam + right.shape[axis])
    # Four neighbours that are kept in range together can be one load.
    unit = 4 if all(_has_vectors(piece, axis) for piece in (left, right)) else 1
    first, second = (
        x.reshape([*shape[:axis], x.shape[axis] // unit, unit, *shape[axis + 1 :]])
        if unit > 1
        else x
        for x in (left, right)
    )

    def body(at: Coordinates) -> Expr:
        if unit > 1:
            at = [*at[:axis], at[axis] // unit, at[axis] % unit, *at[axis + 1 :]]
        beyond = replaced(at, axis, at[axis] - first.shape[axis])
        return at_or(first, at, at_or(second, beyond, None))

    return graph.compute(shape, [left, right], body)


def pad_axis(graph: Graph, x: Tensor, axis: int, length: Size, value: Any = 0) -> Tensor:
    """`x` with `value` appended along an axis, up to `length`."""
    return pad(graph, x, replaced(x.shape, axis % x.rank, length), [0] * x.rank, value)


def zero_padded(x: Tensor, axis: int, length: Size) -> Tensor:
    """The same, never written to memory: `x` may be a constant that only prepacking reads."""
    if x.shape[axis] == length:
        return x
    return Tensor.computed(replaced(x.shape, axis, length), lambda at: at_or(x, at, 0))
