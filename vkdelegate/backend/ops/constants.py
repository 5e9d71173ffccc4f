"""The operators by which rewrites say where a constant lies, and which type a tensor has."""

import dataclasses
from collections.abc import Sequence

import torch

from vkdelegate.backend.algorithms import quantized
from vkdelegate.backend.ir.expr import Load
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.tensor import Tensor
from vkdelegate.backend.ir.types import Format, Quantization
from vkdelegate.backend.ops.registry import lowers
from vkdelegate.edge.constants import PREPACK
from vkdelegate.edge.dim_order import library

# These exist only between the rewrites and the lowering, so nothing ever runs them.
library.define(
    "dequantize(Tensor words, Tensor scales, int bits, ScalarType holds, int[] order) -> Tensor"
)
library.define("rounded(Tensor weights) -> Tensor")
library.define("roundable(Tensor activation) -> Tensor")
DEQUANTIZE = torch.ops.vkdelegate.dequantize.default
ROUNDED = torch.ops.vkdelegate.rounded.default
ROUNDABLE = torch.ops.vkdelegate.roundable.default


@lowers(PREPACK)
def prepack(graph: Graph, constant: Tensor) -> Tensor:
    """Without dedicated memory, the result is a planned tensor, which each run fills."""
    resident = graph.resident(constant)
    if graph.result.is_dedicated:
        return resident
    return Tensor.stored_in(graph.write(resident), resident.shape)


@lowers(DEQUANTIZE)
def dequantize(
    graph: Graph, words: Tensor, scales: Tensor, bits: int, holds: torch.dtype, order: Sequence[int]
) -> Tensor:
    return quantized.weights(words, scales, Quantization(bits, holds), graph.result.shape, order)


@lowers(ROUNDED)
def rounded(graph: Graph, weights: Tensor) -> Tensor:
    """Says that a float16 constant stands for a float32 one."""
    whole = weights.source.body
    assert isinstance(whole, Load)
    assert whole.buffer.data is not None
    return graph.constant(whole.buffer.data, Format.ROUNDED)


@lowers(ROUNDABLE)
def roundable(graph: Graph, x: Tensor) -> Tensor:
    if x.source.in_memory or x.dtype is not torch.float32:
        return x
    return dataclasses.replace(x, source=dataclasses.replace(x.source, format=Format.ROUNDABLE))
