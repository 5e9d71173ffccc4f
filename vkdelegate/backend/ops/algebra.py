"""The factorizations and solves that the rest of `torch.linalg` is decomposed into."""

from collections.abc import Callable

import torch

from vkdelegate.backend.algorithms import factorizations
from vkdelegate.backend.algorithms.reductions import reduce
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.tensor import Tensor, numbered
from vkdelegate.backend.ops.registry import aten, lowers
from vkdelegate.edge import primitives, sizes
from vkdelegate.edge.sizes import Shape, Size


def _batched(x: Tensor, batch: Shape | None = None, rank: int = 2) -> Tensor:
    """With one axis before its last `rank`, after a broadcast to `batch`."""
    require(sizes.highest(x.count) > 0, "it has an empty matrix")
    batch, own = x.shape[:-rank] if batch is None else batch, x.shape[-rank:]
    return x.expand([*batch, *own]).reshape([sizes.product(batch), *own])


def _transposed(x: Tensor, wanted: bool = True) -> Tensor:
    return x.move_axis(-1, -2) if wanted else x


def _shaped(graph: Graph, *results: Tensor) -> list[Tensor]:
    return [x.reshape(like.shape) for x, like in zip(results, graph.results, strict=True)]


def _first(graph: Graph, diagonal: Tensor, fails: Callable[[Expr], Expr]) -> Tensor:
    """LAPACK's `info`: the first element that fails, counted from 1, or 0."""
    none = torch.iinfo(torch.int32).max
    places = graph.map(
        lambda x, place: ex.where(fails(x), place + 1, none),
        diagonal,
        numbered(diagonal.shape, 1),
        shape=diagonal.shape,
    )
    first = reduce(graph, places, [1], fn.minimum, none)
    return graph.map(lambda n: ex.where(n.equals(none), 0, n), first, shape=first.shape)


@lowers(aten.linalg_lu_factor_ex.default)
def lu_factor(graph: Graph, x: Tensor, pivots: bool, checks: bool) -> list[Tensor]:
    require(pivots and not checks, "it is lowered with pivoting and without check_errors")
    if x.count == 0:
        return [graph.convert(0, each.dtype).expand(each.shape) for each in graph.results]
    packed, rows = factorizations.lu(graph, _batched(x))
    diagonal = packed.view(rows.shape, lambda at: [at[0], at[1], at[1]])
    from_one = graph.map(lambda row: row + 1, rows, shape=rows.shape)
    return _shaped(graph, packed, from_one, _first(graph, diagonal, lambda x: x.equals(0)))


@lowers(primitives.ROW_ORDER)
def row_order(graph: Graph, pivots: Tensor, rows: Size) -> Tensor:
    pivots = _batched(graph.map(lambda row: row - 1, pivots, shape=pivots.shape), rank=1)
    order = factorizations.row_order(graph, pivots, rows)
    return graph.cast(order, torch.int64).reshape(graph.result.shape)


@lowers(aten.linalg_cholesky_ex.default)
def cholesky(graph: Graph, x: Tensor, upper: bool, checks: bool) -> list[Tensor]:
    require(not checks, "it is lowered without check_errors")
    if x.count == 0:
        return [graph.convert(0, each.dtype).expand(each.shape) for each in graph.results]
    factor, squares = factorizations.cholesky(graph, _transposed(_batched(x), upper))
    return _shaped(graph, _transposed(factor, upper), _first(graph, squares, lambda x: ~(x > 0)))


@lowers(aten.linalg_solve_triangular.default)
def solve_triangular(
    graph: Graph, a: Tensor, b: Tensor, upper: bool, left: bool, is_unit: bool
) -> Tensor:
    a, b = (_transposed(_batched(x, graph.result.shape[:-2]), not left) for x in (a, b))
    last = a.shape[1] - 1

    def mirrored(x: Tensor, *axes: int) -> Tensor:
        """An upper triangle is a lower one with its rows and columns in reverse."""
        flipped = axes if upper == left else ()
        return x.view(
            x.shape, lambda at: [i * -1 + last if n in flipped else i for n, i in enumerate(at)]
        )

    solved = factorizations.solve_lower(graph, mirrored(a, 1, 2), mirrored(b, 1), is_unit)
    return _transposed(mirrored(solved, 1), not left).reshape(graph.result.shape)


@lowers(aten.geqrf.default)
def geqrf(graph: Graph, x: Tensor) -> list[Tensor]:
    return _shaped(graph, *factorizations.householder(graph, _batched(x)))


@lowers(aten.ormqr.default)
def ormqr(
    graph: Graph, vectors: Tensor, coefficients: Tensor, x: Tensor, left: bool, transposed: bool
) -> Tensor:
    if coefficients.shape[-1] == 0:
        return x
    reflectors = _batched(vectors), _batched(coefficients, rank=1)
    columns = _transposed(_batched(x), not left)
    result = factorizations.reflected(graph, *reflectors, columns, transposed == left)
    return _transposed(result, not left).reshape(x.shape)


@lowers(primitives.ORTHOGONALIZED)
def orthogonalized(graph: Graph, x: Tensor, rows: Size) -> Tensor:
    return factorizations.orthogonalized(graph, _batched(x), rows).reshape(x.shape)
