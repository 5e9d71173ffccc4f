"""Removes dead kernels, and makes pointwise kernels the epilogues of those that feed them."""

import dataclasses
from collections import Counter

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.expr import Rewriter
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.kernel import Kernel, Matmul, Pointwise, Rows, can_bind
from vkdelegate.edge import sizes


def _live(kernels: list[Kernel]) -> list[Kernel]:
    needed: set[Buffer] = set()
    live = []
    for kernel in reversed(kernels):
        wanted = kernel.output.role is Role.OUTPUT or ex.has_checks(*kernel.expressions)
        if kernel.output in needed or (wanted and kernel.output.count != 0):
            live.append(kernel)
            needed.update(kernel.reads)
    return live[::-1]


def _spreads_totals(producer: Rows, consumer: Pointwise, place: Index) -> bool:
    """Whether each row's total goes to that row's elements, as in a norm that is spelled out."""
    return (
        not producer.per_element
        and sizes.lowest(producer.length) > 1
        and consumer.output.count == sizes.product((producer.row_count, producer.length))
        and place is consumer.position // producer.length
    )


def _merged(graph: Graph, producer: Kernel, consumer: Pointwise) -> Kernel | None:
    """One kernel that does both, where each element of the second needs one of the first."""
    between = producer.output
    places = {load.index for load in ex.loads(consumer.result) if load.buffer is between}
    if len(places) != 1 or ex.stands_alone(*producer.expressions, consumer.result):
        return None
    (place,) = places
    one_each, value = between.count == consumer.output.count, producer.result
    base: Kernel = producer
    if one_each and isinstance(producer, Pointwise):
        # It can compute its elements in whatever order the consumer reads them.
        base, moved = consumer, {}
        value = Rewriter({producer.position: place})(producer.result)
    elif consumer.output.dtype is not torch.float32:
        return None
    elif isinstance(producer, Matmul) and ex.is_bulky(consumer.result):
        return None  # a copy for each sum of a tile takes drivers many seconds to compile
    elif one_each and place is consumer.position and isinstance(producer, Rows | Matmul):
        moved = {place: producer.written}
    elif isinstance(producer, Rows) and _spreads_totals(producer, consumer, place):
        base = dataclasses.replace(producer, per_element=True)
        moved = {consumer.position: base.written}
    else:
        return None
    result = Rewriter(moved, lambda x: value if x.buffer is between else x)(consumer.result)
    operators = tuple(dict.fromkeys(producer.operators + consumer.operators))
    merged = dataclasses.replace(base, output=consumer.output, result=result, operators=operators)
    return merged if graph.fits(result) and can_bind(merged.reads, graph.target) else None


def fuse(graph: Graph) -> list[Kernel]:
    """A merged kernel stands where its consumer stood, when all that it reads is ready."""
    kernels = _live(graph.kernels)
    readers = Counter(buffer for kernel in kernels for buffer in kernel.reads)
    writers: dict[Buffer, Kernel] = {}  # in the order in which they run
    for kernel in kernels:
        for buffer in reversed(kernel.reads) if isinstance(kernel, Pointwise) else ():
            if buffer.role is not Role.SCRATCH or readers[buffer] > 1:
                continue
            if isinstance(kernel, Pointwise) and (
                merged := _merged(graph, writers[buffer], kernel)
            ):
                readers.subtract([*kernel.reads, *writers.pop(buffer).reads])
                readers.update(merged.reads)
                kernel = merged
        writers[kernel.output] = kernel
    return list(writers.values())
