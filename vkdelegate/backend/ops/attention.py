"""Scaled dot-product attention."""

import math

import torch

from vkdelegate.backend.algorithms.attention import attend, reads_a_cache, with_its_end
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.tensor import Coordinates, Tensor, replaced
from vkdelegate.backend.ops.registry import aten, lowers
from vkdelegate.edge import sizes


def _per_query_head(x: Tensor, query: Tensor) -> Tensor:
    axis, heads = x.rank - 3, query.shape[-3]
    group = sizes.floor_divide(heads, x.shape[axis])
    return x.view(replaced(x.shape, axis, heads), lambda at: replaced(at, axis, at[axis] // group))


@lowers(aten.scaled_dot_product_attention.default)
def attention(
    graph: Graph,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    grouped: bool,
) -> Tensor:
    require(dropout == 0, "dropout needs random numbers")
    require(key.count != 0, "it has no keys")
    if grouped:
        key, value = _per_query_head(key, query), _per_query_head(value, query)
    lead = graph.result.shape[:-2]
    query, key, value = (x.expand((*lead, *x.shape[-2:])) for x in (query, key, value))
    length, cached = key.shape[-2], reads_a_cache(query, key, mask is not None)
    filled = ex.number(length, torch.int32)
    if mask and cached and mask.shape[-1:] == (length,) and not causal:
        mask, filled = with_its_end(graph, mask)
    mask = mask and graph.share(mask).expand((*query.shape[:-1], length))
    width = ex.number(query.shape[-1], torch.float32)
    if scale is None and isinstance(query.shape[-1], int):
        scale = max(query.shape[-1], 1) ** -0.5

    def score(product: Expr, at: Coordinates) -> Expr:
        result = product * (1 / fn.sqrt(width) if scale is None else scale)
        visible = ex.Position(at[-1]) <= ex.Position(at[-2]) if causal else ex.TRUE
        if mask is not None and mask.dtype is torch.bool:
            visible &= mask.at(at)
        elif mask is not None:
            result += mask.at(at)
        return ex.where(visible, result, -math.inf)

    return attend(graph, [query, key, value], score, causal, cached, filled)
