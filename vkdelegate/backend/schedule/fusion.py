"""Removes dead kernels, and merges pointwise kernels with those that feed them or read them."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.buffer import Buffer, Limits, Role
from vkdelegate.backend.ir.calls import Call, Catalog, Origin
from vkdelegate.backend.ir.expr import Rewriter
from vkdelegate.backend.ir.graph import fits
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.kernel import Kernel, Pointwise, Rows, Scatter, Store
from vkdelegate.backend.ir.matmul_kernels import Matmul
from vkdelegate.backend.schedule.selection import inlined
from vkdelegate.edge import sizes

# Takes a producer, its consumer and the limits. Gives the kernel that does both, or none.
_Rule = Callable[[Kernel, Kernel, Limits], list[Kernel]]


def live(calls: Sequence[Call]) -> list[Call]:
    needed: set[Buffer] = set()
    kept = []
    for call in reversed(calls):
        output = call.outputs[0]
        wanted = output.role is Role.OUTPUT or call.form.kernel.has_checks
        if output in needed or (wanted and output.count != 0):
            kept.append(call)
            needed.update(call.reads)
    return kept[::-1]


def _spreads_totals(producer: Rows, consumer: Pointwise, place: Index) -> bool:
    """Whether each row's total goes to that row's elements, as in a norm that is spelled out."""
    return (
        not producer.per_element
        and sizes.lowest(producer.length) > 1
        and consumer.output.count == sizes.product((producer.row_count, producer.length))
        and place is consumer.position // producer.length
    )


def _place_read(producer: Kernel, consumer: Kernel) -> Index | None:
    """The one element of the producer that each of a pointwise consumer needs, if they can share a
    shader."""
    if not isinstance(consumer, Pointwise) or ex.stands_alone(
        *producer.expressions, consumer.result
    ):
        return None
    places = {load.index for load in consumer.loads if load.buffer is producer.output}
    return places.pop() if len(places) == 1 else None


def _takes_epilogue(producer: Kernel, consumer: Kernel) -> bool:
    # A copy of a bulky function for each accumulator takes drivers many seconds to compile.
    is_slow = isinstance(producer, Matmul) and ex.is_bulky(consumer.result)
    is_able = isinstance(producer, Rows | Matmul) and consumer.output.dtype is torch.float32
    return is_able and not is_slow


def _if_it_fits(merged: Kernel, limits: Limits) -> list[Kernel]:
    is_small = fits(limits, *(store.value for store in merged.stores))
    return [merged] if is_small and limits.can_bind(merged.reads, len(merged.outputs)) else []


def _as_epilogue(producer: Kernel, consumer: Kernel, limits: Limits) -> list[Kernel]:
    if (place := _place_read(producer, consumer)) is None:
        return []
    assert isinstance(consumer, Pointwise)
    between, value, base = producer.output, producer.result, producer
    one_each = between.count == consumer.output.count
    if one_each and isinstance(producer, Pointwise):
        # It can compute its elements in whatever order the consumer reads them.
        base, moved = consumer, {}
        value = Rewriter({producer.position: place})(producer.result)
    elif not _takes_epilogue(producer, consumer):
        return []
    elif one_each and place is consumer.position:
        moved = {place: producer.written}
    elif isinstance(producer, Rows) and _spreads_totals(producer, consumer, place):
        base = dataclasses.replace(producer, per_element=True)
        moved = {consumer.position: base.written}
    else:
        return []
    result = Rewriter(moved, lambda x: value if x.buffer is between else x)(consumer.result)
    return _if_it_fits(dataclasses.replace(base, output=consumer.output, result=result), limits)


def _unspilled(producer: Kernel, consumer: Kernel, limits: Limits) -> list[Kernel]:
    """Undoes a cut that only a device with fewer bindings needs."""
    if (
        not (isinstance(producer, Pointwise) and producer.is_spill)
        or not isinstance(consumer, Pointwise | Rows | Scatter)
        # A load from an empty tensor is kept in range, but the loads that compute it would not be.
        or sizes.lowest(producer.output.count) < 1
    ):
        return []
    merged = inlined(producer, consumer)
    is_small = fits(limits, *merged.expressions)
    return [merged] if is_small and limits.can_bind(merged.reads, 1 + merged.has_checks) else []


def _without_the_buffer(producer: Kernel, consumer: Kernel, limits: Limits) -> list[Kernel]:
    return _as_epilogue(producer, consumer, limits) or _unspilled(producer, consumer, limits)


def _with_both_outputs(producer: Kernel, consumer: Kernel, limits: Limits) -> list[Kernel]:
    """Where the producer's output is needed later too."""
    place = _place_read(producer, consumer)
    if (
        place is None
        or place is not consumer.position
        or producer.output.count != consumer.output.count
        or consumer.side_outputs
        or any(store.buffer in consumer.reads for store in producer.side_outputs)
        or not (isinstance(producer, Pointwise) or _takes_epilogue(producer, consumer))
        or (isinstance(producer, Rows) and producer.scan)
        # Paging knows only kernels with one output.
        or any(
            sizes.highest(access.buffer.nbytes) > limits.window_bytes
            for access in (*producer.accesses, *consumer.accesses)
        )
    ):
        return []
    between, kept = producer.output, Store(producer.output, producer.result)
    moved = Rewriter({place: producer.written}, lambda x: kept.value if x.buffer is between else x)
    merged = dataclasses.replace(
        producer,
        output=consumer.output,
        result=moved(consumer.result),
        side_outputs=(kept, *producer.side_outputs),
    )
    return _if_it_fits(merged, limits)


class _Fuser:
    """A merged kernel stands where its consumer stood, when all that it reads is ready."""

    def __init__(self, catalog: Catalog, limits: Limits) -> None:
        self._catalog, self._limits = catalog, limits

    def _merged(self, rule: _Rule, producer: Call, consumer: Call) -> Call | None:
        for merged in self._catalog.apply(rule, [producer, consumer], self._limits):
            named = consumer if isinstance(producer.form.kernel, Pointwise) else producer
            operators = dict.fromkeys(producer.origin.operators + consumer.origin.operators)
            merged.origin = Origin(named.origin.label, tuple(operators))
            return merged
        return None

    def remove_buffers(self, calls: Sequence[Call]) -> list[Call]:
        """Merges a kernel into its only reader."""
        readers = Counter(buffer for call in calls for buffer in call.reads)
        writers: dict[Buffer, Call] = {}  # in the order in which they run
        for call in calls:
            pending = list(call.reads)
            while pending:
                buffer = pending.pop()
                if buffer.role is not Role.SCRATCH or readers[buffer] != 1 or buffer not in writers:
                    continue
                if merged := self._merged(_without_the_buffer, writers[buffer], call):
                    readers.subtract([*call.reads, *writers.pop(buffer).reads])
                    readers.update(merged.reads)
                    call = merged
            writers[call.outputs[0]] = call
        return list(writers.values())

    def share_dispatches(self, calls: Sequence[Call]) -> list[Call]:
        """Merges a kernel into the next, if that reads it. Both outputs are written."""
        kept: list[Call] = []
        for call in calls:
            follows = kept and kept[-1].outputs[0] in call.reads
            if (
                follows
                and kept[-1].outputs[0].role is not Role.RESIDENT
                and (merged := self._merged(_with_both_outputs, kept[-1], call))
            ):
                kept[-1] = merged
            else:
                kept.append(call)
        return kept


def fuse(catalog: Catalog, calls: Sequence[Call], limits: Limits) -> list[Call]:
    fuser = _Fuser(catalog, limits)
    return fuser.share_dispatches(fuser.remove_buffers(live(calls)))
