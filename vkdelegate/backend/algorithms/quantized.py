"""Quantized weights in kernels. They stay packed in words, and are unpacked where they are used."""

import math
from collections.abc import Sequence

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.operations import Operation
from vkdelegate.backend.ir.tensor import Coordinates, QuantizedTensor, Tensor
from vkdelegate.backend.ir.types import Quantization
from vkdelegate.edge import sizes
from vkdelegate.moved import forward_names

forward_names(__name__)

NO_SCALE, NO_OFFSET = ex.number(1, torch.float32), ex.number(0, torch.float32)


def integer_in(word: Expr, term: ix.Index, kind: Quantization) -> Expr:
    """A term's integer, as a float. It is moved to the top and back, which extends its sign."""
    shift = term % kind.per_word * -kind.bits + (32 - kind.bits)
    field = ex.apply(Operation.SIGNED_FIELD, word, ex.Position(shift), 32 - kind.bits)
    return field.to(torch.float32)


def factors(scales: Tensor, at: Coordinates) -> tuple[Expr, Expr]:
    """The scale and the offset of the group at those coordinates."""
    scale, *offset = (scales.at([*at, ix.index(n)]) for n in range(scales.shape[-1]))
    if scale.dtype is torch.int32:
        return fn.from_bits(scale << 16), fn.from_bits(scale & -0x10000)
    return scale, offset[0] if offset else NO_OFFSET


def scaled(value: Expr, scale: Expr, offset: Expr) -> Expr:
    value = value if scale is NO_SCALE else value * scale
    return value if offset is NO_OFFSET else value + offset


def scales_the_sums(shape: Sequence[int], dtype: torch.dtype) -> bool:
    """Whether scales of this shape and dtype are one for each row, with no offset. A product then
    multiplies the integers as they are."""
    return tuple(shape[1:]) == (1, 1) and dtype is torch.float32


def weights(
    words: Tensor, scales: Tensor, kind: Quantization, shape: Sequence[int], order: Sequence[int]
) -> QuantizedTensor:
    """The tensor of `shape` whose axes in `order` are the rows, the taps and the depth."""
    rows, *window, depth = (shape[axis] for axis in order)
    taps, padded = math.prod(window), sizes.round_up(depth, kind.per_word)

    def body(at: Coordinates) -> Expr:
        row, term = at[0], ix.flatten(at[1:], (*window, padded))
        integer = integer_in(words.at([row, term // kind.per_word]), term, kind)
        return scaled(integer, *factors(scales, [row, term // (taps * padded // scales.shape[1])]))

    arranged = Tensor.computed([rows, *window, depth], body)
    arranged.source.in_memory = True  # it is never to be written out
    x = arranged.permute([order.index(axis) for axis in range(len(shape))])
    return QuantizedTensor(
        x.shape, x.source, x.coordinates, words=words, scales=scales, quantization=kind
    )
