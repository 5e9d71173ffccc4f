"""Writes sequential algorithms: tensors in one buffer, and the phases that update them."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from vkdelegate.backend.algorithms.padding import at_or
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.expr import Expr, Load, Local
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.kernel import element_of
from vkdelegate.backend.ir.rounds import Carried, Loop, Phase, Rounds
from vkdelegate.backend.ir.tensor import Coordinates, Tensor
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Shape, Size

# Within any target's loop limit.
LONGEST_LOOP = 32768
# Within the dispatches that one call may have.
_MOST_TURNS = 1 << 15


class Line:
    """One invocation of a phase: its coordinates, the round, and the loops that it runs."""

    def __init__(self, at: Coordinates, round: Index) -> None:
        self.at, self.round = at, round
        self.loops: list[Loop] = []

    def fold(
        self,
        extent: Size,
        advance: Callable[..., Sequence[Expr]],
        starts: Sequence[Expr],
        length: Expr | None = None,
    ) -> list[Expr]:
        """The values that `advance(step, *values)` leaves after `length` steps, or all."""
        require(sizes.highest(extent) <= LONGEST_LOOP, f"a size may be more than {LONGEST_LOOP}")
        values = [Local(f"v{len(self.loops)}_{n}", each.dtype) for n, each in enumerate(starts)]
        nexts = advance(ix.variable("step", extent), *values)
        carried = tuple(map(Carried, values, starts, nexts))
        length = ex.Position(ix.index(extent)) if length is None else length
        self.loops.append(Loop(extent, length, carried))
        return list(values)

    def total(self, extent: Size, term: Callable[[Index], Expr]) -> Expr:
        zero = ex.number(0, torch.float32)
        return self.fold(extent, lambda step, so_far: [so_far + term(step)], [zero])[0]


@dataclass(frozen=True)
class Write:
    """To a tensor of the workspace."""

    destination: Tensor
    at: Coordinates
    value: Expr
    active: Expr = ex.TRUE


# The shape of a phase's lines, and what each does.
Step = tuple[Sequence[Size], Callable[[Line], Write]]


class Workspace:
    """Each of `contents` is the shape of one of its `tensors`, or what that starts as."""

    def __init__(self, graph: Graph, dtype: torch.dtype, *contents: Tensor | Shape) -> None:
        self._graph, self._contents = graph, contents
        shapes = [each.shape if isinstance(each, Tensor) else each for each in contents]
        ends = list(map(sizes.normal, itertools.accumulate(map(sizes.product, shapes))))
        self._starts = [0, *ends[:-1]]
        self._buffer = graph.buffer(dtype, ends[-1], Role.SCRATCH)
        whole = Tensor.stored_in(self._buffer, (ends[-1],))
        self.tensors = [
            whole.narrow(0, start, sizes.product(shape)).reshape(shape)
            for start, shape in zip(self._starts, shapes, strict=True)
        ]

    def _first_value(self) -> Expr:
        value = ex.number(0, self._buffer.dtype)
        for start, x in zip(self._starts, self._contents, strict=True):
            if isinstance(x, Tensor):
                at = [element_of(self._buffer) - start]
                value = at_or(x.reshape([x.count]), at, value)
        return value

    def run(self, rounds: Size, *steps: Step) -> None:
        """Adds the kernel. The steps may read the workspace and two more tensors."""
        turns = sizes.normal(rounds * len(steps))
        require(sizes.highest(turns) <= _MOST_TURNS, "it would take too many steps at its largest")
        round, phases = ix.variable("turn", turns) // len(steps), []
        for shape, work in steps:
            count = sizes.product(shape)
            line = Line(ix.unflatten(ix.variable("line", count), tuple(shape)), round)
            write = work(line)
            place = write.destination.at(write.at)
            assert isinstance(place, Load)
            phases.append(Phase(count, tuple(line.loops), place.index, write.value, write.active))
        given = [x for x in self._contents if isinstance(x, Tensor)]
        for x in given if not self._graph.fits(self._first_value()) else ():
            self._graph.realize(x)
        kernel = Rounds(self._buffer, self._first_value(), turns, tuple(phases), bool(given))
        self._graph.add(kernel)


def looped(graph: Graph, shape: Shape, dtype: torch.dtype, body: Callable[[Line], Expr]) -> Tensor:
    """A tensor whose elements each take loops."""
    work = Workspace(graph, dtype, shape)
    work.run(1, (shape, lambda line: Write(work.tensors[0], line.at, body(line))))
    return work.tensors[0]


def number(value: Any) -> Expr:
    """An index or a size as an int32 value."""
    return ex.Position(value if isinstance(value, Index) else ix.index(value))
