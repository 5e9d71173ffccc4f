"""Matrix products, which convolutions are too."""

import operator

import torch

from vkdelegate.backend.algorithms.padding import pad_axis
from vkdelegate.backend.algorithms.reductions import chunks_of, reduce
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.kernel import SUM, View
from vkdelegate.backend.ir.matmul_kernels import (
    Contraction,
    Convolution3x3,
    Product,
    QuantizedWeights,
    Weights,
)
from vkdelegate.backend.ir.tensor import QuantizedTensor, Tensor, broadcast_shapes
from vkdelegate.backend.ir.types import Format
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Shape, Size

# The most terms in one accumulator. A longer sum would lose its accuracy, and at four terms a step
# would exceed the least loop limit that a target may have.
_MAX_TERMS = 240_000
_SPLIT_DEPTH = 32_768
_FEW_SUMS = 16


def _sum_of_products(graph: Graph, left: Tensor, right: Tensor) -> Tensor:
    """A plain reduction, for what the tiled kernel cannot do."""
    shape = (*left.shape, right.shape[3])
    right = graph.share(pad_axis(graph, graph.resident(right), 2, shape[3]))
    right = right.reshape([shape[0], 1, *shape[2:]]).expand(shape)
    terms = graph.compute(shape, [right], lambda at: left.at(at[:4]) * right.at(at))
    return reduce(graph, terms, [2, 3], operator.add, 0).reshape([*shape[:2], shape[4]])


def multiply(graph: Graph, left: Tensor, right: Tensor) -> Tensor:
    """[batches, rows, taps, depth] x [batches, taps, depth or less, columns].

    `left` is read as it is, so it should come from `Graph.in_vectors`.
    """
    is_tiled = _is_short(left) and left.dtype is torch.float32
    return (_tiled if is_tiled else _sum_of_products)(graph, left, right)


def _is_short(left: Tensor) -> bool:
    taps, depth = left.shape[2:]
    return sizes.highest(sizes.product((taps, depth + 4))) <= _MAX_TERMS


def _contraction(graph: Graph, left: Tensor, right: Tensor) -> Contraction:
    batches, rows, taps, depth = left.shape
    product = Product(batches, rows, taps, depth, right.shape[3])
    formats = {load.buffer.format for load in ex.loads(right.source.body)}
    output = graph.buffer(torch.float32, sizes.product(product.result_shape), Role.SCRATCH)
    operand_type = torch.float16 if formats == {Format.NORMALIZED} else torch.float32
    return Contraction(output, SUM, product, View.of(left), Weights.of(right), operand_type)


def _added(graph: Graph, kernel: Contraction) -> Tensor:
    graph.add(kernel)
    return Tensor.stored_in(kernel.output, kernel.product.result_shape)


def _tiled(graph: Graph, left: Tensor, right: Tensor) -> Tensor:
    return _added(graph, _contraction(graph, left, right))


def convolve_3x3(
    graph: Graph, left: Tensor, right: Tensor, image: Tensor, padding: Shape, shape: Shape
) -> Tensor:
    """`multiply`, where `left` has the windows of an image. `Convolution3x3` has the rest."""
    if not _is_short(left):
        return multiply(graph, left, right)
    plain = vars(_contraction(graph, left, right))
    return _added(
        graph, Convolution3x3(**plain, image=View.of(image), padding=padding, shape=shape)
    )


def multiply_quantized(graph: Graph, left: Tensor, weights: QuantizedTensor) -> Tensor:
    """[batches, rows, taps, depth] x weights whose rows are [batches, columns]."""
    batches, rows, taps, depth = left.shape
    columns, groups = weights.words.shape[0] // batches, weights.scales.shape[1]
    if groups > 1:
        taps, depth = groups, taps * depth // groups
        left = left.reshape([batches, rows, taps, depth])
    product = Product(batches, rows, taps, depth, columns)
    totals = None if weights.totals is None else View.of(graph.resident(weights.totals))
    words, scales = View.of(weights.words), View.of(weights.scales)
    right = QuantizedWeights(words, scales, weights.quantization, totals)
    output = graph.buffer(torch.float32, sizes.product(product.result_shape), Role.SCRATCH)
    return _added(
        graph, Contraction(output, SUM, product, View.of(left), right, weights.quantization.dtype)
    )


def can_unpack(terms: Size) -> bool:
    """Whether a product of so many terms can take its quantized weights as they are."""
    return terms < _MAX_TERMS // 2


def matmul(graph: Graph, left: Tensor, right: Tensor) -> Tensor:
    """[batches, rows, depth] x [batches, depth, columns]."""
    batches, rows, depth = left.shape
    if sizes.highest(depth) < _MAX_TERMS:
        return _matmul(graph, left, right)
    if sizes.highest(sizes.product((rows, right.shape[2]))) <= _FEW_SUMS:
        # A tile would be mostly padding, and so would the packed operand along all of the depth.
        left = left.reshape([batches, rows, 1, depth])
        return _sum_of_products(graph, left, right.reshape([batches, 1, *right.shape[1:]]))
    # Parts of the depth become further batches, whose results are summed.
    parts, part = chunks_of(depth, _SPLIT_DEPTH)
    total, columns = sizes.normal(parts * part), right.shape[2]
    left = pad_axis(graph, left, 2, total).reshape([batches, rows, parts, part]).move_axis(2, 1)
    right = pad_axis(graph, graph.resident(right), 1, total).reshape(
        [batches * parts, part, columns]
    )
    partial = _matmul(graph, left.reshape([batches * parts, rows, part]), right)
    summed = reduce(graph, partial.reshape([batches, parts, rows, columns]), [1], operator.add, 0)
    return summed.reshape([batches, rows, columns])


def _matmul(graph: Graph, left: Tensor, right: Tensor) -> Tensor:
    batches, rows, depth = left.shape
    left = graph.in_vectors(pad_axis(graph, left, 2, sizes.round_up(depth, 4)), 2)
    return (_tiled if left.dtype is torch.float32 else _sum_of_products)(
        graph,
        left.reshape([batches, rows, 1, left.shape[2]]),
        right.reshape([batches, 1, depth, right.shape[2]]),
    )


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
    return matmul(graph, left, right).reshape([*batch, rows, columns])
