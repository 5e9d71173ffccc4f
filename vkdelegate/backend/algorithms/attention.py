"""Attention: as a layer, and the two ways in which a target may compute that."""

import math
import operator
from collections.abc import Callable, Sequence

import torch

from vkdelegate.backend.algorithms.padding import at_or, join, pad_axis
from vkdelegate.backend.algorithms.products import batched_product
from vkdelegate.backend.algorithms.reductions import PEAK, attention_softmax, reduce
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.attention_kernels import Attention, AttentionLayer
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.expr import Expr, Load, Rewriter
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.kernel import SUM, View
from vkdelegate.backend.ir.tensor import Coordinates, Tensor, axes, replaced
from vkdelegate.edge import sizes

_FLOAT = torch.float32
# A mask's term below this leaves a key no weight beside one whose term is not.
_HIDDEN = -3e38

# Takes the product of a query and a key, and their coordinates: [..., query, key].
Score = Callable[[Expr, Coordinates], Expr]


def reads_a_cache(query: Tensor, key: Tensor, masked: bool) -> bool:
    """Whether it looks so: a few queries, or a mask, for keys that are not theirs."""
    rows, keys = query.shape[-2], key.shape[-2]
    return rows != keys and sizes.typical(keys) >= 16 and (masked or sizes.lowest(rows) <= 1)


def with_its_end(graph: Graph, mask: Tensor) -> tuple[Tensor, Expr]:
    """The mask as numbers to add, and how many keys it leaves of use to any query.

    Both are in one buffer, which takes one binding, and which layers with that mask share.
    """
    keys = mask.shape[-1]

    def make() -> Tensor:
        terms = mask
        if mask.dtype is torch.bool:
            terms = graph.map(
                lambda x: ex.where(x, ex.number(0, _FLOAT), -math.inf), mask, shape=mask.shape
            )
        graph.realize(terms)
        counts = graph.compute(
            mask.shape,
            [terms],
            lambda at: ex.where(terms.at(at) < _HIDDEN, 0, ex.Position(at[-1] + 1)),
        )
        ends = reduce(graph, counts, [mask.rank - 1], fn.maximum, 0)
        if mask.dtype is not torch.bool:
            # A row that is all the lowest float hides nothing.
            ends = graph.map(lambda end: ex.where(end.equals(0), keys, end), ends, shape=ends.shape)
        end = reduce(graph, ends, range(mask.rank), fn.maximum, 0)

        def body(at: Coordinates) -> Expr:
            return at_or(terms, at, end.at([ix.ZERO] * mask.rank).to(_FLOAT))

        shape = replaced(mask.shape, mask.rank - 1, sizes.round_up(keys + 1, 4))
        return graph.realize(graph.compute(shape, [terms], body), range(mask.rank))

    both = graph.once(("mask", mask.shape, mask.body), make)
    end = both.at([*[ix.ZERO] * (mask.rank - 1), ix.index(keys)])
    return both.narrow(-1, 0, keys), end.to(torch.int32)


def attend(
    graph: Graph, operands: Sequence[Tensor], score: Score, causal: bool, cached: bool, filled: Expr
) -> Tensor:
    """The query, key and value have the same batch axes. The rest is as in `AttentionLayer`."""
    query, key, value = (
        graph.realize(pad_axis(graph, x, -1, sizes.round_up(x.shape[-1], 4)), range(x.rank))
        for x in operands
    )
    *lead, queries, _ = query.shape
    stored = (sizes.product(lead[:-1]), queries, lead[-1] if lead else 1, value.shape[-1])
    output = graph.buffer(_FLOAT, sizes.product(stored), Role.SCRATCH)
    scores = score(SUM, axes((*lead, queries, key.shape[-2])))
    views = View.of(query), View.of(key), View.of(value)
    graph.add(AttentionLayer(output, scores, *views, causal, cached, filled, graph.operand_type))
    result = Tensor.stored_in(output, stored).move_axis(2, 1)
    return result.reshape([*lead, queries, stored[-1]]).narrow(-1, 0, operands[2].shape[-1])


def around_a_softmax(graph: Graph, layer: AttentionLayer) -> Tensor:
    """Two matrix products, with the scores in memory between them."""
    # Keys that nothing attends to fill the rows up, so that every length gets vector loads.
    padded, score = sizes.round_up(layer.keys, 4), layer.score.tensor()
    key, value = (pad_axis(graph, x.tensor(), -2, padded) for x in (layer.key, layer.value))
    products = batched_product(graph, layer.query.tensor(), key.move_axis(-1, -2))

    def scored(at: Coordinates) -> Expr:
        return Rewriter(known={SUM: products.at(at)})(at_or(score, at, -math.inf))

    scores = graph.realize(graph.compute(products.shape, [products], scored), range(products.rank))
    result = batched_product(graph, attention_softmax(graph, scores, [scores.rank - 1]), value)
    return result.move_axis(-3, -2) if result.rank > 2 else result


