"""What kernels compute. No kernel knows a target.

Most kinds are the work of one shader. An `Abstract` kernel leaves open how it is done, and each
target's schedule replaces it by others.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.expr import Expr, Load, Local, Rewriter
from vkdelegate.backend.ir.functions import Combine
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.tensor import Tensor
from vkdelegate.backend.ir.types import Types
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Shape, Size
from vkdelegate.moved import forward_names

forward_names(__name__)

# What a template has added up, for its epilogue or for a score.
SUM = Local("sum", Types().accumulator)
# How the name of a symbol starts that counts the bands of an image.
BAND = "band "


@dataclass(frozen=True)
class Part:
    """A kernel, or a part of one. Two are equal if their fields are."""

    def mapped(self, change: Callable[[Any], Any]) -> Self:
        """With `change` applied to each expression, index and buffer among the fields."""

        def visit(value: Any) -> Any:
            if isinstance(value, Expr | Index | Buffer):
                return change(value)
            if isinstance(value, Part):
                return value.mapped(change)
            return tuple(map(visit, value)) if isinstance(value, tuple) else value

        return type(self)(
            **{name: visit(getattr(self, name)) for name in self.__dataclass_fields__}
        )


@dataclass(frozen=True)
class Store(Part):
    buffer: Buffer
    value: Expr


@dataclass(frozen=True)
class View(Part):
    """A tensor as an operand of an abstract kernel. `element` is an expression of `axes(shape)`."""

    shape: Shape
    element: Expr

    @classmethod
    def of(cls, x: Tensor) -> Self:
        return cls(x.shape, x.body)

    @property
    def expressions(self) -> list[Expr]:
        return [self.element]

    def tensor(self) -> Tensor:
        x = Tensor.computed(self.shape, lambda _: self.element)
        x.source.in_memory = isinstance(self.element, Load)
        return x


@dataclass(frozen=True)
class Axis:
    """A variable along which a kernel can be done in runs, each a multiple of `unit` long."""

    name: str
    extent: Size
    unit: int = 1
    longest: int | None = None


@dataclass(frozen=True)
class Kernel(Part):
    """Writes `result` to each element of `output`, once for each of its `pages`."""

    output: Buffer
    result: Expr
    # Further outputs with as many elements, which are written at the same places.
    side_outputs: tuple[Store, ...] = field(default=(), kw_only=True)
    pages: Size = field(default=1, kw_only=True)
    # The name of the template for which its operands have been laid out, if they have.
    template: str = field(default="", kw_only=True)

    @property
    def stores(self) -> list[Store]:
        return [Store(self.output, self.result), *self.side_outputs]

    @property
    def outputs(self) -> list[Buffer]:
        return [store.buffer for store in self.stores]

    @property
    def types(self) -> Types:
        return Types(self.result.dtype, self.result.dtype)

    @property
    def position(self) -> Index | None:
        """Where in the output `result` goes, if one invocation alone reads and writes there."""
        return None

    @property
    def written(self) -> Index:
        """Where in the output `result` goes."""
        assert self.position is not None
        return self.position

    @property
    def variables(self) -> list[Index]:
        """What the expressions depend on, from the slowest to the fastest."""
        raise NotImplementedError

    @property
    def axes(self) -> list[Axis]:
        return [Axis("page", self.pages, longest=1)]

    @property
    def page(self) -> Index:
        return ix.variable("page", self.pages)

    @property
    def height(self) -> Size:
        """The number of rows, where a run chooses among shaders by that."""
        return 1

    @property
    def expressions(self) -> list[Expr]:
        return [store.value for store in self.stores]

    @property
    def operations(self) -> Size:
        """Roughly, for one value of every axis."""
        return len(ex.walk(*self.expressions))

    @property
    def writes_fours(self) -> bool:
        """Whether one invocation writes each group of four elements."""
        return False

    def rewritten(self, rewrite: Rewriter) -> Self:
        def change(value: Expr | Index | Buffer) -> Expr | Index | Buffer:
            if isinstance(value, Buffer):
                return value
            return rewrite.index(value) if isinstance(value, Index) else rewrite(value)

        return self.mapped(change)

    @property
    def loads(self) -> list[Load]:
        return ex.loads(*self.expressions)

    @cached_property
    def accesses(self) -> list[Load]:
        """Every write and every read."""
        return [*(Load(self.written, output) for output in self.outputs), *self.loads]

    @cached_property
    def bands(self) -> set[sizes.Ranged]:
        """The symbols for bands that it depends on."""
        terms = [*ex.walk(*self.expressions), *self.accesses]
        indices = [term.index for term in terms if isinstance(term, ex.Indexed)]
        nested = [
            a.base for i in indices for a, _ in i.all_terms if isinstance(a, ix.Digit | ix.Clamp)
        ]
        offsets = [i.offset for i in (*indices, *nested) if not isinstance(i.offset, int)]
        return {s for offset in offsets for s in offset.free_symbols if s.name.startswith(BAND)}

    @cached_property
    def has_checks(self) -> bool:
        return ex.has_checks(*self.expressions)

    @property
    def reads(self) -> list[Buffer]:
        buffers = dict.fromkeys(load.buffer for load in self.loads)
        return [buffer for buffer in buffers if buffer is not self.output]

    def may_overwrite(self, buffer: Buffer, output: Buffer) -> bool:
        """Whether an output can take this buffer's memory, as the kernel reads it."""
        alike = (buffer.count, buffer.dtype.itemsize) == (output.count, output.dtype.itemsize)
        reading = [access for access in self.accesses if access.buffer is buffer]
        return alike and self.pages == 1 and all(load.index is self.position for load in reading)


