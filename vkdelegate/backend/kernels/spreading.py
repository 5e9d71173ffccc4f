"""Finds the elements of a pointwise kernel that one invocation should compute together, since they
share loads and terms: neighbouring pixels under a window, or the entries of a small transform."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.expr import Expr, Rewriter
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.kernel import Pointwise
from vkdelegate.backend.ir.operations import Operation
from vkdelegate.backend.targets import Target
from vkdelegate.edge import sizes

# In terms of arithmetic.
_LOAD, _STORE = 8, 16
_LEAST_LOADS = 6
_LONGEST, _MOST_GROUPS = 8, 36
# A larger shader must be faster by this factor to be worth its compiling.
_GAIN = 1.15
# And by this one to be worth more groups than its target likes.
_NEEDED_GAIN = 2.5
# All entries of a transform have at most so many times the loads of one.
_TRANSFORM_LOADS = 1.5

# An output, the number of a group of four elements in it, and their values.
Group = tuple[Buffer, Index, list[Expr]]


@dataclass(frozen=True, order=True)
class Spread:
    """So many groups of four elements, `stride` groups apart."""

    stride: int
    count: int


_SQUARE = Spread(1, 4)


class Layout:
    """The groups of a kernel's output, as one invocation sees them."""

    def __init__(self, kernel: Pointwise, spreads: Sequence[Spread]) -> None:
        self._kernel = kernel
        # What tells invocations apart, slowest first; and the places in each spread.
        self.variables: list[Index] = []
        self._places: list[Index] = []
        self._group, above = ix.ZERO, sizes.floor_divide(kernel.output.count, 4)
        self.count, extents = math.prod(spread.count for spread in spreads), []
        for number, spread in enumerate([*sorted(spreads, reverse=True), Spread(1, 1)]):
            step = spread.stride * spread.count
            extents.append(sizes.floor_divide(above, step))
            self.variables.append(ix.variable(f"group{number}", extents[-1]))
            self._places.append(ix.variable(f"place{number}", spread.count))
            self._group += self.variables[-1] * step + self._places[-1] * spread.stride
            above = spread.stride
        self.shape = tuple(extents)
        self._counts = tuple(place.high + 1 for place in self._places)

    def results(self, lanes: int = 4) -> Iterator[Group]:
        """Each group that an invocation takes, with the values of its first lanes."""
        return self._at(map(ix.index, range(self.count)), lanes)

    def results_at(self, member: Index) -> Iterator[Group]:
        """The same for one of them, by its number."""
        return self._at([member], 4)

    def _at(self, members: Iterable[Index], lanes: int) -> Iterator[Group]:
        kernel = self._kernel
        first = [Rewriter({kernel.position: self._group * 4 + n}) for n in range(lanes)]
        general = [(each.buffer, [lane(each.value) for lane in first]) for each in kernel.stores]
        for member in members:
            fixed = Rewriter(
                dict(zip(self._places, ix.unflatten(member, self._counts), strict=True))
            )
            for output, values in general:
                yield output, fixed.index(self._group), list(map(fixed, values))


def _can_join(spread: Spread, others: Sequence[Spread], groups: int) -> bool:
    ordered = [*sorted([spread, *others]), Spread(groups, 1)]
    return all(b.stride % (a.stride * a.count) == 0 for a, b in itertools.pairwise(ordered))


def _load_count(kernel: Pointwise, spreads: Sequence[Spread]) -> int:
    results = Layout(kernel, spreads).results(lanes=1)
    return len(ex.loads(*(value for _, _, values in results for value in values)))


def _size(term: Expr) -> int:
    """A maximum that heeds NaN is several instructions."""
    is_extreme = isinstance(term, ex.Op) and term.operation in (Operation.MAX, Operation.MIN)
    return 8 if is_extreme and term.dtype.is_floating_point else 1


def _transposes_squares(kernel: Pointwise) -> bool:
    """Whether it packs weights so that four groups in a row come from four loads of vectors."""
    is_copy = kernel.output.role is Role.RESIDENT and isinstance(kernel.result, ex.Load)
    if not is_copy or kernel.output.count % 16:
        return False
    values = [value for _, _, lanes in Layout(kernel, [_SQUARE]).results() for value in lanes]
    loads = ex.loads(*values)
    return len({x.index // 4 for x in loads}) <= 4 and not any((x.index % 4).terms for x in loads)


def spreads_for(kernel: Pointwise, target: Target) -> list[Spread]:
    count, tuning = kernel.output.count, target.tuning.pointwise
    if tuning.spread_terms and _transposes_squares(kernel):
        return [_SQUARE]
    enough = len(ex.loads(kernel.result)) >= _LEAST_LOADS
    if not (tuning.spread_terms and enough and isinstance(count, int) and count % 4 == 0):
        return []
    # Half the device's invocations hide its latencies, if each has several loads under way.
    filling = count // max(2 * target.capabilities.width, 1)
    (cost, usual), (least, widest) = (
        _search(kernel, tuning.spread_terms, most)
        for most in (min(tuning.most_groups, filling), _MOST_GROUPS)
    )
    # The entries of a transform, each of which has most of the others' terms, stay together.
    is_transform = _NEEDED_GAIN * least < cost and (
        _load_count(kernel, widest) <= _TRANSFORM_LOADS * _load_count(kernel, [])
    )
    return widest if is_transform else usual


@functools.lru_cache(maxsize=256)
def _search(kernel: Pointwise, most_terms: int, most_groups: int) -> tuple[float, list[Spread]]:
    """The best and their cost. `most_terms` bounds the shader, per element of a group of four."""
    count = kernel.output.count
    indices = [term.index for term in ex.walk(kernel.result) if isinstance(term, ex.Indexed)]
    atoms = {atom for index in indices for atom, _ in index.all_terms}
    digits = {a for a in atoms if isinstance(a, ix.Digit) and a.base is kernel.position}
    # The lengths to try along each axis, longest first.
    axes = [
        [Spread(d.divisor // 4, n) for n in range(_LONGEST, 1, -1) if d.extent % n == 0]
        for d in sorted(digits, key=lambda digit: digit.rank)
        if isinstance(d.divisor, int) and isinstance(d.extent, int) and d.divisor % 4 == 0
    ]

    def cost(spreads: Sequence[Spread]) -> float:
        seen: set[Expr] = set()
        for _, _, values in Layout(kernel, spreads).results(lanes=1):
            seen.update(ex.walk(*values))
            if sum(map(_size, seen)) > most_terms:
                return math.inf
        loads = sum(isinstance(term, ex.Load) for term in seen)
        return (len(seen) + _LOAD * loads) / math.prod(each.count for each in spreads) + _STORE

    def best_along(axis: Sequence[Spread], chosen: Sequence[Spread]) -> tuple[float, list[Spread]]:
        room = most_groups // math.prod(each.count for each in chosen)
        for spread in axis:
            trial = [*chosen, spread]
            if (
                spread.count <= room
                and _can_join(spread, chosen, count // 4)
                and math.isfinite(found := cost(trial))
            ):
                return found, trial
        return math.inf, []

    best: tuple[float, list[Spread]] = cost([]), []
    while (
        axes and (further := min(best_along(axis, best[1]) for axis in axes))[0] * _GAIN < best[0]
    ):
        best = further
    return best
