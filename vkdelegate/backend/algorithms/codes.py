"""Quantized weights in kernels. They stay packed in words, and are unpacked where they are used."""

import dataclasses
import math
from collections.abc import Sequence

import torch

from vkdelegate.backend.algorithms.padding import zero_padded
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.kernel import SUM, Matmul, Product
from vkdelegate.backend.ir.tensor import Codes, Coordinates, Tensor
from vkdelegate.backend.rewrites.quantize import Quantized
from vkdelegate.edge import sizes


def _code(word: Expr, term: ix.Index, bits: int) -> Expr:
    """Moved to the top and back, which extends its sign."""
    shift = term % (32 // bits) * -bits + (32 - bits)
    return ex.apply("signed_field", word, ex.Position(shift), 32 - bits).to(torch.float32)


def _value(code: Expr, factors: Tensor, at: Coordinates) -> Expr:
    scale, *offset = (factors.at([*at, ix.index(n)]) for n in range(factors.shape[-1]))
    if scale.dtype is torch.int32:
        scale, offset = fn.from_bits(scale << 16), [fn.from_bits(scale & -0x10000)]
    return code * scale + offset[0] if offset else code * scale


def weights(
    graph: Graph, quantized: Quantized, shape: Sequence[int], order: Sequence[int]
) -> Tensor:
    """The tensor of `shape` whose axes in `order` are the rows, the taps and the depth."""
    words, factors = (graph.constant(data) for data in (quantized.words, quantized.factors))
    rows, *window, depth = (shape[axis] for axis in order)
    taps, per_word = math.prod(window), 32 // quantized.bits
    padded = sizes.round_up(depth, per_word)

    def body(at: Coordinates) -> Expr:
        row, term = at[0], ix.flatten(at[1:], (*window, padded))
        code = _code(words.at([row, term // per_word]), term, quantized.bits)
        return _value(code, factors, [row, term // (taps * padded // factors.shape[1])])

    arranged = Tensor.computed([rows, *window, depth], body)
    arranged.source.in_memory = True  # it is never to be written out
    result = arranged.permute([order.index(axis) for axis in range(len(shape))])
    return dataclasses.replace(
        result, codes=Codes(words, factors, quantized.bits, quantized.halves)
    )


def multiply(graph: Graph, left: Tensor, codes: Codes) -> Tensor:
    """[batches, rows, taps, depth] x the weights, whose rows are [batches, columns]."""
    batches, rows, taps, depth = left.shape
    columns, groups = codes.words.shape[0] // batches, codes.factors.shape[1]
    if groups > 1:
        taps, depth = groups, taps * depth // groups
        left = left.reshape([batches, rows, taps, depth])
    product = Product(batches, rows, taps, depth, columns)
    tile = graph.target.plan_codes(product.problem, codes.halves)
    padded = sizes.round_up(columns, tile.columns)

    def in_panels(stored: Tensor) -> Tensor:
        """From [batches * columns, n, ...] to the same in memory as [batches, panel, n, column]."""
        rest = stored.shape[1:]
        wide = zero_padded(stored.reshape([batches, columns, *rest]), 1, padded)
        split = wide.reshape([batches, padded // tile.columns, tile.columns, *rest])
        order = [0, 1, *range(3, split.rank), 2]
        packed = graph.pack(split.permute(order))
        packed.holds_codes = True
        result = Tensor.stored_in(packed, split.shape, order).reshape(wide.shape)
        graph.note_repacked(stored, result.narrow(1, 0, columns).reshape(stored.shape))
        return result

    words, factors = in_panels(codes.words), in_panels(codes.factors)
    batch, row, tap, term = map(product.variable, ("batches", "rows", "taps", "depth"))
    column, per_word = ix.variable("columns", padded), 32 // codes.bits
    word = words.at([batch, column, tap * (depth // per_word) + term // per_word])
    assert isinstance(word, ex.Load)
    weight: Expr = _code(word, term, codes.bits)
    result: Expr = SUM
    if factors.shape[2:] == (1, 1) and factors.dtype is torch.float32:
        result = _value(SUM, factors, [batch, product.variable("columns"), ix.ZERO])
    else:
        weight = _value(weight, factors, [batch, column, tap if groups > 1 else ix.ZERO])
    output = graph.buffer(torch.float32, sizes.product((batches, rows, columns)), Role.SCRATCH)
    element = left.at([batch, row, tap, term])
    graph.kernels.append(
        Matmul(graph.label, output, result, product, tile, element, word.buffer, weight, per_word)
    )
    return Tensor.stored_in(output, (batches, rows, columns))
