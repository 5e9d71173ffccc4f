"""Packs a partition's intermediates by lifetime into a few blocks of scratch."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.calls import Call
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size
from vkdelegate.edge.torch_private import sympy_functions
from vkdelegate.passes import allocation
from vkdelegate.passes.allocation import ALIGNMENT, GUARD_BYTES, Lifetime, PlanOptions


@dataclass(frozen=True)
class Allocation:
    """The memory of an intermediate, and of those that overwrite it in turn."""

    block: int
    offset: Size
    nbytes: Size  # with padding and guard bytes
    first: int  # the kernels between which it is in use
    last: int


@dataclass(frozen=True)
class ScratchPlan:
    places: dict[Buffer, Allocation]
    blocks: list[Size]
    live_bytes: int  # the most at one moment, at the largest sizes


def _last_reads(calls: Sequence[Call]) -> dict[Buffer, int]:
    return {buffer: time for time, call in enumerate(calls) for buffer in call.reads}


def plan_scratch(calls: Sequence[Call], options: PlanOptions) -> ScratchPlan:
    last_read = _last_reads(calls)
    owners: dict[Buffer, Buffer] = {}
    spans: dict[Buffer, list[int]] = {}
    for time, call in enumerate(calls):
        dying = [b for b in call.reads if b.role is Role.SCRATCH and last_read[b] == time]
        for output in (each for each in call.outputs if each.role is Role.SCRATCH):
            taken = next(
                (b for b in dying if options.reuse and call.may_overwrite(b, output)), None
            )
            owners[output] = output if taken is None else owners[taken]
            dying = [buffer for buffer in dying if buffer is not taken]
            spans.setdefault(owners[output], [time, time])[1] = last_read.get(output, time)

    padded = [sizes.round_up(b.nbytes, ALIGNMENT) + GUARD_BYTES * options.debug for b in spans]
    lifetimes = [
        Lifetime(_planning_size(nbytes), *(span if options.reuse else (0, 0)))
        for nbytes, span in zip(padded, spans.values(), strict=True)
    ]
    packing = allocation.pack(lifetimes)
    offsets, blocks = _follow_sizes(padded, lifetimes, packing)
    allocations = {
        owner: Allocation(block, offset, nbytes, span[0], span[1])
        for (owner, span), (block, _), offset, nbytes in zip(
            spans.items(), packing.places, offsets, padded, strict=True
        )
    }
    places = {buffer: allocations[owner] for buffer, owner in owners.items()}
    return ScratchPlan(places, blocks, allocation.peak_bytes(lifetimes))


def _planning_size(nbytes: Size) -> int:
    highest = sizes.highest(nbytes)
    return max(sizes.typical(nbytes) if math.isinf(highest) else int(highest), 1)


# A sum of sizes: how often each symbolic one occurs, and under None the fixed bytes.
_Sum = Counter[Size]
_MOST_SUMS = 8


def _follow_sizes(
    padded: Sequence[Size], lifetimes: Sequence[Lifetime], packing: allocation.Packing
) -> tuple[list[Size], list[Size]]:
    """The offsets and the blocks' sizes, as expressions of the actual sizes.

    Each buffer starts where the last of those ends that lay below it in the packing and live with
    it. That is sound at every size. At the largest it needs no more than the packing did, unless
    there are very many different sizes.
    """
    if all(isinstance(nbytes, int) for nbytes in padded):
        return [offset for _, offset in packing.places], list(packing.arenas)
    neighbours = allocation.conflicts(lifetimes)
    offsets: list[Size] = [0] * len(padded)
    ends: dict[int, list[_Sum]] = {}
    for index in sorted(range(len(padded)), key=packing.places.__getitem__):
        block, nbytes = packing.places[index][0], padded[index]
        below = [n for n in neighbours[index] if n in ends and packing.places[n][0] == block]
        starts = _greatest([end for n in below for end in ends[n]])
        offsets[index] = _expression(starts)
        own = Counter({None: nbytes} if isinstance(nbytes, int) else {nbytes: 1})
        ends[index] = [start + own for start in starts]
    blocks = [
        _expression(_greatest([e for n in ends if packing.places[n][0] == block for e in ends[n]]))
        for block in range(len(packing.arenas))
    ]
    return offsets, blocks


def _greatest(sums: list[_Sum]) -> list[_Sum]:
    """A few sums, of which the greatest is never below any of these."""
    kept: list[_Sum] = []
    for candidate in sums:
        if not any(candidate <= other for other in kept):
            kept = [other for other in kept if not other <= candidate] + [candidate]
    while len(kept) > _MOST_SUMS:
        # The two that differ least give way to one that is above both. A Max of them all would
        # nest in later sums, and double their length each time.
        a, b = min(itertools.combinations(kept, 2), key=lambda pair: _excess(*pair))
        kept = [other for other in kept if not other <= a | b] + [a | b]
    return kept or [Counter()]


def _excess(a: _Sum, b: _Sum) -> int:
    """Roughly how many bytes the least sum that is above both adds to the greater."""
    return min(
        sum(count * (1 if size is None else _planning_size(size)) for size, count in more.items())
        for more in (a - b, b - a)
    )


def _expression(sums: list[_Sum]) -> Size:
    totals = [
        sum(count * (1 if size is None else size) for size, count in each.items()) for each in sums
    ]
    return greatest_size(totals)


def greatest_size(candidates: Sequence[Size]) -> Size:
    return _max(tuple(dict.fromkeys(candidates)))


@functools.lru_cache(maxsize=1024)
def _max(candidates: tuple[Size, ...]) -> Size:
    if len(candidates) == 1 or all(isinstance(candidate, int) for candidate in candidates):
        return max(candidates) if len(candidates) > 1 else candidates[0]
    return sympy_functions.Max(*candidates, evaluate=False)


def inputs_in_use(calls: Sequence[Call]) -> dict[int, set[int]]:
    """For each output, by its position in the call: the inputs that it must not overwrite."""
    last_read = _last_reads(calls)
    inputs = [buffer for buffer in last_read if buffer.role in (Role.INPUT, Role.STATE)]
    return {
        output.position: {
            buffer.position
            for buffer in inputs
            if last_read[buffer] > time
            or (last_read[buffer] == time and not call.may_overwrite(buffer, output))
        }
        for time, call in enumerate(calls)
        for output in call.outputs
        if output.role is Role.OUTPUT
    }
