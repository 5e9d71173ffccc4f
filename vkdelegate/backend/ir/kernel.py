"""The kinds of kernel, one per shader template, as what they compute."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.expr import Expr, Load, Local, Rewriter
from vkdelegate.backend.ir.functions import Combine
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.targets import Target
from vkdelegate.backend.targets.tiles import Block, Problem, Tile
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size


@dataclass(frozen=True)
class Axis:
    """A variable along which a kernel can be done in runs, each a multiple of `unit` long."""

    name: str
    extent: Size
    unit: int = 1
    longest: int | None = None


@dataclass(eq=False)
class Kernel:
    """Writes `result` to each element of `output`, once for each of its `pages`."""

    label: str
    output: Buffer
    result: Expr
    pages: Size = field(default=1, kw_only=True)
    # The labels of all the operators that it computes.
    operators: tuple[str, ...] = field(default=(), kw_only=True)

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
    def expressions(self) -> list[Expr]:
        return [self.result]

    @property
    def operations(self) -> Size:
        """Roughly, for one value of every axis."""
        return len(ex.walk(*self.expressions))

    @property
    def writes_fours(self) -> bool:
        """Whether one invocation writes each group of four elements."""
        return False

    def rewritten(self, rewrite: Rewriter) -> Self:
        return dataclasses.replace(self, result=rewrite(self.result))

    @property
    def accesses(self) -> list[Load]:
        """The write, and every read."""
        return [Load(self.written, self.output), *ex.loads(*self.expressions)]

    @property
    def reads(self) -> list[Buffer]:
        buffers = dict.fromkeys(access.buffer for access in self.accesses)
        return [buffer for buffer in buffers if buffer is not self.output]

    def may_overwrite(self, buffer: Buffer) -> bool:
        """Whether the output can take this buffer's memory, as the kernel reads it."""
        alike = (buffer.count, buffer.dtype.itemsize) == (
            self.output.count,
            self.output.dtype.itemsize,
        )
        reading = [access for access in self.accesses if access.buffer is buffer]
        return alike and self.pages == 1 and all(load.index is self.position for load in reading)


@dataclass(eq=False)
class Pointwise(Kernel):
    """`result` is an expression of `position`."""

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


def element_of(buffer: Buffer) -> Index:
    return ix.variable("element", buffer.count)


@dataclass(frozen=True)
class Pass:
    """One reduction along a row. Later expressions know its outcome as `total`."""

    term: Expr
    combine: Combine
    start: Expr
    total: Local


@dataclass(eq=False)
class Rows(Kernel):
    """Reduces each row, perhaps several times, and writes one value per row or per element.

    Expressions are of `row` and `column`. In a `scan`, the last pass's total is the one so far.
    """

    row_count: Size
    length: Size
    passes: Sequence[Pass]
    per_element: bool
    scan: bool = False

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
        return [*(each.term for each in self.passes), self.result]

    def rewritten(self, rewrite: Rewriter) -> Self:
        passes = [dataclasses.replace(each, term=rewrite(each.term)) for each in self.passes]
        return dataclasses.replace(super().rewritten(rewrite), passes=passes)


