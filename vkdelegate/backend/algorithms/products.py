"""Matrix products, which convolutions are too."""

import operator
from dataclasses import replace

import torch

from vkdelegate.backend.algorithms.padding import pad_axis, zero_padded
from vkdelegate.backend.algorithms.reductions import chunks_of, reduce
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.kernel import SUM, Matmul, Product
from vkdelegate.backend.ir.tensor import Coordinates, Tensor
from vkdelegate.backend.targets.target import MOST_ITERATIONS
from vkdelegate.backend.targets.tiles import Block, Tile
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size

# A step takes four values.
_MAX_TERMS = 4 * MOST_ITERATIONS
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
    taps, depth = left.shape[2:]
    short = sizes.highest(sizes.product((taps, depth + 4))) <= _MAX_TERMS
    return (_tiled if short and left.dtype is torch.float32 else _sum_of_products)(
        graph, left, right
    )


def _has_halves(weights: Tensor) -> bool:
    body = weights.source.body
    return isinstance(body, ex.Load) and body.buffer.rounded and body.buffer.role is Role.STORED


def _may_be_a_vector(graph: Graph, left: Tensor, right: Tensor) -> bool:
    """Whether a layer may get a single row, for which it then has a kernel."""
    return left.shape[0] == 1 and sizes.lowest(left.shape[1]) <= 1 and graph.is_stored(right)


def _tiled(graph: Graph, left: Tensor, right: Tensor) -> Tensor:
    (batches, rows, taps, depth), columns = left.shape, right.shape[3]
    terms = sizes.product((taps, depth))
    problem = Product(batches, rows, taps, depth, columns).problem
    problem = replace(problem, whole=_may_be_a_vector(graph, left, right))
    tile, parts = graph.target.plan_product(problem, _has_halves(right))
    if parts == 1:
        return _product(graph, left, right, tile)

    # Too few sums to fill the device: parts of each become further batches, and are added up.
    part = sizes.round_up(sizes.ceil_divide(terms, parts), 4)
    total = sizes.normal(parts * part)

    def left_element(at: Coordinates) -> Expr:
        group = (at[0] % parts * part + at[3]) // 4
        term = group.clamp(sizes.floor_divide(terms, 4)) * 4 + at[3] % 4
        element = left.at([at[0] // parts, at[1], *ix.unflatten(term, (taps, depth))])
        return ex.where(ex.inside(group, sizes.floor_divide(terms, 4)), element, 0)

    right = zero_padded(right, 2, depth).reshape([batches, terms, columns])
    right = zero_padded(right, 1, total).reshape([batches * parts, 1, part, columns])
    partial = _product(
        graph, Tensor.computed([batches * parts, rows, 1, part], left_element), right, tile
    )

    def summed(at: Coordinates) -> Expr:
        return fn.fold(
            operator.add, [partial.at([at[0] * parts + n, *at[1:]]) for n in range(parts)]
        )

    return graph.realize(graph.compute([batches, rows, columns], [partial], summed), range(3))


def _product(graph: Graph, left: Tensor, right: Tensor, tile: Tile | Block) -> Tensor:
    (batches, rows, taps, depth), columns = left.shape, right.shape[3]
    product = Product(batches, rows, taps, depth, columns)
    panels = sizes.ceil_divide(columns, tile.columns)
    wide = zero_padded(zero_padded(right, 2, depth), 3, sizes.normal(panels * tile.columns))
    split = wide.reshape(
        [batches, taps, sizes.floor_divide(depth, 4), 4, panels, tile.columns // 4, 4]
    )
    # The templates say what order a slab has.
    order = [0, 4, 1, 2, 3, 5, 6] if isinstance(tile, Block) else [0, 4, 1, 2, 5, 3, 6]
    packed = graph.pack(split.permute(order))

    output = graph.buffer(torch.float32, sizes.product((batches, rows, columns)), Role.SCRATCH)
    batch, row, tap, term = map(product.variable, ("batches", "rows", "taps", "depth"))
    kernel = Matmul(
        graph.label, output, SUM, product, tile, left.at([batch, row, tap, term]), packed
    )
    if packed.role is Role.RESIDENT:
        in_memory = Tensor.stored_in(packed, split.shape, order).reshape(wide.shape)
        graph.note_repacked(right, in_memory)
        if _may_be_a_vector(graph, left, right):
            kernel.weight = in_memory.at([batch, tap, term, kernel.column])
    graph.kernels.append(kernel)
    return Tensor.stored_in(output, (batches, rows, columns))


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
