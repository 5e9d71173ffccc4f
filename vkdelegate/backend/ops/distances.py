"""Vector norms, and distances between rows."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from vkdelegate.backend.algorithms.reductions import reduce
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.tensor import Coordinates, Tensor
from vkdelegate.backend.ops.reductions import Axes, axes_of
from vkdelegate.backend.ops.registry import aten, lowers
from vkdelegate.backend.ops.transcendental import raised


def _norm(graph: Graph, x: Tensor, order: float, axes: Sequence[int]) -> Tensor:
    def term(value: Expr) -> Expr:
        if order == 0:
            return (~value.equals(0)).to(value.dtype)
        return fn.absolute(value) if math.isinf(order) else raised(fn.absolute(value), order)

    folds: dict[float, Any] = {math.inf: (fn.maximum, 0), -math.inf: (fn.minimum, math.inf)}
    terms = graph.map(term, graph.cast(x, graph.result.dtype), shape=x.shape)
    total = reduce(graph, terms, axes, *folds.get(order, (operator.add, 0)))
    if order != 0 and math.isfinite(order):
        total = graph.map(lambda value: raised(value, 1 / order), total, shape=total.shape)
    return total.reshape(graph.result.shape)


@lowers(aten.linalg_vector_norm.default)
def vector_norm(graph: Graph, x: Tensor, order: float, axes: Axes, _: bool) -> Tensor:
    return _norm(graph, x, order, axes_of(x, axes))


@lowers(aten._cdist_forward.default)
def cdist(graph: Graph, a: Tensor, b: Tensor, order: float, _: int | None) -> Tensor:
    shape = (*graph.result.shape, a.shape[-1])
    a = a.reshape([*a.shape[:-1], 1, a.shape[-1]])
    b = b.reshape([*b.shape[:-2], 1, *b.shape[-2:]])
    return _norm(graph, graph.map(operator.sub, a, b, shape=shape), order, [len(shape) - 1])


@lowers(aten._pdist_forward.default)
def pdist(graph: Graph, x: Tensor, order: float) -> Tensor:
    (count, width), (pairs,) = graph.realize(x).shape, graph.result.shape

    def first_pair(row: Expr) -> Expr:
        return (row * (ex.number(2 * count - 1, torch.int32) - row)) >> 1

    def has_begun(at: Coordinates) -> Expr:
        return (first_pair(ex.Position(at[1] + 1)) <= ex.Position(at[0])).to(torch.int32)

    rows = reduce(graph, Tensor.computed([pairs, count - 1], has_begun), [1], operator.add, 0)

    def difference(at: Coordinates) -> Expr:
        row = rows.reshape([pairs]).at(at[:1])
        other = ex.Position(at[0]) - first_pair(row) + row + 1
        a, b = (x.at([ix.lookup(each, count), at[1]]) for each in (row, other))
        return a - b

    return _norm(graph, graph.compute([pairs, width], [x, rows], difference), order, [1])
