"""Matrix products."""

import operator
from dataclasses import replace

from vkdelegate.backend.algorithms import codes, products
from vkdelegate.backend.algorithms.padding import pad_axis
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.tensor import Tensor, broadcast_shapes
from vkdelegate.backend.ops.factories import filled
from vkdelegate.backend.ops.registry import aten, lowers
from vkdelegate.edge import sizes


def batched_product(graph: Graph, left: Tensor, right: Tensor) -> Tensor:
    """[..., rows, depth] x [..., depth, columns], where the batch axes broadcast."""
    rank = max(left.rank, right.rank)
    left, right = (x.reshape([*[1] * (rank - x.rank), *x.shape]) for x in (left, right))
    batch = broadcast_shapes([left.shape[:-2], right.shape[:-2]])
    rows, depth, columns = *left.shape[-2:], right.shape[-1]
    # Batch axes over which the right operand is the same become more rows.
    shared = len(batch)
    while shared and right.shape[shared - 1] == 1:
        shared -= 1
    batches = sizes.product(batch[:shared])
    tall = sizes.product([*batch[shared:], rows])
    left = left.expand([*batch, rows, depth]).reshape([batches, tall, depth])
    right = right.expand([*batch[:shared], *right.shape[shared:]]).reshape(
        [batches, depth, columns]
    )
    return products.matmul(graph, left, right).reshape([*batch, rows, columns])


@lowers(aten.matmul.default, aten.mm.default, aten.bmm.default, packs=1)
def matmul(graph: Graph, left: Tensor, right: Tensor) -> Tensor:
    if left.shape[-1] == 0:
        return filled(graph, 0)
    if right.codes and products.can_unpack(left.shape[-1]):
        rows = left.reshape([1, sizes.product(left.shape[:-1]), 1, left.shape[-1]])
        rows = graph.in_vectors(pad_axis(graph, rows, 3, sizes.round_up(rows.shape[3], 4)), 3)
        return codes.multiply(graph, rows, right.codes).reshape(graph.result.shape)
    left = left.reshape([1, left.count]) if left.rank == 1 else left
    right = right.reshape([right.count, 1]) if right.rank == 1 else right
    return batched_product(graph, left, right).reshape(graph.result.shape)


@lowers(aten.linear.default, packs=1)
def linear(graph: Graph, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result = matmul(graph, x, replace(weight.move_axis(0, -1), codes=weight.codes))
    return result if bias is None else graph.map(operator.add, result, bias, shape=result.shape)