def _heads_per_key(key: Tensor, value: Tensor) -> int:
    """How many neighbouring heads read the same keys and values."""
    heads = key.shape[-3] if key.rank > 2 else 1
    for group in range(heads if isinstance(heads, int) else 1, 1, -1):
        if heads % group == 0:
            member = ix.variable("member", group)
            head = ix.variable("head", heads // group) * group + member
            elements = [x.at(replaced(axes(x.shape), x.rank - 3, head)) for x in (key, value)]
            if not any(member.atom in element.variables for element in elements):
                return group
    return 1


def _in_vectors(graph: Graph, operand: View) -> Tensor:
    """A narrow cache stays where it is."""
    x = operand.tensor()
    return graph.in_vectors(x, x.rank - 1) if isinstance(operand.element, Load) else x


def fused(graph: Graph, layer: AttentionLayer, parts: int, widest: int, template: str) -> Tensor:
    """Kernels that never store the scores, over so many parts of the keys. Each takes up to
    `widest` columns of the values."""
    query, key, value = (_in_vectors(graph, x) for x in (layer.query, layer.key, layer.value))
    step = sizes.round_up(sizes.ceil_divide(layer.width, sizes.ceil_divide(layer.width, widest)), 4)
    results = []
    for first in range(0, layer.width, step):
        columns = value.narrow(-1, first, min(step, layer.width - first))
        results.append(_in_one_kernel(graph, layer, [query, key, columns], parts, template))
    return join(graph, results, results[0].rank - 1)


def _in_one_kernel(
    graph: Graph, layer: AttentionLayer, operands: Sequence[Tensor], parts: int, template: str
) -> Tensor:
    query, key, value = operands
    *lead, queries, depth = query.shape
    (keys, width), all_heads = value.shape[-2:], lead[-1] if lead else 1
    outer = sizes.product(lead[:-1])
    stored = (outer, parts, queries, all_heads, width + 4 * (parts > 1))
    output = graph.buffer(torch.float32, sizes.product(stored), Role.SCRATCH)

    def kernel() -> Attention:
        group = _heads_per_key(key, value)
        heads, rows = sizes.floor_divide(all_heads, group), sizes.normal(queries * group)
        batches, each_key = sizes.normal(outer * heads), ix.variable("keys", keys)
        *first, head = ix.unflatten(ix.variable("batches", batches), (*lead[:-1], heads))
        row, member = ix.unflatten(ix.variable("rows", rows), (queries, group))
        own, shared = ([*first, h][: len(lead)] for h in (head * group + member, head * group))
        term, column = ix.variable("depth", depth), ix.variable("columns", width)
        elements = (
            query.at([*own, row, term]),
            key.at([*shared, each_key, term]),
            value.at([*shared, each_key, column]),
        )
        counts = batches, heads, rows, keys, depth, width, parts
        result = layer.score.tensor().at([*own, row, each_key])
        return Attention(
            output,
            result,
            *counts,
            *elements,
            layer.causal,
            group,
            layer.filled,
            layer.operand_type,
            template=template,
        )

    starts = [load for load in ex.loads(key.body) if _is_a_start(load)]
    if starts and not graph.limits.can_bind(kernel().reads):
        query, start = _behind(graph, starts[0], query)
        moved = Rewriter(known={starts[0]: start})
        key, value = (View(x.shape, moved(x.body)).tensor() for x in (key, value))
    if not graph.limits.can_bind(kernel().reads):
        key, value = _side_by_side(graph, key, value)
    graph.add(kernel())
    result = Tensor.stored_in(output, stored)
    return _merged(graph, result, width) if parts > 1 else result


def _is_a_start(load: Load) -> bool:
    """Whether it gives the first slot of a ring."""
    return load.buffer.count == 1 and load.dtype is torch.int32


def _behind(graph: Graph, start: Expr, x: Tensor) -> tuple[Tensor, Expr]:
    """`x` behind that number in one buffer, which takes one binding."""
    flat, shape = x.reshape([x.count]), (sizes.normal(x.count + 4),)
    both = Tensor.computed(shape, lambda at: at_or(flat, [at[0] - 4], start.to(_FLOAT)))
    both = Tensor.stored_in(graph.write(both), shape)
    return both.narrow(0, 4, x.count).reshape(x.shape), both.at([ix.ZERO]).to(torch.int32)


def _side_by_side(graph: Graph, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Both in one buffer, which takes one binding."""
    seam, axis = first.shape[-1], first.rank - 1

    def body(at: Coordinates) -> Expr:
        return at_or(first, at, at_or(second, replaced(at, axis, at[axis] - seam), None))

    shape = replaced(first.shape, axis, sizes.normal(seam + second.shape[-1]))
    both = Tensor.stored_in(graph.write(Tensor.computed(shape, body)), shape)
    return both.narrow(axis, 0, seam), both.narrow(axis, seam, second.shape[-1])


def _merged(graph: Graph, partial: Tensor, width: int) -> Tensor:
    """Each part has its sums, its greatest score and its total weight, relative to that score."""

    def body(at: Coordinates) -> Expr:
        def of_parts(column: ix.Index) -> list[Expr]:
            return [partial.at([at[0], ix.index(n), *at[2:4], column]) for n in range(parts)]

        peaks, totals = of_parts(ix.index(width)), of_parts(ix.index(width + 1))
        peak = fn.fold(PEAK.combine, peaks)
        peak = ex.where(fn.is_inf(peak) & (peak < 0), 0, peak)
        weights = [fn.exp(each - peak) for each in peaks]
        total, summed = (
            fn.fold(operator.add, list(map(operator.mul, terms, weights)))
            for terms in (totals, of_parts(at[4]))
        )
        return summed * ex.where(total.equals(0), 0, 1 / total)

    outer, parts, rows, heads, _ = partial.shape
    merged = graph.compute([outer, 1, rows, heads, width], [partial], body)
    return graph.realize(merged, range(merged.rank))
