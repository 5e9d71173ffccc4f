"""Cumulative sums, products and extremes."""

import math
import operator
from typing import Any

import torch

from vkdelegate.backend.algorithms.scans import scan
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.tensor import Tensor, numbered
from vkdelegate.backend.ops.reductions import extreme, is_best
from vkdelegate.backend.ops.registry import aten, lowers


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    high, low = fn.maximum(a, b), fn.minimum(a, b)
    return ex.where(fn.is_inf(high), high, high + fn.log1p(fn.exp(low - high)))


def _running(combine: fn.Combine, start: Any, *operators: Any) -> None:
    @lowers(*operators)
    def total(graph: Graph, x: Tensor, axis: int) -> Tensor:
        return scan(graph, graph.cast(x, graph.result.dtype), axis, combine, start)


def _running_extreme(greatest: bool, overload: Any) -> None:
    @lowers(overload)
    def both(graph: Graph, x: Tensor, axis: int) -> list[Tensor]:
        combine = fn.maximum if greatest else fn.minimum
        best = scan(graph, graph.share(x), axis, combine, extreme(x.dtype, greatest))
        records = graph.map(
            lambda value, top, i: ex.where(is_best(value, top), i, 0),
            x,
            best,
            numbered(x.shape, axis),
            shape=x.shape,
        )
        return [best, graph.cast(scan(graph, records, axis, fn.maximum, 0), torch.int64)]


_running(operator.add, 0, aten.cumsum.default)
_running(operator.mul, 1, aten.cumprod.default)
_running(_log_add_exp, -math.inf, aten.logcumsumexp.default)
_running_extreme(True, aten.cummax.default)
_running_extreme(False, aten.cummin.default)
