"""Chooses the sizes of a partition's trials: small ones that still reach every shader."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import sympy

from vkdelegate.backend.kernels.interface import Dispatch
from vkdelegate.backend.schedule.splitting import REPETITION
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Ranges

Point = Mapping[str, Any]  # the symbols' values, by name

# What every dynamic size is tried at, if its range allows. The first fills several tiles, and ends
# inside one. The others suit what must be divisible, or large, or cheap.
_USUAL = (20, 16, 64, 4, 256, 2, 1)
_CHOICES = (1, 2, 8, 32, 128, 512, 4096, 1 << 15, 1 << 20)
# Sizes that need more operations than this come last.
_CHEAP = 1e10


class Sizing:
    """`dispatches` are those of each target. `assumptions` must hold in every call."""

    def __init__(
        self,
        symbols: Iterable[Any],
        ranges: Ranges,
        dispatches: Sequence[Sequence[Dispatch]],
        assumptions: Collection[Any],
    ) -> None:
        self._symbols = {symbol.name: sizes.ranged(symbol, ranges) for symbol in symbols}
        self._assumptions = assumptions
        self._costs = Counter((d.condition, d.cost, d.repeats) for d in dispatches[-1])
        self._unreached = {d.condition for each in dispatches for d in each} - {True}
        relations = sympy.core.relational.Relational
        # Conditions compare these with limits. A shader for larger ones is right for smaller ones.
        self._amounts = {r.lhs for each in self._unreached for r in each.atoms(relations)}

    def _point(self, wanted: int) -> Point:
        return {name: _near(symbol, wanted) for name, symbol in self._symbols.items()}

    def _is_valid(self, point: Point) -> bool:
        return all(sizes.at(condition, point) for condition in self._assumptions)

    def _cost(self, point: Point) -> float:
        point = {**point, REPETITION.name: 0}
        return sum(
            count * sizes.at(cost, point) * sizes.at(repeats, point)
            for (condition, cost, repeats), count in self._costs.items()
            if sizes.at(condition, point)
        )

    def _distinct(self, wanted: Sequence[int]) -> Iterator[Point]:
        points = {tuple(p.values()): p for p in map(self._point, wanted)}
        return filter(self._is_valid, points.values())

    def usual(self) -> list[Point]:
        """For the first trial, the best first."""
        if not self._symbols:
            return [{}]
        return sorted(self._distinct(_USUAL), key=lambda point: max(self._cost(point), _CHEAP))

    def smallest(self) -> list[Point]:
        """For a second trial, if that would reach more shaders."""
        points = itertools.islice(self._distinct(_CHOICES), 2)
        return [point for point in points if self._reached_at(point)]

    def _reached_at(self, point: Point) -> set[Any]:
        return {condition for condition in self._unreached if sizes.at(condition, point)}

    def choices(self, point: Point) -> list[Point]:
        """The larger sizes whose shaders a trial at `point` is to run too."""
        self._unreached -= self._reached_at(point)
        chosen = []
        for other in map(self._point, _CHOICES):
            if (reached := self._reached_at(other)) and all(
                sizes.at(amount, other) >= sizes.at(amount, point) for amount in self._amounts
            ):
                self._unreached -= reached
                chosen.append(other)
        return chosen


def _near(symbol: Any, wanted: int) -> Any:
    if isinstance(symbol, int):
        return symbol
    if not symbol.is_integer:
        return 0.75
    return int(min(max(wanted, symbol.low), symbol.high))
