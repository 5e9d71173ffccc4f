"""Matrix products."""

import operator

from vkdelegate.backend.algorithms import products
from vkdelegate.backend.algorithms.padding import pad_axis
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.tensor import NormalizedTensor, QuantizedTensor, Tensor
from vkdelegate.backend.ops.factories import filled
from vkdelegate.backend.ops.registry import aten, lowers
from vkdelegate.edge import sizes
from vkdelegate.moved import forward_names

forward_names(__name__)


def _product(graph: Graph, left: Tensor, right: Tensor, transposed: bool) -> Tensor:
    if left.shape[-1] == 0:
        return filled(graph, 0)
    if isinstance(right, NormalizedTensor):
        sums = _product(graph, left, right.unit, transposed)
        return graph.map(operator.mul, sums, right.scales, shape=sums.shape)
    if isinstance(right, QuantizedTensor) and products.can_unpack(left.shape[-1]):
        rows = left.reshape([1, sizes.product(left.shape[:-1]), 1, left.shape[-1]])
        rows = graph.in_vectors(pad_axis(graph, rows, 3, sizes.round_up(rows.shape[3], 4)), 3)
        return products.multiply_quantized(graph, rows, right).reshape(graph.result.shape)
    right = right.move_axis(0, -1) if transposed else right
    left = left.reshape([1, left.count]) if left.rank == 1 else left
    right = right.reshape([right.count, 1]) if right.rank == 1 else right
    return products.batched_product(graph, left, right).reshape(graph.result.shape)


@lowers(aten.matmul.default, aten.mm.default, aten.bmm.default)
def matmul(graph: Graph, left: Tensor, right: Tensor) -> Tensor:
    return _product(graph, left, right, transposed=False)


@lowers(aten.linear.default)
def linear(graph: Graph, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result = _product(graph, x, weight, transposed=True)
    return result if bias is None else graph.map(operator.add, result, bias, shape=result.shape)
