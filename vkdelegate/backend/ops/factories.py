"""Operators that make a tensor from numbers alone."""

from typing import Any

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.tensor import Tensor, numbered
from vkdelegate.backend.ops.registry import aten, elementwise, lowers, prims
from vkdelegate.edge import sizes


def filled(graph: Graph, value: Any) -> Tensor:
    return graph.convert(value, graph.result.declared).expand(graph.result.shape)


@lowers(aten.full.default, aten.full_like.default, aten.new_full.default, aten.fill.Scalar)
@lowers(aten.scalar_tensor.default, aten.fill.Tensor)
def full(graph: Graph, *arguments: Any) -> Tensor:
    return filled(graph, arguments[-1])


@lowers(aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default)
@lowers(aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default)
@lowers(aten.empty_strided.default, aten.empty_permuted.default, aten.new_empty_strided.default)
def zeros(graph: Graph, *_: Any) -> Tensor:
    return filled(graph, 0)


@lowers(aten.ones.default, aten.ones_like.default, aten.new_ones.default)
def ones(graph: Graph, *_: Any) -> Tensor:
    return filled(graph, 1)


@lowers(aten.arange.start_step, aten.arange.start)
def arange(graph: Graph, start: Any, _: Any, step: Any = 1) -> Tensor:
    dtype, declared = graph.result.dtype, graph.result.declared
    return Tensor.computed(
        graph.result.shape,
        lambda at: ex.rounded(ex.Position(at[0]).to(dtype) * step + start, declared),
    )


@lowers(aten.arange.default)
def count_up(graph: Graph, end: Any) -> Tensor:
    return arange(graph, 0, end)


@lowers(prims.iota.default)
def iota(graph: Graph, length: Any, start: Any, step: Any) -> Tensor:
    return arange(graph, start, length, step)


def _with_ends(packet: Any) -> list[Any]:
    return [packet.default, packet.Tensor_Tensor, packet.Tensor_Scalar, packet.Scalar_Tensor]


@lowers(*_with_ends(aten.linspace))
def linspace(graph: Graph, start: Any, end: Any, count: Any) -> Tensor:
    require(graph.result.dtype.is_floating_point, "its integers are rounded from float64")

    def element(first: Expr, last: Expr, i: Expr) -> Expr:
        """Counted from the nearer end, so that both ends are exact."""
        step = fn.divide(last - first, sizes.maximum(count - 1, 1))
        ahead, behind = i.to(first.dtype), (-i + (count - 1)).to(first.dtype)
        return ex.where(
            i < sizes.maximum(sizes.floor_divide(count, 2), 1),
            first + step * ahead,
            last - step * behind,
        )

    ends = (graph.convert(each, torch.float32) for each in (start, end))
    return graph.map(element, *ends, numbered(graph.result.shape, 0), shape=graph.result.shape)


@lowers(*_with_ends(aten.logspace))
def logspace(graph: Graph, start: Any, end: Any, count: Any, base: float) -> Tensor:
    exponents = linspace(graph, start, end, count)
    return elementwise(graph, fn.power, base, exponents)
