"""The kinds of kernel, one per shader template, as what they compute."""

from collections.abc import Sequence
from dataclasses import dataclass

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.expr import Expr, Local
from vkdelegate.backend.ir.functions import Combine
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.targets import WINDOW_BYTES, Target, Tile
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size


@dataclass(eq=False)
class Kernel:
    """Writes `result` to each element of `output`."""

    label: str
    output: Buffer
    result: Expr

    @property
    def position(self) -> Index | None:
        """Where in the output `result` goes, if one invocation alone reads and writes there."""
        raise NotImplementedError

    @property
    def expressions(self) -> list[Expr]:
        return [self.result]

    @property
    def reads(self) -> list[Buffer]:
        return list(dict.fromkeys(load.buffer for load in ex.loads(*self.expressions)))

    def may_overwrite(self, buffer: Buffer) -> bool:
        """Whether the output can take this buffer's memory, as the kernel reads it."""
        alike = (buffer.count, buffer.dtype.itemsize) == (
            self.output.count,
            self.output.dtype.itemsize,
        )
        reading = [load for load in ex.loads(*self.expressions) if load.buffer is buffer]
        return alike and all(load.index is self.position for load in reading)


@dataclass(eq=False)
class Pointwise(Kernel):
    """`result` is an expression of `position`."""

    @property
    def position(self) -> Index:
        return element_of(self.output)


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

    Expressions are of `row` and `column`.
    """

    row_count: Size
    length: Size
    passes: Sequence[Pass]
    per_element: bool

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
    def expressions(self) -> list[Expr]:
        return [*(each.term for each in self.passes), self.result]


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


@dataclass(eq=False)
class Matmul(Kernel):
    """`left` is an expression of the product's variables, and `right` holds the other operand in
    panels. `result` is the epilogue: an expression of `SUM` and of the variables."""

    product: Product
    tile: Tile
    left: Expr
    right: Buffer

    @property
    def position(self) -> Index:
        names = ("batches", "rows", "columns")
        shape = tuple(getattr(self.product, name) for name in names)
        return ix.flatten([self.product.variable(name) for name in names], shape)

    @property
    def expressions(self) -> list[Expr]:
        return [self.left, self.result]

    @property
    def reads(self) -> list[Buffer]:
        return list(dict.fromkeys([self.right, *super().reads]))

    def may_overwrite(self, buffer: Buffer) -> bool:
        multiplied = [self.right, *(load.buffer for load in ex.loads(self.left))]
        return buffer not in multiplied and super().may_overwrite(buffer)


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
    return (
        len(reads) - len(resident) < spare and len(resident) <= 8 and shared_bytes <= WINDOW_BYTES
    )
