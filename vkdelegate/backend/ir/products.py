"""Matrix products, which convolutions are too."""

import operator

import torch

from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.kernel import SUM, Matmul, Product
from vkdelegate.backend.ir.padding import pad, pad_axis
from vkdelegate.backend.ir.reductions import reduce
from vkdelegate.backend.ir.tensor import Tensor
from vkdelegate.edge import sizes

# A step takes four values, and lavapipe 22 ends an invocation's loops after 65,535 steps in all.
_MAX_TERMS = 4 * 60_000
_SPLIT_DEPTH = 32_768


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
    taps, depth = left.shape[2:]
    short = sizes.highest(sizes.product((taps, depth + 4))) <= _MAX_TERMS
    return (_tiled if short and left.dtype is torch.float32 else _sum_of_products)(
        graph, left, right
    )


def _tiled(graph: Graph, left: Tensor, right: Tensor) -> Tensor:
    (batches, rows, taps, depth), columns = left.shape, right.shape[3]
    product = Product(batches, rows, taps, depth, columns)
    tile = graph.target.tile_for(sizes.typical(rows), sizes.typical(columns))

    # A panel has a tile's columns. Each step of it holds, per 4 columns, 4 rows as vectors.
    panels = sizes.ceil_divide(columns, tile.columns)
    wide = pad(
        graph, right, (batches, taps, depth, sizes.normal(panels * tile.columns)), [0] * 4, 0
    )
    split = wide.reshape(
        [batches, taps, sizes.floor_divide(depth, 4), 4, panels, tile.columns // 4, 4]
    )
    packed = graph.pack(split.permute([0, 4, 1, 2, 5, 3, 6]))

    output = graph.buffer(torch.float32, sizes.product((batches, rows, columns)), Role.SCRATCH)
    element = left.at([product.variable(name) for name in ("batches", "rows", "taps", "depth")])
    graph.kernels.append(Matmul(graph.label, output, SUM, product, tile, element, packed))
    return Tensor.stored_in(output, (batches, rows, columns))


def matmul(graph: Graph, left: Tensor, right: Tensor) -> Tensor:
    """[batches, rows, depth] x [batches, depth, columns]."""
    batches, rows, depth = left.shape
    if sizes.highest(depth) < _MAX_TERMS:
        return _matmul(graph, left, right)
    # Parts of the depth become further batches, whose results are summed.
    parts = sizes.maximum(sizes.ceil_divide(depth, _SPLIT_DEPTH), 1)
    part = sizes.normal(4 * sizes.ceil_divide(depth, sizes.normal(4 * parts)))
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
