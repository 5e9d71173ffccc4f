"""Splits a kernel into the repetitions of one dispatch, so that each binds only a window of every
buffer that is too large for a binding, and so that none takes long.

A repetition covers a run along each of the kernel's axes. The lengths of the runs are found by
trial at the largest sizes. The windows are exact at any size, and the runtime checks them.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import sympy

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import LARGEST_BYTES, Buffer
from vkdelegate.backend.ir.kernel import Axis, Kernel
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size
from vkdelegate.edge.torch_private import sympy_functions
from vkdelegate.passes.allocation import ALIGNMENT

# The delegate's variable 0, which counts the repetitions of a dispatch.
REPETITION = sizes.Ranged("repetition", 0, 1 << 20)

_PART_COUNTS = sorted(n for power in range(11) for n in (1 << power, 3 << power) if n <= 1024)

_SHORTEST_RUN, _LONGEST_RUN = 128, 1 << 30

Run = tuple[Size, Size]  # the first value, and how many
_Value = Callable[[Size], Size]


@dataclass(frozen=True)
class Split:
    """Expressions of `REPETITION`. A window is its first element and its bytes."""

    runs: Mapping[str, Run] = field(default_factory=dict)
    windows: Mapping[Buffer, Run] = field(default_factory=dict)
    repeats: Size = 1
    # The bytes that each window keeps to.
    limits: Mapping[Buffer, int] = field(default_factory=dict)


def _plain(*values: Size) -> bool:
    return all(isinstance(value, int) for value in values)


# These leave symbols alone: simplifying would cost export far more than it saved a run.
def _least(*values: Size) -> Size:
    return min(values) if _plain(*values) else sympy_functions.Min(*values, evaluate=False)


def _most(*values: Size) -> Size:
    return max(values) if _plain(*values) else sympy_functions.Max(*values, evaluate=False)


def _divided(a: Size, b: Size) -> Size:
    if _plain(a, b):
        return a // max(b, 1)
    return a if b == 1 else sympy_functions.FloorDiv(a, _most(b, 1), evaluate=False)


def _reach(index: ix.Index, runs: Mapping[str, Run], value: _Value) -> tuple[Size, Size]:
    """The least and the greatest value of an index while the named variables keep to their runs."""

    @functools.cache
    def reach(index: ix.Index) -> tuple[Size, Size]:
        low = high = value(index.offset)
        for atom, coefficient in index.terms:
            ends = [0, value(atom.extent) - 1]
            if isinstance(atom, ix.Var) and atom.name in runs:
                first, count = runs[atom.name]
                ends = [first, first + count - 1]
            elif isinstance(atom, ix.Clamp) and _follows(atom.base, runs):
                ends = [_most(_least(end, ends[1]), 0) for end in reach(atom.base)]
            elif isinstance(atom, ix.Digit) and not atom.wraps and _follows(atom.base, runs):
                ends = [_divided(end, value(atom.divisor)) for end in reach(atom.base)]
            ends = [end * value(coefficient) for end in ends]
            if not sizes.known_le(0, coefficient):
                ends = [_least(*ends), _most(*ends)]
            low, high = low + ends[0], high + ends[1]
        return low, high

    return reach(index)


def _follows(index: ix.Index, runs: Mapping[str, Run]) -> bool:
    return any(variable.name in runs for variable in index.variables)


def _in_short_runs(kernel: Kernel, most_operations: int) -> list[Axis]:
    """The axes, with the last one cut so that no dispatch takes long."""
    *outer, last = kernel.axes
    factors = [
        kernel.operations,
        *(sizes.minimum(axis.longest or axis.extent, axis.extent) for axis in outer),
    ]
    highest = [sizes.highest(each) for each in (*factors, last.extent)]
    if not most_operations or math.prod(highest) <= most_operations:
        return kernel.axes
    each = math.prod(
        sizes.typical(size) if math.isinf(high) else high
        for size, high in zip(factors, highest, strict=False)
    )
    longest = max(int(most_operations // max(each, 1) // _SHORTEST_RUN), 1) * _SHORTEST_RUN
    return [*outer, replace(last, longest=min(longest, _LONGEST_RUN))]


class _Splitter:
    def __init__(
        self, kernel: Kernel, limits: Callable[[Buffer], int], most_operations: int = 0
    ) -> None:
        self.axes, self.limits = _in_short_runs(kernel, most_operations), limits
        self.indices: dict[Buffer, dict[ix.Index, None]] = {}
        for access in kernel.accesses:
            if sizes.highest(access.buffer.nbytes) > limits(access.buffer):
                self.indices.setdefault(access.buffer, {})[access.index] = None
        self.largest = _at_largest([buffer.nbytes for buffer in self.indices])
        # The last band of an image may be short, so one from the middle is tried too.
        self._trials = [self.largest]
        if self.indices and (middle := {s: sympy.Integer(s.high // 2) for s in kernel.bands}):
            self._trials.append(lambda size: self.largest(sympy.sympify(size).xreplace(middle)))

    def lengths(self, counts: Sequence[int]) -> list[int | None]:
        """The length of the runs that cut each axis into so many parts; None for the whole."""
        found: list[int | None] = []
        for axis, count in zip(self.axes, counts, strict=True):
            length = None
            if count > 1:
                length = sizes.round_up(max(-(-self.largest(axis.extent) // count), 1), axis.unit)
                length = min(length, _LONGEST_RUN)
            if axis.longest is not None and sizes.highest(axis.extent) > axis.longest:
                length = min(length or axis.longest, axis.longest)
            found.append(length)
        return found

    def runs(self, lengths: Sequence[int | None], repetition: Size, value: _Value) -> Split:
        """The first axis changes most slowly."""
        runs: dict[str, Run] = {}
        repeats: Size = 1
        cut = [pair for pair in zip(self.axes, lengths, strict=True) if pair[1] is not None]
        for axis, length in reversed(cut):
            extent = value(axis.extent)
            parts, part = _divided(extent + length - 1, length), _divided(repetition, repeats)
            if axis is not cut[0][0]:
                part -= _divided(part, parts) * parts
            runs[axis.name] = part * length, _least(length, extent - part * length)
            repeats *= parts
        return Split(runs, repeats=repeats)

    def window(self, buffer: Buffer, runs: Mapping[str, Run], value: _Value) -> Run:
        lows, highs = zip(*(_reach(i, runs, value) for i in self.indices[buffer]), strict=True)
        size = buffer.dtype.itemsize
        end = _most(_least(_most(*highs) + 1, value(buffer.count)), 0)
        first = _divided(_least(_most(_least(*lows), 0), end), ALIGNMENT // size)
        return first * (ALIGNMENT // size), end * size - first * ALIGNMENT

    def fits(self, buffers: Sequence[Buffer], counts: Sequence[int]) -> bool:
        lengths = self.lengths(counts)
        for repetition in range(self.runs(lengths, 0, self.largest).repeats):
            runs = self.runs(lengths, repetition, self.largest).runs
            pairs = itertools.product(buffers, self._trials)
            if any(self.window(b, runs, value)[1] > self.limits(b) for b, value in pairs):
                return False
        return True

    def search(self) -> tuple[list[Buffer], Sequence[int]]:
        """As many of the buffers as can have windows together, and the fewest parts for that."""
        kept: list[Buffer] = []
        trials = _trials(tuple(axis.longest != 1 and axis.extent != 1 for axis in self.axes))
        counts = trials[0]
        for buffer in self.indices:
            rest = trials[trials.index(counts) :]
            if found := next((c for c in rest if self.fits([buffer, *kept], c)), None):
                kept, counts = [*kept, buffer], found
        return kept, counts


@functools.cache
def _trials(divisible: tuple[bool, ...]) -> list[tuple[int, ...]]:
    every = itertools.product(*(_PART_COUNTS if each else [1] for each in divisible))
    return sorted((c for c in every if math.prod(c) <= _PART_COUNTS[-1]), key=math.prod)


def _at_largest(byte_counts: Sequence[Size]) -> _Value:
    """Evaluates sizes with each symbol at its bound, or else so large that a tensor is largest."""

    def at(unbounded: int, size: Size) -> int:
        if isinstance(size, int):
            return size
        ranges = {
            s: (getattr(s, "low", 0), getattr(s, "high", math.inf)) for s in size.free_symbols
        }
        chosen = {s: max(unbounded, a) if math.isinf(b) else b for s, (a, b) in ranges.items()}
        try:
            return int(size.xreplace({s: sympy.Integer(n) for s, n in chosen.items()}))
        except ZeroDivisionError:  # by the size of a tensor that is empty here
            return 0

    open_ended = [nbytes for nbytes in byte_counts if math.isinf(sizes.highest(nbytes))]
    for power in range(31 if open_ended else 1):
        if any(at(1 << power, nbytes) >= LARGEST_BYTES for nbytes in open_ended):
            break
    return functools.cache(functools.partial(at, 1 << power))


def beyond_windows(kernel: Kernel, window_bytes: int) -> list[Buffer]:
    """The buffers that a kernel accesses too widely for any split, and that have a bound.

    One that has none is bound whole, and a run fails if it is too large for the device.
    """
    splitter = _Splitter(kernel, lambda _: window_bytes)
    kept = splitter.search()[0]
    return [b for b in splitter.indices if b not in kept and math.isfinite(sizes.highest(b.nbytes))]


def split(kernel: Kernel, limits: Callable[[Buffer], int], most_operations: int) -> Split:
    """`limits` gives the bytes that a window on each buffer should keep to."""
    splitter = _Splitter(kernel, limits, most_operations)
    kept, counts = splitter.search()
    parts = splitter.runs(splitter.lengths(counts), REPETITION, lambda size: size)
    windows = {b: splitter.window(b, parts.runs, lambda size: size) for b in kept if parts.runs}
    whole = {axis.name: (0, axis.extent) for axis in kernel.axes}
    return Split({**whole, **parts.runs}, windows, parts.repeats, {b: limits(b) for b in windows})