@dataclass(frozen=True)
class Abstract(Kernel):
    """Says what a layer computes. A template lays out its operands, and gives the kernels."""

    @property
    def footprint(self) -> Size:
        """At least the bytes of the largest buffer that a template may add for it."""
        return 0


@dataclass(frozen=True)
class Pointwise(Kernel):
    """`result` is an expression of `position`."""

    # Whether it was cut out of its reader only since one shader could not hold both.
    is_spill: bool = False

    @property
    def position(self) -> Index:
        return element_of(self.output)

    @property
    def variables(self) -> list[Index]:
        return [self.page, self.position]

    @property
    def axes(self) -> list[Axis]:
        return [*super().axes, Axis("element", self.output.count, unit=4)]

    @property
    def writes_fours(self) -> bool:
        return True


@dataclass(frozen=True)
class Alias(Pointwise):
    """Says where an output's elements lie instead. It never runs: its readers load from there."""


def element_of(buffer: Buffer) -> Index:
    return ix.variable("element", buffer.count)


@dataclass(frozen=True)
class Pass(Part):
    """One reduction along a row. Later expressions know its outcome as `total`."""

    term: Expr
    combine: Combine
    start: Expr
    total: Local


@dataclass(frozen=True)
class Rows(Kernel):
    """Reduces each row, perhaps several times, and writes one value per row or per element.

    Expressions are of `row` and `column`. In a `scan`, the last pass's total is the one so far.
    """

    row_count: Size
    length: Size
    passes: tuple[Pass, ...]
    per_element: bool
    scan: bool = False

    @property
    def types(self) -> Types:
        return Types(self.passes[0].term.dtype, self.passes[0].total.dtype)

    @property
    def row(self) -> Index:
        return ix.variable("row", self.row_count)

    @property
    def column(self) -> Index:
        return ix.variable("column", self.length)

    @property
    def position(self) -> Index | None:
        return self.row * self.length + self.column if self.per_element else None

    @property
    def written(self) -> Index:
        return self.position or self.row

    @property
    def variables(self) -> list[Index]:
        return [self.row, self.column]

    @property
    def axes(self) -> list[Axis]:
        return [Axis("row", self.row_count)]

    @property
    def operations(self) -> Size:
        return self.length * super().operations

    @property
    def writes_fours(self) -> bool:
        return self.per_element and sizes.quotient(self.length, 4) is not None

    @property
    def expressions(self) -> list[Expr]:
        return [*(each.term for each in self.passes), *super().expressions]


