"""Operators that write at positions which come from data. Of duplicates, the last write stays."""

import operator
from collections.abc import Sequence
from typing import Any

import torch

from vkdelegate.backend.algorithms.padding import at_or, pad, read_even_if_empty
from vkdelegate.backend.algorithms.scans import scan
from vkdelegate.backend.algorithms.scatters import NOWHERE, accumulate, last_writers
from vkdelegate.backend.algorithms.updates import update_rows
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.tensor import Coordinates, Tensor, replaced
from vkdelegate.backend.ops.division import floored_by_nonzero
from vkdelegate.backend.ops.indexing import Selection, checked_positions
from vkdelegate.backend.ops.reductions import extreme
from vkdelegate.backend.ops.registry import aten, lowers
from vkdelegate.edge import sizes
from vkdelegate.program.tables import schema


def _overwrite(graph: Graph, x: Tensor, writers: Tensor, values: Tensor, axis: int) -> Tensor:
    """`writers`, which broadcasts to `x`, has each element's place along `values`' axis, or -1."""
    writers, values = writers.expand(x.shape), graph.share(values)

    def body(at: Coordinates) -> Expr:
        writer = writers.at(at)
        step = ix.lookup(fn.maximum(writer, 0), values.shape[axis])
        inside = [i.clamp(size) for i, size in zip(at, values.shape, strict=True)]
        written = read_even_if_empty(values, replaced(inside, axis, step))
        return ex.where(writer < 0, x.at(at), written)

    return graph.compute(x.shape, [x, writers, values], body)


def _reduction(name: str, dtype: torch.dtype) -> tuple[fn.Combine, Any]:
    if name in ("amax", "amin"):
        return fn.maximum if name == "amax" else fn.minimum, extreme(dtype, name == "amax")
    return (operator.mul, 1) if name in ("prod", "multiply") else (operator.add, 0)


def _scatter(
    graph: Graph,
    x: Tensor,
    axis: int,
    positions: Tensor,
    values: Tensor,
    reduction: str | None,
    with_self: bool = True,
) -> Tensor:
    """`positions` broadcasts to `values`, which may be smaller than `x` on the other axes too."""
    extent, shape = x.shape[axis], values.shape

    def as_lines(tensor: Tensor) -> Tensor:
        before, after = tensor.shape[:axis], tensor.shape[axis + 1 :]
        return tensor.reshape([sizes.product(before), tensor.shape[axis], sizes.product(after)])

    def like_x(lines: Tensor, source: Tensor, filler: Any) -> Tensor:
        wide = lines.reshape(replaced(source.shape, axis, extent))
        return pad(graph, wide.expand(replaced(shape, axis, extent)), x.shape, [0] * x.rank, filler)

    def combined(places: Tensor, terms: Tensor, combine: fn.Combine, start: Any) -> Tensor:
        totals = accumulate(graph, as_lines(places), as_lines(terms), extent, combine, start)
        return like_x(totals, places, start)

    if reduction is None:
        writers = like_x(last_writers(graph, as_lines(positions), extent), positions, -1)
        return _overwrite(graph, x, writers, values, axis)
    combine, start = _reduction(reduction, x.dtype)
    result = combined(positions.expand(shape), values, combine, start)
    if with_self:
        result = graph.map(combine, x, result, shape=x.shape)
    if with_self and reduction != "mean":
        return result
    ones = Tensor.computed(positions.shape, lambda _: ex.number(1, torch.int32))

    def finish(old: Expr, new: Expr, count: Expr) -> Expr:
        if reduction == "mean":
            divide = fn.divide if x.dtype.is_floating_point else floored_by_nonzero
            # As in eager, the count has the tensor's dtype, in which it may wrap to 0.
            terms = (count + int(with_self)).to(x.dtype)
            new = divide(new, ex.where(terms.equals(0), 1, terms))
        return ex.where(count > 0, new, old)

    return graph.map(finish, x, result, combined(positions, ones, operator.add, 0), shape=x.shape)


