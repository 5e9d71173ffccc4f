"""Operators that make a tensor from numbers alone."""

from typing import Any

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.tensor import Tensor
from vkdelegate.backend.ops.registry import aten, lowers


def filled(graph: Graph, value: Any) -> Tensor:
    return Tensor.computed(graph.result.shape, lambda _: ex.number(value, graph.result.dtype))


@lowers(aten.full.default, aten.full_like.default, aten.new_full.default, aten.fill.Scalar)
@lowers(aten.scalar_tensor.default)
def full(graph: Graph, *arguments: Any) -> Tensor:
    return filled(graph, arguments[-1])


@lowers(aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default)
@lowers(aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default)
@lowers(aten.empty_strided.default, aten.empty_permuted.default)
def zeros(graph: Graph, *_: Any) -> Tensor:
    return filled(graph, 0)


@lowers(aten.ones.default, aten.ones_like.default, aten.new_ones.default)
def ones(graph: Graph, *_: Any) -> Tensor:
    return filled(graph, 1)


@lowers(aten.arange.start_step, aten.arange.start)
def arange(graph: Graph, start: Any, _: Any, step: Any = 1) -> Tensor:
    dtype = graph.result.dtype
    return Tensor.computed(
        graph.result.shape, lambda at: ex.Position(at[0]).to(dtype) * step + start
    )


@lowers(aten.arange.default)
def count_up(graph: Graph, end: Any) -> Tensor:
    return arange(graph, 0, end)


@lowers(torch.ops.prims.iota.default)
def iota(graph: Graph, length: Any, start: Any, step: Any, _: bool) -> Tensor:
    return arange(graph, start, length, step)