@dataclass(frozen=True)
class Scatter(Kernel):
    """Fills the output with `start`. Then, at each step of each line that is `active`, combines
    `result` with what is at `place`.

    Lines never meet, so each takes its steps in order. Without `combine` they may meet, and the
    greatest int32 stays. With a `base`, `start` copies that input; and if the output is one of the
    partition's, the caller has seen to that. An output of less than 32 bits is only overwritten,
    and each four lines go to one group of four.
    """

    line_count: Size
    step_count: Size
    place: Index
    active: Expr
    start: Expr
    combine: Combine | None
    base: Buffer | None = None

    @property
    def is_prefilled(self) -> bool:
        return self.base is not None and self.output.role is Role.OUTPUT

    @property
    def reads(self) -> list[Buffer]:
        return list(dict.fromkeys([*super().reads, *filter(None, [self.base])]))

    @property
    def lines_at_once(self) -> int:
        """Of one invocation, so that no word has two writers."""
        return 4 if self.output.dtype.itemsize < 4 else 1

    def may_overwrite(self, buffer: Buffer, output: Buffer) -> bool:
        return buffer is self.base and buffer not in super().reads

    @property
    def written(self) -> Index:
        return self.place

    @property
    def variables(self) -> list[Index]:
        return [ix.variable("step", self.step_count), ix.variable("line", self.line_count)]

    @property
    def axes(self) -> list[Axis]:
        steps = Axis("step", self.step_count, longest=16384)  # within any target's loop limit
        return [*super().axes, steps, Axis("line", self.line_count, self.lines_at_once)]

    @property
    def expressions(self) -> list[Expr]:
        return [self.result, self.active, ex.Position(self.place)]


def overwritten(_: Expr, new: Expr) -> Expr:
    return new


@dataclass(frozen=True, kw_only=True)
class Band(Scatter):
    """Writes some rows of an image. Over all values of the symbol `band`, it writes them all."""

    band: Size
    rows_left: Size  # from this band's first on; where there are none, its chain need not run

    @property
    def is_prefilled(self) -> bool:
        return True


@dataclass(frozen=True)
class RowUpdate(Abstract):
    """Writes rows of a state: one after another, or all at once with repeated rows left out."""

    in_order: Scatter
    at_once: Scatter

    @property
    def expressions(self) -> list[Expr]:
        return [*self.in_order.expressions, *self.at_once.expressions, self.in_order.start]


@dataclass(frozen=True)
class Sort(Kernel):
    """A stable merge sort of each row of `keys`. The output, [rows, 2, length], has the positions
    in the order of their keys in each row's first half; the rounds take turns with the halves."""

    row_count: Size
    length: Size
    rounds: Size
    keys: Buffer

    @property
    def row(self) -> Index:
        return ix.variable("row", self.row_count)

    @property
    def round(self) -> Index:
        return ix.variable("round", self.rounds)

    def slot(self, name: str, rounds_ago: int) -> Index:
        half = (self.round + self.rounds + 1 + rounds_ago) % 2
        return (self.row * 2 + half) * self.length + ix.variable(name, self.length)

    def entry(self, name: str) -> tuple[Expr, Expr]:
        """The position that the round before left at the variable `name`, and its key."""
        unmoved = ex.Position(ix.variable(name, self.length))
        position = ex.where(
            ex.inside(self.round, 1), unmoved, Load(self.slot(name, 1), self.output)
        )
        place = self.row * self.length + ix.lookup(position, self.length)
        return position, Load(place, self.keys)

    @property
    def written(self) -> Index:
        return self.slot("place", 0)

    @property
    def axes(self) -> list[Axis]:
        return [Axis("round", self.rounds, longest=1), Axis("row", self.row_count)]

    @property
    def operations(self) -> Size:
        return self.length * self.rounds * super().operations

    @property
    def expressions(self) -> list[Expr]:
        return list(self.entry("own"))