@lowers(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
@lowers(aten.scatter_reduce.two)
def scatter(
    graph: Graph,
    x: Tensor,
    axis: int,
    indices: Tensor,
    source: Any,
    reduction: str | None = None,
    with_self: bool = True,
) -> Tensor:
    if indices.count == 0:
        return x
    x, indices = (each.reshape(each.shape or [1]) for each in (x, indices))
    values = graph.convert(source, graph.result.declared)
    values = values.view(indices.shape, lambda at: at[: values.rank])
    positions = checked_positions(graph, indices, x.shape[axis], otherwise=NOWHERE)
    result = _scatter(graph, x, axis % x.rank, positions, values, reduction, with_self)
    return result.reshape(graph.result.shape)


@lowers(aten.scatter_add.default)
def scatter_add(graph: Graph, x: Tensor, axis: int, indices: Tensor, source: Tensor) -> Tensor:
    return scatter(graph, x, axis, indices, source, "sum")


@lowers(aten.index_reduce.default)
def index_reduce(
    graph: Graph,
    x: Tensor,
    axis: int,
    indices: Tensor,
    source: Tensor,
    reduction: str,
    with_self: bool,
) -> Tensor:
    if indices.count == 0:
        return x
    x, source = (each.reshape(each.shape or [1]) for each in (x, source))
    positions = checked_positions(graph, indices, x.shape[axis], otherwise=NOWHERE)
    positions = positions.reshape(replaced([1] * x.rank, axis % x.rank, indices.count))
    result = _scatter(graph, x, axis % x.rank, positions, source, reduction, with_self)
    return result.reshape(graph.result.shape)


def _ranks_in(graph: Graph, mask: Tensor, count: sizes.Size, exactly: bool) -> Tensor:
    """For each place of a flat mask, how many before it are set; -1 where it is not set itself.

    The call fails if more than `count` are set, or if fewer are and it must be `exactly` that.
    In that case a count of 1 broadcasts.
    """
    totals = scan(graph, graph.cast(graph.share(mask), torch.int32), 0, operator.add, 0)

    def body(at: Coordinates) -> Expr:
        total = totals.at(at)
        failed = total > count
        if exactly:
            failed |= ~ex.inside(at[0] + 1, mask.count) & (total < count)
            failed &= ~ex.number(count, torch.int32).equals(1)
        rank = ex.where(mask.at(at), fn.minimum(total, count) - 1, -1)
        return ex.checked(rank, failed, schema.Fault.IndexOutOfRange)

    return graph.compute(mask.shape, [mask, totals], body)


@lowers(aten.masked_scatter.default)
def masked_scatter(graph: Graph, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    shape = graph.result.shape
    x, mask = (each.expand(shape).reshape([sizes.product(shape)]) for each in (x, mask))
    mask = graph.cast(mask, torch.bool)
    ranks = _ranks_in(graph, mask, source.count, exactly=False)
    if source.count == 0:
        return x.reshape(shape)
    return _overwrite(graph, x, ranks, source.reshape([source.count]), 0).reshape(shape)


def _without_leading_ones(values: Tensor, rank: int) -> Tensor:
    return values.reshape(values.shape[max(values.rank - rank, 0) :])


def _put_under_mask(
    graph: Graph, x: Tensor, axis: int, mask: Tensor, values: Tensor, adds: bool
) -> Tensor:
    flat = x.reshape([*x.shape[:axis], mask.count, *x.shape[axis + mask.rank :]])
    values = _without_leading_ones(values, flat.rank)
    values = values.reshape([*[1] * (flat.rank - values.rank), *values.shape])
    count, along = values.shape[axis], replaced([1] * flat.rank, axis, mask.count)
    require(count != 0, "it has no values to write")
    chosen = mask.reshape(along)
    if count != 1:
        ranks = _ranks_in(graph, mask.reshape([mask.count]), count, exactly=True).reshape(along)
        values = _overwrite(
            graph, flat, ranks, values.expand(replaced(flat.shape, axis, count)), axis
        )

    def put(old: Expr, new: Expr, is_set: Expr) -> Expr:
        return ex.where(is_set, old + new if adds else new, old)

    return graph.map(put, flat, values, chosen, shape=flat.shape).reshape(x.shape)


@lowers(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(
    graph: Graph, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, adds: bool
) -> Tensor:
    values = graph.convert(values, graph.result.declared)
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    if len(given) == 1 and given[0][1].dtype in (torch.bool, torch.uint8):
        mask = graph.cast(given[0][1], torch.bool)
        return _put_under_mask(graph, x, given[0][0], mask, values, adds)
    if any(each.count == 0 for _, each in given):
        return x
    selection = Selection(graph, x, indices, otherwise=NOWHERE)
    values = _without_leading_ones(values, len(selection.shape)).expand(selection.shape)
    rows, values = selection.rows(x), selection.gathered(values)
    if not adds and (updated := update_rows(graph, x, rows, selection.positions, values)):
        return updated
    positions = selection.positions.reshape([selection.positions.count, *[1] * (rows.rank - 1)])
    result = _scatter(graph, rows, 0, positions, values, "sum" if adds else None)
    return selection.from_rows(result)


@lowers(aten.put.default)
def put(graph: Graph, x: Tensor, indices: Tensor, values: Tensor, adds: bool) -> Tensor:
    flat, indices, values = (each.reshape([each.count]) for each in (x, indices, values))
    return index_put(graph, flat, [indices], values, adds).reshape(x.shape)


@lowers(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def embedding_bag(
    graph: Graph,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _scale_gradients: bool,
    mode: int,
    _sparse: bool,
    weights: Tensor | None,
    _has_end: bool,
    padding: int,
) -> list[Tensor | None]:
    require(not any(each.used for each in graph.results[1:]), "only its first result is lowered")
    (bags, width), count = graph.result.shape, indices.count
    zeros = Tensor.computed([bags + 1, width], lambda _: ex.number(0, table.dtype))
    if count == 0:
        return [zeros.narrow(0, 0, bags), None, None, None]
    rows = checked_positions(graph, indices.reshape([count]), table.shape[0])
    starts = checked_positions(graph, offsets, count + 1).reshape([1, offsets.count, 1])
    ones = Tensor.computed(starts.shape, lambda _: ex.number(1, torch.int32))
    opened = accumulate(graph, starts, ones, count + 1, operator.add, 0).reshape([count + 1])
    opened = scan(graph, opened.narrow(0, 0, count), 0, operator.add, 0)

    def bag_of(so_far: Expr, row: Expr) -> Expr:
        """What belongs in none goes to one more, which is dropped."""
        bag = ex.where(row.equals(padding), bags, fn.clamp(so_far - 1, 0, bags))
        return ex.checked(bag, so_far < 1, schema.Fault.IndexOutOfRange)

    positions = graph.map(bag_of, opened, rows, shape=(count,)).reshape([count, 1])
    row_of, table = graph.lookup(rows, table.shape[0]), graph.share(table)
    values = graph.compute(
        [count, width], [table, rows], lambda at: at_or(table, [row_of(at[:1]), at[1]], None)
    )
    if weights is not None:
        values = graph.map(operator.mul, values, weights.reshape([count, 1]), shape=values.shape)
    result = _scatter(graph, zeros, 0, positions, values, ("sum", "mean", "amax")[mode], mode == 0)
    return [result.narrow(0, 0, bags), None, None, None]
