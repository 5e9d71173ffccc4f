"""The operators of `edge/cache_rows.py`. Attention reads a cache through them, in place."""

import torch

from vkdelegate.backend.algorithms.padding import at_or
from vkdelegate.backend.algorithms.reductions import row_element
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.expr import Expr, Local
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.kernel import Pass, Rows
from vkdelegate.backend.ir.operations import Operation
from vkdelegate.backend.ir.tensor import Coordinates, Tensor, replaced
from vkdelegate.backend.ops.registry import lowers
from vkdelegate.edge import sizes
from vkdelegate.edge.cache_rows import (
    EXPONENT_BIAS,
    HALF_PEAK,
    LEAST_SCALE,
    NAN_SCALE,
    PACK,
    ROTATE,
    UNPACK,
    layout_of,
)

_FLOAT, _INT = torch.float32, torch.int32


def _is_finite(x: Expr) -> Expr:
    return (fn.bits_of(x) & 0x7FFFFFFF) < 0x7F800000


def _scale_bits(peak: Expr, dtype: torch.dtype) -> Expr:
    """The upper half of the float32 by which a row is divided."""
    if dtype is torch.float16:
        return fn.maximum(((fn.bits_of(peak) >> 23) - HALF_PEAK) << 7, LEAST_SCALE)
    above = fn.maximum((fn.bits_of(peak * (1 / 127)) + 0xFFFF) >> 16, LEAST_SCALE)
    return ex.where(_is_finite(peak), above, NAN_SCALE)


def _code(x: Expr, bits: Expr, dtype: torch.dtype) -> Expr:
    if dtype is torch.float16:
        return x * fn.from_bits(((254 << 7) - bits) << 16)
    return ex.where(bits.equals(NAN_SCALE), 0, fn.round_even(x / fn.from_bits(bits << 16)))


@lowers(PACK)
def pack(graph: Graph, keys: Tensor, values: Tensor, dtype: torch.dtype) -> Tensor:
    """One kernel finds a row's two peaks, and writes it."""
    shape = graph.result.shape
    seam, end = layout_of(keys.shape[-1], values.shape[-1])

    def side_by_side(at: Coordinates) -> Expr:
        return at_or(keys, at, at_or(values, [*at[:-1], at[-1] - seam], 0))

    count, length = sizes.product(shape[:-1]), shape[-1]
    x = row_element(graph.compute(shape, [keys, values], side_by_side).reshape([count, length]))
    column, size = ix.variable("column", length), fn.absolute(x)
    if dtype is torch.float16:
        size = ex.where(_is_finite(x), size, 0)
    is_key, zero = ex.inside(column, seam), ex.number(0, _FLOAT)
    passes = tuple(
        Pass(ex.where(is_own, size, 0), fn.maximum, zero, Local(f"total{n}", _FLOAT))
        for n, is_own in enumerate((is_key, ~is_key))
    )
    of_keys, of_values = (_scale_bits(each.total, dtype) for each in passes)
    bits = ex.where(ex.inside(column % 4, 2), of_keys, of_values)
    field = ex.where(ex.inside(column % 2, 1), (bits >> 7) - EXPONENT_BIAS, bits & 127)
    code = _code(x, ex.where(is_key, of_keys, of_values), dtype)
    result = ex.where(ex.inside(column, end), code, field.to(_FLOAT)).to(graph.result.dtype)
    output = graph.buffer(dtype, sizes.product(shape), Role.SCRATCH)
    graph.add(Rows(output, result, count, length, passes, True))
    return Tensor.stored_in(output, shape)


@lowers(UNPACK)
def unpack(graph: Graph, rows: Tensor, depth: int, width: int, values: bool) -> Tensor:
    seam, end = layout_of(depth, width)
    graph.realize(rows)

    def body(at: Coordinates) -> Expr:
        def element(column: ix.Index | int) -> Expr:
            stored = rows.at([*at[:-1], ix.ZERO + column])
            return ex.apply(Operation.FLUSHED, stored) if stored.dtype is _FLOAT else stored

        exponent, mantissa = element(end + 2 * values), element(end + 2 * values + 1)
        if exponent.dtype is _FLOAT:
            bits = (fn.round_even(exponent).to(_INT) + EXPONENT_BIAS) << 23
        else:
            bits = (exponent.to(_INT) + EXPONENT_BIAS) << 23 | (mantissa.to(_INT) & 127) << 16
        return element(at[-1] + seam * values).to(_FLOAT) * fn.from_bits(bits)

    x = Tensor.computed(graph.result.shape, body)
    x.source.in_memory = True  # it is never to be written out
    return x


@lowers(ROTATE)
def rotate(graph: Graph, ring: Tensor, start: Tensor) -> Tensor:
    axis, slots = ring.rank - 2, ring.shape[-2]
    require(sizes.highest(slots) <= 1 << 24, "float32 cannot number the slots of its ring")
    first = graph.once(("first slot", start.body), lambda: graph.realize(graph.cast(start, _INT)))
    offset = ix.lookup(first.body, slots)
    return graph.realize(ring).view(
        ring.shape, lambda at: replaced(at, axis, (at[axis] + offset) % slots)
    )
