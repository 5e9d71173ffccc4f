"""The operators by which rewrites say where a constant lies, and which type a tensor has."""

import dataclasses
from collections.abc import Sequence

import torch

from vkdelegate.backend.algorithms import quantized
from vkdelegate.backend.ir.expr import Load
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.tensor import NormalizedTensor, Tensor
from vkdelegate.backend.ir.types import Format, Grid, Quantization
from vkdelegate.backend.ops.registry import lowers
from vkdelegate.edge.constants import PREPACK
from vkdelegate.edge.dim_order import library

# These exist only between the rewrites and the lowering. `checking/reference.py` evaluates them.
library.define(
    "dequantize(Tensor words, Tensor scales, int bits, ScalarType holds, bool takes_integers, "
    "Tensor? totals, float step, int zero, "
    "int[] order) -> Tensor"
)
library.define("rounded(Tensor weights) -> Tensor")
library.define("normalized(Tensor weights, int[] order) -> Tensor")
library.define("rescaled(Tensor unit, Tensor scales, int axis) -> Tensor")
library.define("roundable(Tensor activation) -> Tensor")
DEQUANTIZE = torch.ops.vkdelegate.dequantize.default
ROUNDED = torch.ops.vkdelegate.rounded.default
NORMALIZED = torch.ops.vkdelegate.normalized.default
RESCALED = torch.ops.vkdelegate.rescaled.default
ROUNDABLE = torch.ops.vkdelegate.roundable.default


@lowers(PREPACK)
def prepack(graph: Graph, constant: Tensor) -> Tensor:
    """Without dedicated memory, the result is a planned tensor, which each run fills."""
    resident = graph.resident(constant)
    if isinstance(constant, NormalizedTensor) and graph.result.is_dedicated:
        return dataclasses.replace(
            constant, source=resident.source, unit=graph.resident(constant.unit)
        )
    if graph.result.is_dedicated:
        return resident
    return Tensor.stored_in(graph.write(resident), resident.shape)


@lowers(DEQUANTIZE)
def dequantize(
    graph: Graph,
    words: Tensor,
    scales: Tensor,
    bits: int,
    holds: torch.dtype,
    takes_integers: bool,
    totals: Tensor | None,
    step: float,
    zero: int,
    order: Sequence[int],
) -> Tensor:
    """With `totals`, which has the sum of each row's codes, the layer's input is on a `Grid`."""
    kind = Quantization(bits, holds, takes_integers, None if totals is None else Grid(step, zero))
    weights = quantized.weights(words, scales, kind, graph.result.shape, order)
    return dataclasses.replace(weights, totals=totals)


def _in_format(graph: Graph, constant: Tensor, format: Format) -> Tensor:
    whole = constant.source.body
    assert isinstance(whole, Load)
    assert whole.buffer.data is not None
    return graph.constant(whole.buffer.data, format)


@lowers(ROUNDED)
def rounded(graph: Graph, weights: Tensor) -> Tensor:
    """Says that a float16 constant stands for a float32 one."""
    return _in_format(graph, weights, Format.ROUNDED)


@lowers(NORMALIZED)
def normalized(graph: Graph, weights: Tensor, order: Sequence[int]) -> Tensor:
    """The same for one that has the result's axes in `order`, and is normalized along the first."""
    stored = _in_format(graph, weights, Format.NORMALIZED)
    return stored.permute([order.index(axis) for axis in range(len(order))])


@lowers(RESCALED)
def rescaled(graph: Graph, unit: Tensor, scales: Tensor, axis: int) -> Tensor:
    x = Tensor.computed(unit.shape, lambda at: unit.at(at) * scales.at([at[axis]]))
    x.source.in_memory = True  # it is never to be written out
    return NormalizedTensor(
        x.shape, x.source, x.coordinates, unit=unit, scales=graph.resident(scales)
    )


@lowers(ROUNDABLE)
def roundable(graph: Graph, x: Tensor) -> Tensor:
    return graph.roundable(x)
