"""What recipes draw on: sizes, earlier values and new leaves."""

import itertools
import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch

from conformance.graphs import reference
from conformance.graphs.case import Extent, Leaf, Role, Rounding, Step, in_call
from conformance.graphs.reference import Unsuitable, Value

T = TypeVar("T")

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
DTYPES = (*FLOATS, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)

_SIZES = (1, 1, 2, 3, 3, 4, 4, 5, 7, 8, 8, 12, 16, 17)
_LONG_SIZES = (32, 33, 64, 70, 130, 257, 600, 1030)
_MOST_ELEMENTS = 12_000
# The options leave smaller weights as they are.
_LEAST_ROUNDED_WEIGHTS = 1024


def need(condition: object) -> None:
    if not condition:
        raise Unsuitable("the recipe does not suit this value")


class Builder:
    """`dynamic` are the sizes that inputs may have beside fixed ones."""

    def __init__(
        self,
        chance: random.Random,
        calls: int,
        dynamic: Sequence[tuple[int, ...]],
        dtypes: Sequence[torch.dtype],
        options: Mapping[str, Any],
        empties: bool,
    ) -> None:
        self.chance, self.calls, self.dynamic, self.options = chance, calls, dynamic, options
        self._dtypes, self._empties = dtypes, empties
        self.leaves: list[Leaf] = []
        self.steps: list[Step] = []
        self.results: list[Value] = []
        self._known: dict[str, Value] = {}
        self._numbers = itertools.count()

    # ---- Choices ----

    def pick(self, *choices: T) -> T:
        return self.chance.choice(choices)

    def often(self, probability: float = 0.5) -> bool:
        return self.chance.random() < probability

    def dtype(self) -> torch.dtype:
        return self.pick(*self._dtypes)

    def size(self) -> int:
        if self._empties and self.often(0.12):
            return 0
        return self.pick(*(_LONG_SIZES if self.often(0.08) else _SIZES))

    def extent(self) -> Extent:
        return self.pick(*self.dynamic) if self.dynamic and self.often(0.35) else self.size()

    def axis(self, x: Value) -> int:
        need(x.rank)
        return self.chance.randrange(x.rank)

    def fixed(self, x: Value, axis: int) -> int:
        need(-x.rank <= axis < x.rank and isinstance(x.shape[axis], int))
        return in_call(x.shape[axis], 0)

    def least(self, x: Value, axis: int) -> int:
        return min(tensor.shape[axis] for tensor in x.tensors)

    def features(self, terms: int) -> int:
        """How many outputs a layer gets: often enough for the options to round its weights."""
        if {"precision", "weights"} & self.options.keys() and self.often(0.8):
            return math.ceil(_LEAST_ROUNDED_WEIGHTS / max(terms, 4)) + self.pick(0, 1, 4, 13)
        return self.size()

    # ---- Leaves ----

    def _add_leaf(self, role: Role, shape: Sequence[Extent], *fields: Any) -> Value:
        is_argument = role in (Role.INPUT, Role.MUTATED)
        need(all(isinstance(n, int) or (is_argument and n in self.dynamic) for n in shape))
        counts = (math.prod(max(in_call(n, c), 1) for n in shape) for c in range(self.calls))
        need(max(counts) <= _MOST_ELEMENTS)
        leaf = Leaf(f"{role}{next(self._numbers)}", tuple(shape), *fields)
        leaf = replace(leaf, is_transposed=len(shape) > 1 and self.often(0.15))
        self.leaves.append(leaf)
        self._known[leaf.name] = reference.value_of_leaf(leaf, self.calls)
        return self._known[leaf.name]

    def _role(self, shape: Sequence[Extent]) -> Role:
        fixed = all(isinstance(extent, int) for extent in shape)
        return Role.CONSTANT if fixed and self.often(0.4) else Role.INPUT

    def fresh(self, shape: Sequence[Extent], dtype: torch.dtype, role: Role | None = None) -> Value:
        """Quarters make for ties, and for sums that are exact."""
        numbers: tuple[float, ...] = (-8, 9, 0.25)
        if dtype is torch.bool:
            numbers = (0, 2)
        elif not dtype.is_floating_point:
            limits = torch.iinfo(dtype)
            reach = self.pick(4, 9, 9, 1 << 40)
            numbers = (max(-reach, limits.min), min(reach, limits.max))
        return self._add_leaf(role or self._role(shape), shape, str(dtype), *numbers)

    def positions(
        self, shape: Sequence[Extent], extent: Extent, dtype: torch.dtype = torch.int64
    ) -> Value:
        role = self._role([*shape, extent])
        return self._add_leaf(role, shape, str(dtype), 0, extent)

    def weight(self, shape: Sequence[Extent], dtype: torch.dtype) -> Value:
        """Where they are quantized, weights have just two values, which any format can hold."""
        role = Role.CONSTANT if self.often(0.85) else Role.INPUT
        if "weights" in self.options and dtype.is_floating_point:
            return self._add_leaf(role, shape, str(dtype), 0, 2, 0.5, -0.25)
        return self.fresh(shape, dtype, role)

    def input(self) -> Value:
        shape = [self.extent() for _ in range(self.pick(0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5))]
        return self.fresh(shape, self.dtype(), Role.INPUT)

    # ---- Operands ----

    def shaped(self, shape: Sequence[Extent], dtype: torch.dtype) -> Value:
        """An earlier result, or else a new leaf."""
        alike = [v for v in self.results if (v.shape, v.dtype) == (tuple(shape), dtype)]
        return self.pick(*alike) if alike and self.often(0.7) else self.fresh(shape, dtype)

    def beside(self, x: Value, dtype: torch.dtype | None = None) -> Value:
        """A value that can be broadcast to `x`."""
        fitting = [
            v
            for v in self.results
            if v.rank <= x.rank
            and dtype in (None, v.dtype)
            and all(a in (1, b) for a, b in zip(v.shape[::-1], x.shape[::-1], strict=False))
        ]
        if fitting and self.often():
            return self.pick(*fitting)
        tail = x.shape[self.pick(0, 0, self.chance.randint(0, x.rank)) :]
        can_be = [n if isinstance(n, int) or n in self.dynamic else 1 for n in tail]
        shape = [n if self.often(0.8) else 1 for n in can_be]
        return self.fresh(shape, dtype or self.pick(x.dtype, x.dtype, self.dtype()))

    def add(self, code: str, rounding: Rounding = Rounding.NEAREST) -> Value:
        """Appends a step."""
        step = Step(f"v{next(self._numbers)}", code, rounding)
        value = reference.value_of_step(step, self._known, self.options)
        need(value.dtype in DTYPES and value.rank <= 6)
        self.steps.append(replace(step, stand_in=_leaf_like(value)))
        self._known[step.name] = value
        self.results.append(value)
        return value

    def attempt(self, recipe: Callable[["Builder", Value], str], rounding: Rounding) -> None:
        """Most recipes suit only some shapes and dtypes, so several values are tried."""
        for turn in range(6):
            count = len(self.steps)
            try:
                recent = self.results[-3:] if turn < 2 else self.results
                x = self.pick(*recent) if recent and turn < 4 else self.input()
                self.add(recipe(self, x), rounding)
            except Unsuitable:
                del self.steps[count:], self.results[count:]
            else:
                return


def _leaf_like(value: Value) -> Leaf:
    name, dtype = f"{Role.INPUT}{value.name[1:]}", str(value.dtype)
    filled = [tensor for tensor in value.tensors if tensor.numel()] or [torch.zeros(1)]
    low, high = min(t.min().item() for t in filled), min(t.max().item() for t in filled)
    if value.dtype.is_floating_point:
        return Leaf(name, value.shape, dtype, 1 if low > 0 else -8, 9, 0.25)
    return Leaf(name, value.shape, dtype, int(low), min(int(high) + 1, 2**63 - 1))
