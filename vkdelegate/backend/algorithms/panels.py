"""Packs a product's right operand into the panels that a template reads."""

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
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.kernel import SUM
from vkdelegate.backend.ir.matmul_kernels import (
    Contraction,
    Matmul,
    Product,
    QuantizedWeights,
    Weights,
)
from vkdelegate.backend.ir.tensor import Coordinates, Tensor
from vkdelegate.backend.ir.tiles import Block, Tile
from vkdelegate.backend.ir.types import Format
from vkdelegate.edge import sizes


@dataclass(frozen=True)
class Tiling:
    """How a template has cut up a product."""

    template: str
    tile: Tile | Block  # a panel has its columns
    parts: int  # of each sum, for split-K
    operand_type: torch.dtype


@dataclass(frozen=True)
class Layout:
    """An order of the right operand in memory. `multiply` packs it so, and adds the product."""

    is_quantized: bool
    multiply: Callable[[Graph, Contraction, Tiling], Tensor]


def _add(
    graph: Graph, product: Product, left: Tensor, tiling: Tiling, result: Expr = SUM, **right: Any
) -> Tensor:
    output = graph.buffer(torch.float32, sizes.product(product.result_shape), Role.SCRATCH)
    element = left.at([product.variable(name) for name in ("batches", "rows", "taps", "depth")])
    chosen: dict[str, Any] = {"template": tiling.template, "operand_type": tiling.operand_type}
    graph.add(Matmul(output, result, product, tiling.tile, element, **right, **chosen))
    return Tensor.stored_in(output, product.result_shape)


def _floats(order: list[int]) -> Layout:
    """`order` permutes [batch, tap, step, term in the step, panel, quad, column in the quad]."""

    def whole(graph: Graph, left: Tensor, right: Tensor, tiling: Tiling) -> Tensor:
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
        return _add(graph, product, left, tiling, right=packed, weight=weight)

    def multiply(graph: Graph, kernel: Contraction, tiling: Tiling) -> Tensor:
        assert isinstance(kernel.right, Weights)
        left, right = kernel.left.tensor(), kernel.right.tensor()
        if tiling.parts == 1:
            return whole(graph, left, right, tiling)
        partial = whole(graph, *_split_k(kernel.product, left, right, tiling.parts), tiling)
        return _sum_of_parts(graph, partial, kernel.product, tiling.parts)

    return Layout(False, multiply)


def _split_k(product: Product, left: Tensor, right: Tensor, parts: int) -> tuple[Tensor, Tensor]:
    """For a product too small to fill the device: parts of each sum become further batches."""
    batches, terms, columns = product.batches, product.terms, product.columns
    part, steps = sizes.round_up(sizes.ceil_divide(terms, parts), 4), sizes.floor_divide(terms, 4)

    def left_element(at: Coordinates) -> Expr:
        step = (at[0] % parts * part + at[3]) // 4
        term = step.clamp(steps) * 4 + at[3] % 4
        element = left.at([at[0] // parts, at[1], *ix.unflatten(term, left.shape[2:])])
        return ex.where(ex.inside(step, steps), element, 0)

    right = zero_padded(right, 2, product.depth).reshape([batches, terms, columns])
    right = zero_padded(right, 1, sizes.normal(parts * part))
    return (
        Tensor.computed([batches * parts, product.rows, 1, part], left_element),
        right.reshape([batches * parts, 1, part, columns]),
    )


def _sum_of_parts(graph: Graph, partial: Tensor, product: Product, parts: int) -> Tensor:
    def summed(at: Coordinates) -> Expr:
        terms = [partial.at([at[0] * parts + n, *at[1:]]) for n in range(parts)]
        return fn.fold(operator.add, terms)

    return graph.realize(graph.compute(product.result_shape, [partial], summed), range(3))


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
    weight: Expr = quantized.integer_in(word, term, kind)
    result: Expr = SUM
    if quantized.scales_the_sums(kernel.right.scales.shape, scales.dtype):
        result = quantized.scaled(SUM, scales, [batch, product.variable("columns"), ix.ZERO])
    else:
        weight = quantized.scaled(
            weight, scales, [batch, column, tap if scales.shape[2] > 1 else ix.ZERO]
        )
    fields = {"right": word.buffer, "weight": weight, "per_word": per_word}
    return _add(graph, product, kernel.left.tensor(), tiling, result, **fields)


# In a panel, each step has the four terms of one quad of columns after another.
QUADS = _floats([0, 4, 1, 2, 5, 3, 6])
# In a panel, each term has all its columns.
ROWS = _floats([0, 4, 1, 2, 3, 5, 6])
# In a panel, each word of terms has all its columns. The scales lie alike.
WORDS = Layout(True, _words)
