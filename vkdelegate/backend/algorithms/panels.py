"""Packs a product's right operand into the panels that a template reads."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from vkdelegate.backend.algorithms import quantized
from vkdelegate.backend.algorithms.padding import zero_padded
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir import integer_kernels
from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.kernel import SUM
from vkdelegate.backend.ir.matmul_kernels import (
    Contraction,
    Matmul,
    Problem,
    Product,
    QuantizedMatmul,
    QuantizedWeights,
    Weights,
)
from vkdelegate.backend.ir.operations import Operation
from vkdelegate.backend.ir.tensor import Coordinates, Tensor
from vkdelegate.backend.ir.tiles import Block, Tile
from vkdelegate.backend.ir.types import Format, Grid
from vkdelegate.edge import sizes


@dataclass(frozen=True)
class Tiling:
    """How a template has cut up a product."""

    template: str
    tile: Tile | Block  # a panel has its columns
    parts: int  # of each sum, for split-K
    operand_type: torch.dtype  # in which the template multiplies
    copies_left: bool  # to 16 bits, unless it has those


@dataclass(frozen=True)
class Layout:
    """An order of the right operand in memory. `multiply` packs it so, and adds the product."""

    is_quantized: bool
    multiply: Callable[[Graph, Contraction, Tiling], Tensor]


def _add(
    graph: Graph,
    kind: type[Matmul],
    product: Product,
    left: Tensor,
    tiling: Tiling,
    result: Expr = SUM,
    **fields: Any,
) -> Tensor:
    # Partial sums may be rounded where the weights are.
    is_rough = tiling.parts > 1 and fields["operand_type"] is torch.float16
    format = Format.ROUNDABLE if is_rough else Format.EXACT
    count = sizes.product(product.result_shape)
    output = graph.buffer(torch.float32, count, Role.SCRATCH, format=format)
    element = _element(product, left)
    if tiling.copies_left and product.rows != 1:
        fields["lone_left"] = element if sizes.lowest(product.rows) <= 1 else None
        element = _in_16_bits(graph, element)
    graph.add(
        kind(output, result, product, tiling.tile, element, **fields, template=tiling.template)
    )
    return Tensor.stored_in(output, product.result_shape)


def _element(product: Product, left: Tensor) -> Expr:
    return left.at([product.variable(name) for name in ("batches", "rows", "taps", "depth")])


def _in_16_bits(graph: Graph, element: Expr) -> Expr:
    """The same, read from roundable copies of its buffers. Such a copy is usually fused with the
    kernel that wrote its source."""

    @functools.cache
    def copy_of(buffer: Buffer) -> Buffer:
        is_worth_it = buffer.role is not Role.RESIDENT and buffer.dtype.is_floating_point
        if buffer.format is Format.ROUNDABLE or not is_worth_it:
            return buffer
        return graph.write(Tensor.stored_in(buffer, (buffer.count,)), Format.ROUNDABLE)

    return ex.Rewriter(on_load=lambda load: ex.Load(load.index, copy_of(load.buffer)))(element)


def _floats(order: list[int]) -> Layout:
    """`order` permutes [batch, tap, step, term in the step, panel, quad, column in the quad]."""

    def whole(graph: Graph, left: Tensor, right: Tensor, tiling: Tiling, **fields: Any) -> Tensor:
        (batches, rows, taps, depth), columns = left.shape, right.shape[3]
        product, width = Product(batches, rows, taps, depth, columns), tiling.tile.columns
        panels = sizes.ceil_divide(columns, width)
        wide = zero_padded(zero_padded(right, 2, depth), 3, sizes.normal(panels * width))
        split = wide.reshape(
            [batches, taps, sizes.floor_divide(depth, 4), 4, panels, width // 4, 4]
        )
        packed = graph.pack(split.permute(order), graph.limits.window_bytes)
        in_memory = Tensor.stored_in(packed, split.shape, order).reshape(wide.shape)
        if packed.role is Role.RESIDENT:
            graph.note_repacked(right, in_memory)
        at = [product.variable(name) for name in ("batches", "taps", "depth")]
        weight = in_memory.at([*at, ix.variable("columns", wide.shape[3])])
        return _add(graph, Matmul, product, left, tiling, right=packed, weight=weight, **fields)

    def multiply(graph: Graph, kernel: Contraction, tiling: Tiling) -> Tensor:
        assert isinstance(kernel.right, Weights)
        left, right = kernel.left.tensor(), kernel.right.tensor()
        if tiling.parts > 1:
            left, right = _split_k(kernel.problem, left, right, tiling.parts)
        sums = whole(graph, left, right, tiling, operand_type=kernel.operand_type)
        return (
            _sum_of_parts(graph, sums, kernel.product, tiling.parts) if tiling.parts > 1 else sums
        )

    return Layout(False, multiply)


def _split_k(problem: Problem, left: Tensor, right: Tensor, parts: int) -> tuple[Tensor, Tensor]:
    """For a product too small to fill the device: parts of each sum become further batches.

    A part has whole taps, or the same stretch of the depth in each tap, so that its inner loop
    divides nothing.
    """
    (batches, rows, taps, depth), columns = left.shape, right.shape[3]
    across, along = problem.split(parts)
    own_taps = sizes.floor_divide(taps, across)
    part, steps = sizes.round_up(sizes.ceil_divide(depth, along), 4), sizes.floor_divide(depth, 4)

    def left_element(at: Coordinates) -> Expr:
        batch, first_tap, stretch = ix.unflatten(at[0], (batches, across, along))
        step = (stretch * part + at[3]) // 4
        term = step.clamp(steps) * 4 + at[3] % 4
        element = left.at([batch, at[1], first_tap * own_taps + at[2], term])
        return ex.where(ex.inside(step, steps), element, 0)

    right = zero_padded(right, 2, sizes.normal(along * part))
    right = right.reshape([batches, across, own_taps, along, part, columns]).move_axis(3, 2)
    return (
        Tensor.computed([batches * parts, rows, own_taps, part], left_element),
        right.reshape([batches * parts, own_taps, part, columns]),
    )


def _sum_of_parts(graph: Graph, partial: Tensor, product: Product, parts: int) -> Tensor:
    def summed(at: Coordinates) -> Expr:
        terms = [partial.at([at[0] * parts + n, *at[1:]]) for n in range(parts)]
        return fn.fold(operator.add, terms)

    return graph.realize(graph.compute(product.result_shape, [partial], summed), range(3))


def _codes(x: Tensor, grid: Grid) -> Tensor:
    def code(at: Coordinates) -> Expr:
        return ex.apply(Operation.ROUND, x.at(at) * (1 / grid.step)) + grid.zero

    return Tensor.computed(x.shape, code)


def _words(graph: Graph, kernel: Contraction, tiling: Tiling) -> Tensor:
    assert isinstance(kernel.right, QuantizedWeights)
    product, width, kind = kernel.product, tiling.tile.columns, kernel.right.quantization
    batches, columns = product.batches, product.columns
    padded = sizes.round_up(columns, width)

    def in_panels(stored: Tensor) -> Tensor:
        """From [batches * columns, n, ...] to the same in memory as [batches, panel, n, column]."""
        rest = stored.shape[1:]
        wide = zero_padded(stored.reshape([batches, columns, *rest]), 1, padded)
        split = wide.reshape([batches, padded // width, width, *rest])
        order = [0, 1, *range(3, split.rank), 2]
        packed = graph.pack(split.permute(order), graph.limits.window_bytes, Format.QUANTIZED)
        result = Tensor.stored_in(packed, split.shape, order).reshape(wide.shape)
        graph.note_repacked(stored, result.narrow(1, 0, columns).reshape(stored.shape))
        return result

    words, scales = in_panels(kernel.right.words.tensor()), in_panels(kernel.right.scales.tensor())
    batch, tap, term = map(product.variable, ("batches", "taps", "depth"))
    column, per_word = ix.variable("columns", padded), kind.per_word
    word = words.at([batch, column, tap * (product.depth // per_word) + term // per_word])
    assert isinstance(word, ex.Load)
    scale, offset = quantized.factors(scales, [batch, column, tap % scales.shape[2]])
    result: Expr = SUM
    left, grid = kernel.left.tensor(), kind.grid if tiling.operand_type is torch.int8 else None
    if grid:
        assert kernel.right.totals
        total = kernel.right.totals.tensor().at([batch * columns + product.variable("columns")])
        left = _codes(left, grid)
        result = (SUM - total * grid.zero if grid.zero else SUM) * grid.step
    # float16 needs its weights normalized, which the integers are not.
    is_whole = quantized.scales_the_sums(kernel.right.scales.shape, scales.dtype)
    if is_whole and tiling.operand_type is not torch.float16:
        own = quantized.factors(scales, [batch, product.variable("columns"), ix.ZERO])
        result, scale = quantized.scaled(result, *own), quantized.NO_SCALE
    weight = quantized.scaled(quantized.integer_in(word, term, kind), scale, offset)
    fields = {"right": word.buffer, "weight": weight, "operand_type": tiling.operand_type}
    fields |= {"bits": kind.bits, "word": word, "scale": scale, "offset": offset}
    if tiling.operand_type is not torch.int8:
        return _add(graph, QuantizedMatmul, product, left, tiling, result, **fields)
    count = sizes.product(integer_kernels.blocks_of(product))
    integers = graph.buffer(torch.int32, count, Role.SCRATCH, format=Format.QUANTIZED)
    element = _element(product, left)
    graph.add(integer_kernels.QuantizeRows(integers, element, product, kind.bits, bool(grid)))
    multiplying = integer_kernels.IntegerMatmul
    return _add(graph, multiplying, product, left, tiling, result, **fields, integers=integers)


# In a panel, each step has the four terms of one quad of columns after another.
QUADS = _floats([0, 4, 1, 2, 5, 3, 6])
# In a panel, each term has all its columns.
ROWS = _floats([0, 4, 1, 2, 3, 5, 6])
# In a panel, each word of terms has all its columns. The scales lie alike.
WORDS = Layout(True, _words)
