"""Packs blocks of memory by their lifetimes. Knows nothing of graphs."""

import heapq
import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

# The largest offset alignment that a device may ask for.
ALIGNMENT = 256
# The largest allocation that every device allows, and the largest that the runtime makes.
GUARANTEED_BYTES = 1 << 30
LOADABLE_BYTES = 1 << 36
# Leaves room for the runtime's padding.
ARENA_LIMIT = GUARANTEED_BYTES - (1 << 20)
# Follows each block when a plan is being debugged.
GUARD_BYTES = 256


@dataclass(frozen=True)
class PlanOptions:
    reuse: bool = True
    # Guard bytes after each block, checked when it dies, and poison in what is dead.
    debug: bool = False

    @classmethod
    def from_environment(cls) -> "PlanOptions":
        return cls(os.environ.get("VKD_REUSE") != "0", os.environ.get("VKD_DEBUG_MEMORY") == "1")


@dataclass(frozen=True)
class Lifetime:
    nbytes: int
    first: int
    last: int  # inclusive

    @property
    def padded(self) -> int:
        return align(self.nbytes)


@dataclass(frozen=True)
class Packing:
    places: list[tuple[int, int]]  # (arena, offset) per lifetime
    arenas: list[int]  # bytes of each


def align(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def peak_bytes(lifetimes: Sequence[Lifetime]) -> int:
    """The largest sum of bytes alive at one moment, which no plan can beat."""
    changes: dict[int, int] = defaultdict(int)
    for lifetime in lifetimes:
        changes[lifetime.first] += lifetime.padded
        changes[lifetime.last + 1] -= lifetime.padded
    return max(itertools.accumulate(changes[time] for time in sorted(changes)), default=0)


def conflicts(lifetimes: Sequence[Lifetime]) -> list[list[int]]:
    """For each lifetime, the others that are alive at some moment of it."""
    found: list[list[int]] = [[] for _ in lifetimes]
    alive: list[tuple[int, int]] = []
    for index in sorted(range(len(lifetimes)), key=lambda i: lifetimes[i].first):
        while alive and alive[0][0] < lifetimes[index].first:
            heapq.heappop(alive)
        for _, other in alive:
            found[index].append(other)
            found[other].append(index)
        heapq.heappush(alive, (lifetimes[index].last, index))
    return found


# No one greedy order is best for all graphs, so each is tried.
_ORDERS: tuple[Callable[[Lifetime], tuple[int, int]], ...] = (
    lambda life: (-life.nbytes, life.first),
    lambda life: (-life.nbytes * (life.last - life.first + 1), life.first),
    lambda life: (life.first, -life.nbytes),
    lambda life: (-life.last, -life.nbytes),
)


def pack(lifetimes: Sequence[Lifetime], limit: int = ARENA_LIMIT) -> Packing:
    """Gives lifetimes that overlap in time ranges that do not, in arenas of at most `limit` bytes.

    A block that is larger than that has an arena to itself.
    """
    neighbours, floor = conflicts(lifetimes), peak_bytes(lifetimes)
    tried: list[Packing] = []
    for key in _ORDERS:
        order = sorted(range(len(lifetimes)), key=lambda index: key(lifetimes[index]))
        tried.append(_first_fit(lifetimes, neighbours, order, limit))
        if sum(tried[-1].arenas) == floor:
            break
    return min(tried, key=lambda packing: sum(packing.arenas))


def _first_fit(
    lifetimes: Sequence[Lifetime], neighbours: list[list[int]], order: list[int], limit: int
) -> Packing:
    places: dict[int, tuple[int, int]] = {}
    arenas: dict[int, int] = defaultdict(int)
    for index in order:
        nbytes = lifetimes[index].padded
        taken = sorted((*places[n], lifetimes[n].padded) for n in neighbours[index] if n in places)
        for arena in itertools.count():
            offset = 0
            for start, length in (block[1:] for block in taken if block[0] == arena):
                if start - offset >= nbytes:
                    break
                offset = max(offset, start + length)
            if offset == 0 or offset + nbytes <= limit:
                break
        places[index] = arena, offset
        arenas[arena] = max(arenas[arena], offset + nbytes)
    return Packing([places[i] for i in range(len(lifetimes))], [arenas[a] for a in sorted(arenas)])


def share_slots(lifetimes: Sequence[Lifetime]) -> list[int]:
    """For blocks whose sizes only a run can tell: a slot each, shared with those of other times."""
    neighbours = conflicts(lifetimes)
    slots: dict[int, int] = {}
    for index in sorted(range(len(lifetimes)), key=lambda i: -lifetimes[i].nbytes):
        taken = {slots.get(other) for other in neighbours[index]}
        slots[index] = next(slot for slot in itertools.count() if slot not in taken)
    return [slots[index] for index in range(len(lifetimes))]
