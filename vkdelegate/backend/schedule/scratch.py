"""Packs a partition's intermediates by lifetime into a few blocks of scratch."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.calls import Call
from vkdelegate.backend.schedule.band_loops import band_loops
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
    """What a loop over bands reads from before it, it needs until after its end."""
    last = {buffer: time for time, call in enumerate(calls) for buffer in call.reads}
    for loop in band_loops(calls):
        inside = [calls[time] for time in loop.times]
        written = {buffer for call in inside for buffer in call.outputs}
        for buffer in {buffer for call in inside for buffer in call.reads} - written:
            last[buffer] = max(last[buffer], loop.times.stop)
    return last


def _first_writes(calls: Sequence[Call]) -> dict[Buffer, int]:
    """For the results of such loops, which grow from the first band on."""
    return {calls[each.times[-1]].outputs[0]: each.times[0] for each in band_loops(calls)}


def plan_scratch(calls: Sequence[Call], options: PlanOptions) -> ScratchPlan:
    last_read, first_write = _last_reads(calls), _first_writes(calls)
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
            span = spans.setdefault(owners[output], [first_write.get(output, time), time])
            span[1] = last_read.get(output, time)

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


# A sum of sizes: the fixed bytes, and then how often each of the plan's symbolic sizes occurs.
_Sum = tuple[int, ...]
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
    units = (1, *dict.fromkeys(nbytes for nbytes in padded if not isinstance(nbytes, int)))
    weights = [_planning_size(unit) for unit in units]
    own = {unit: tuple(int(each is unit) for each in units) for unit in units[1:]}

    def greatest(buffers: Iterable[int]) -> list[_Sum]:
        return _greatest(dict.fromkeys(end for n in buffers for end in ends[n]), weights)

    neighbours = allocation.conflicts(lifetimes)
    offsets: list[Size] = [0] * len(padded)
    ends: dict[int, list[_Sum]] = {}
    for index in sorted(range(len(padded)), key=packing.places.__getitem__):
        block, nbytes = packing.places[index][0], padded[index]
        starts = greatest(
            n for n in neighbours[index] if n in ends and packing.places[n][0] == block
        )
        offsets[index] = _expression(tuple(starts), units)
        added = (nbytes, *[0] * len(own)) if isinstance(nbytes, int) else own[nbytes]
        ends[index] = [tuple(map(operator.add, start, added)) for start in starts]
    blocks = [
        _expression(tuple(greatest(n for n in ends if packing.places[n][0] == block)), units)
        for block in range(len(packing.arenas))
    ]
    return offsets, blocks


def _is_within(a: _Sum, b: _Sum) -> bool:
    return all(map(operator.le, a, b))


def _greatest(sums: Iterable[_Sum], weights: Sequence[int]) -> list[_Sum]:
    """A few sums, of which the greatest is never below any of these."""

    def excess(pair: tuple[_Sum, _Sum]) -> int:
        """Roughly how many bytes the least sum that is above both adds to the greater."""
        gaps = [(a - b) * weight for a, b, weight in zip(*pair, weights, strict=True)]
        return min(sum(gap for gap in gaps if gap > 0), -sum(gap for gap in gaps if gap < 0))

    kept: list[_Sum] = []
    for candidate in sums:
        if not any(_is_within(candidate, other) for other in kept):
            kept = [other for other in kept if not _is_within(other, candidate)] + [candidate]
    while len(kept) > _MOST_SUMS:
        # The two that differ least give way to one that is above both. A Max of them all would
        # nest in later sums, and double their length each time.
        above = tuple(map(max, *min(itertools.combinations(kept, 2), key=excess)))
        kept = [other for other in kept if not _is_within(other, above)] + [above]
    return kept or [(0,) * len(weights)]


@functools.lru_cache(maxsize=1024)
def _expression(sums: tuple[_Sum, ...], units: tuple[Size, ...]) -> Size:
    return greatest_size(
        [sum(n * unit for n, unit in zip(each, units, strict=True) if n) for each in sums]
    )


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
            or (buffer in call.reads and not call.may_overwrite(buffer, output))
        }
        for time, call in enumerate(calls)
        for output in call.outputs
        if output.role is Role.OUTPUT
    }
