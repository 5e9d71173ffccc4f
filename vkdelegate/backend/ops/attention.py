"""Scaled dot-product attention, as two matrix products around a softmax."""

import math

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.padding import at_or, pad_axis
from vkdelegate.backend.ir.tensor import Coordinates, Tensor, replaced
from vkdelegate.backend.ops.linear import batched_product
from vkdelegate.backend.ops.norms import safe_softmax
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
    # Keys that nothing attends to fill the rows up, so that every length gets vector loads.
    length = key.shape[-2]
    padded = sizes.round_up(length, 4)
    key, value = (pad_axis(graph, graph.realize(x), -2, padded) for x in (key, value))
    products = batched_product(graph, query, key.move_axis(-1, -2))
    masks = [] if mask is None else [mask.expand((*products.shape[:-1], length))]
    width = ex.number(query.shape[-1], torch.float32)
    if scale is None and isinstance(query.shape[-1], int):
        scale = query.shape[-1] ** -0.5

    def score(at: Coordinates) -> Expr:
        result = products.at(at) * (1 / fn.sqrt(width) if scale is None else scale)
        visible = ex.inside(at[-1], length)
        if causal:
            visible &= ex.Position(at[-1]) <= ex.Position(at[-2])
        for each in masks:
            if each.dtype is torch.bool:
                visible &= at_or(each, at, None)
            else:
                result += at_or(each, at, None)
        return ex.where(visible, result, -math.inf)

    scores = graph.compute(products.shape, [products, *masks], score)
    scores = graph.realize(scores, range(scores.rank))
    return batched_product(graph, safe_softmax(graph, scores, -1), value)