@dataclass(eq=False)
class Scatter(Kernel):
    """Fills the output with `start`. Then, at each step of each line that is `active`, combines
    `result` with what is at `place`.

    Lines never meet, so each takes its steps in order. Without `combine` they may meet, and the
    greatest int32 stays. With a `base`, `start` copies that input; and if the output is one of the
    partition's, the caller has seen to that.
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

    def may_overwrite(self, buffer: Buffer) -> bool:
        return buffer is self.base and buffer not in super().reads

    @property
    def written(self) -> Index:
        return self.place

    @property
    def variables(self) -> list[Index]:
        return [ix.variable("step", self.step_count), ix.variable("line", self.line_count)]

    @property
    def axes(self) -> list[Axis]:
        steps = Axis("step", self.step_count, longest=16384)  # well within MOST_ITERATIONS
        return [*super().axes, steps, Axis("line", self.line_count)]

    @property
    def expressions(self) -> list[Expr]:
        return [self.result, self.active, ex.Position(self.place)]

    def rewritten(self, rewrite: Rewriter) -> Self:
        place, active = rewrite.index(self.place), rewrite(self.active)
        return dataclasses.replace(super().rewritten(rewrite), place=place, active=active)


@dataclass(eq=False)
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
        place = self.row * self.length + ix.lookup(position, self.length, 0)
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


@dataclass(frozen=True)
class Product:
    """The sizes of a batched [rows, taps * depth] x [taps * depth, columns] product.

    The left operand has `depth` consecutive values, a multiple of 4, at each tap.
    """

    batches: Size
    rows: Size
    taps: Size
    depth: Size
    columns: Size

    def variable(self, size: str) -> Index:
        return ix.variable(size, getattr(self, size))

    @property
    def problem(self) -> Problem:
        terms = sizes.product((self.taps, self.depth))
        usual = [sizes.typical(size) for size in (self.batches, self.rows, terms, self.columns)]
        return Problem(usual[0], usual[1], usual[2], usual[3], most_rows=sizes.highest(self.rows))


SUM = Local("sum", torch.float32)


@dataclass(eq=False)
class Matmul(Kernel):
    """`left` is an expression of the product's variables, and `right` holds the other operand in
    panels. `result` is the epilogue: an expression of `SUM` and of the variables.

    Where there may be one row, or `right` has several weights `per_word`, `weight` is an expression
    for those too, of `column` and the other variables.
    """

    product: Product
    tile: Tile | Block
    left: Expr
    right: Buffer
    weight: Expr | None = None
    per_word: int = 1

    @property
    def padded_columns(self) -> Size:
        return sizes.normal(self.panels * self.tile.columns)

    @property
    def column(self) -> Index:
        return ix.variable("columns", self.padded_columns)

    @property
    def step_terms(self) -> int:
        """How many terms come with one load."""
        return max(self.per_word, 4)

    @property
    def position(self) -> Index:
        names = ("batches", "rows", "columns")
        shape = tuple(getattr(self.product, name) for name in names)
        return ix.flatten([self.product.variable(name) for name in names], shape)

    @property
    def panels(self) -> Size:
        return sizes.ceil_divide(self.product.columns, self.tile.columns)

    @property
    def slab_size(self) -> Size:
        """The elements of one panel of one batch."""
        words = sizes.floor_divide(self.product.depth, self.per_word)
        return sizes.product((self.product.taps, words, self.tile.columns))

    @property
    def variables(self) -> list[Index]:
        return [self.product.variable(each.name) for each in dataclasses.fields(Product)]

    @property
    def axes(self) -> list[Axis]:
        product = self.product
        columns = Axis("columns", product.columns, unit=self.tile.columns)
        return [Axis("batches", product.batches), columns, Axis("rows", product.rows)]

    @property
    def expressions(self) -> list[Expr]:
        return [self.left, self.result, *filter(None, [self.weight])]

    def rewritten(self, rewrite: Rewriter) -> Self:
        left, weight = rewrite(self.left), self.weight and rewrite(self.weight)
        return dataclasses.replace(super().rewritten(rewrite), left=left, weight=weight)

    @property
    def accesses(self) -> list[Load]:
        variable = self.product.variable
        slab = variable("batches") * self.panels + variable("columns") // self.tile.columns
        weight = Load(slab * self.slab_size + ix.variable("in slab", self.slab_size), self.right)
        written, *read = super().accesses
        return [written, weight, *read]

    @property
    def operations(self) -> Size:
        return 2 * self.product.taps * self.product.depth

    @property
    def writes_fours(self) -> bool:
        return sizes.quotient(self.product.columns, 4) is not None

    def may_overwrite(self, buffer: Buffer) -> bool:
        multiplied = [self.right, *(load.buffer for load in ex.loads(self.left))]
        return buffer not in multiplied and super().may_overwrite(buffer)


@dataclass(eq=False)
class Attention(Kernel):
    """`result` is the score, an expression of `SUM`: the product of a `query` and a `key`.

    The batches are [outer, heads]. The rows are [queries, group], where a group is the query heads
    that have one head of keys. The output is [outer, parts, queries, heads, group, stored_width].
    No key from `filled` on counts for anything.
    """

    batches: Size
    heads: Size
    rows: Size
    keys: Size
    depth: Size
    width: int
    parts: int
    query: Expr
    key: Expr
    value: Expr
    causal: bool
    group: int
    filled: Expr

    @property
    def part(self) -> Index:
        return ix.variable("part", self.parts)

    @property
    def stored_width(self) -> int:
        return self.width + 4 * (self.parts > 1)

    @property
    def first_written(self) -> Index:
        batch, row = self.variables[:2]
        at = [
            batch // self.heads,
            self.part,
            row // self.group,
            batch % self.heads,
            row % self.group,
        ]
        shape = (1, self.parts, sizes.floor_divide(self.rows, self.group), self.heads, self.group)
        return ix.flatten(at, shape) * self.stored_width

    @property
    def written(self) -> Index:
        return self.first_written + ix.variable("stored", self.stored_width)

    @property
    def variables(self) -> list[Index]:
        names = ("batches", "rows", "keys", "depth", "columns")
        extents = self.batches, self.rows, self.keys, self.depth, self.width
        return list(map(ix.variable, names, extents))

    @property
    def axes(self) -> list[Axis]:
        return [Axis("batches", self.batches), Axis("rows", self.rows)]

    @property
    def operations(self) -> Size:
        return 2 * self.keys * (self.depth + self.width)

    @property
    def expressions(self) -> list[Expr]:
        return [self.query, self.key, self.value, self.result, self.filled]

    def rewritten(self, rewrite: Rewriter) -> Self:
        names = ("query", "key", "value", "result", "filled")
        changes: dict[str, Any] = {name: rewrite(getattr(self, name)) for name in names}
        return dataclasses.replace(self, **changes)


def can_bind(reads: Sequence[Buffer], target: Target, checks: bool = False) -> bool:
    """Whether one shader can read these beside its output, and the status word if it `checks`.

    Resident constants can share a binding.
    """
    spare = target.max_operands - 1 - checks
    if len(reads) <= spare:
        return True
    resident = [buffer for buffer in reads if buffer.role is Role.RESIDENT]
    shared_bytes = sum(sizes.round_up(buffer.nbytes, 256) for buffer in resident)
    # Each needs its offset among the push constants.
    few = len(reads) - len(resident) < spare and len(resident) <= 8
    return few and shared_bytes <= target.window_bytes
