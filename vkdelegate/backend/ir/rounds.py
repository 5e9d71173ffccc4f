"""Kernels for algorithms that take one step after another, such as an elimination."""

from dataclasses import dataclass
from functools import cached_property, reduce

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Buffer
from vkdelegate.backend.ir.expr import Expr, Load, Local
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.kernel import Axis, Kernel, Part
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size


@dataclass(frozen=True)
class Carried(Part):
    """A variable of a loop. Later expressions know its last value as `value` too."""

    value: Local
    start: Expr
    next: Expr


@dataclass(frozen=True)
class Loop(Part):
    """`step` counts up to `length`, which is at most its extent and may differ between lines."""

    extent: Size
    length: Expr
    carried: tuple[Carried, ...]

    @property
    def step(self) -> Index:
        return ix.variable("step", self.extent)


@dataclass(frozen=True)
class Phase(Part):
    """Each line runs the loops and then, if it is `active`, writes one element of the output.

    Lines run at once, so none may depend on what another writes in this phase.
    """

    line_count: Size
    loops: tuple[Loop, ...]
    place: Index
    value: Expr
    active: Expr

    @property
    def line(self) -> Index:
        return ix.variable("line", self.line_count)

    @property
    def expressions(self) -> list[Expr]:
        carried = [each for loop in self.loops for each in loop.carried]
        looped = [*(loop.length for loop in self.loops), *(each.start for each in carried)]
        ends = [self.value, self.active, ex.Position(self.place)]
        return [*looped, *(each.next for each in carried), *ends]


@dataclass(frozen=True)
class Rounds(Kernel):
    """Fills the output with `result`, an expression of its element. Then the phases update it in
    turn, a dispatch each, until so many `turns` have been taken."""

    turns: Size
    phases: tuple[Phase, ...]
    is_filled: bool = True  # or else the phases write all that is ever read

    @property
    def turn(self) -> Index:
        return ix.variable("turn", self.turns)

    @property
    def axes(self) -> list[Axis]:
        lines = reduce(sizes.maximum, (phase.line_count for phase in self.phases))
        return [Axis("turn", self.turns, longest=1), Axis("line", lines)]

    @property
    def expressions(self) -> list[Expr]:
        return [self.result, *(each for phase in self.phases for each in phase.expressions)]

    @property
    def operations(self) -> Size:
        steps = [sizes.typical(loop.extent) for phase in self.phases for loop in phase.loops]
        return (1 + min(max(steps, default=0), 64)) * super().operations // len(self.phases)

    @cached_property
    def accesses(self) -> list[Load]:
        return [*(Load(phase.place, self.output) for phase in self.phases), *self.loads]

    def may_overwrite(self, buffer: Buffer, output: Buffer) -> bool:
        return False
