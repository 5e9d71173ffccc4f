"""Matrix products: what a layer computes, and the kernel that does it over a packed operand."""

import dataclasses
import math
from dataclasses import dataclass, replace

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.expr import Expr, Load
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.kernel import Abstract, Axis, Kernel, Part, View
from vkdelegate.backend.ir.tiles import Block, Tile
from vkdelegate.backend.ir.types import Quantization, Types
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Shape, Size

# So many fill any device.
_MOST_ROWS_PLANNED = 4096


@dataclass(frozen=True)
class Problem:
    """All that the choice of a product's template and tile depends on."""

    batches: int
    rows: int
    terms: int
    columns: int
    whole: bool = False  # whether split-K is ruled out
    # Where their number is dynamic, and `rows` a middling one.
    least_rows: float = math.inf
    most_rows: float = 0
    taps: int = 1  # into which the terms fall
    types: Types = dataclasses.field(default_factory=Types)
    quantization: Quantization | None = None  # of the right operand

    @property
    def tall(self) -> "Problem":
        """The same at its large sizes."""
        return replace(self, rows=max(self.rows, int(min(self.most_rows, _MOST_ROWS_PLANNED))))

    def split(self, parts: int) -> tuple[int, int]:
        """Into how many of the parts of split-K the taps fall, and into how many the depth.

        In float16, a part that had only taps in the padding would seem to have underflowed.
        """
        is_half = self.types.operand is torch.float16
        across = 1 if is_half else math.gcd(self.taps, parts)
        return across, parts // across

    def count(self, rows: int, columns: int) -> int:
        """How many pieces of a size cover the result."""
        return self.batches * math.ceil(self.rows / rows) * math.ceil(self.columns / columns)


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
    def terms(self) -> Size:
        return sizes.product((self.taps, self.depth))

    @property
    def result_shape(self) -> Shape:
        return self.batches, self.rows, self.columns

    @property
    def problem(self) -> Problem:
        usual = [sizes.typical(n) for n in (self.batches, self.rows, self.terms, self.columns)]
        least, most = sizes.lowest(self.rows), sizes.highest(self.rows)
        taps = self.taps if isinstance(self.taps, int) else 1
        return Problem(usual[0], usual[1], usual[2], usual[3], False, least, most, max(taps, 1))


@dataclass(frozen=True)
class Weights(View):
    """A right operand of floats: [batches, taps, depth or less, columns]."""

    quantization = None

    @property
    def is_stored(self) -> bool:
        return all(load.buffer.role is Role.STORED for load in ex.loads(self.element))


@dataclass(frozen=True)
class QuantizedWeights(Part):
    """A right operand whose words and scales have a row for each of [batches, columns]."""

    words: View
    scales: View
    quantization: Quantization
    totals: View | None = None

    @property
    def expressions(self) -> list[Expr]:
        return [each.element for each in (self.words, self.scales, self.totals) if each]


@dataclass(frozen=True)
class Contraction(Abstract):
    """[batches, rows, taps, depth] x `right`, which gives [batches, rows, columns]."""

    product: Product
    left: View
    right: Weights | QuantizedWeights
    operand_type: torch.dtype

    @property
    def types(self) -> Types:
        return Types(self.operand_type, self.result.dtype)

    @property
    def problem(self) -> Problem:
        product, right = self.product, self.right
        # A layer that may get a single row has a kernel for that too, over the same packed weights.
        may_be_a_vector = product.batches == 1 and sizes.lowest(product.rows) <= 1
        whole = right.quantization is not None or (may_be_a_vector and right.is_stored)
        return replace(
            product.problem, whole=whole, types=self.types, quantization=right.quantization
        )

    @property
    def expressions(self) -> list[Expr]:
        return [self.left.element, *self.right.expressions]

    @property
    def footprint(self) -> Size:
        """The right operand in padded panels, or the result in each part of a split sum."""
        product = self.product
        lines = product.terms + 64 + 16 * product.rows
        return sizes.product((4, product.batches, product.columns + 128, lines))


@dataclass(frozen=True)
class Convolution3x3(Contraction):
    """One whose rows are the windows, at a stride of 1, of an `image` of fixed size."""

    image: View
    padding: Shape
    shape: Shape  # of the result, as [batch, channels, height, width]

    @property
    def expressions(self) -> list[Expr]:
        return [*super().expressions, self.image.element]


@dataclass(frozen=True)
class Matmul(Kernel):
    """`left` is an expression of the product's variables, and `right` holds the other operand in
    panels. `weight` is an element of that, as an expression of `column` and the other variables.
    `result` is the epilogue: an expression of `SUM` and of the variables.
    """

    product: Product
    tile: Tile | Block
    left: Expr
    right: Buffer
    weight: Expr
    # The narrowest type in which it may multiply: float16 if the weights are normalized.
    operand_type: torch.dtype
    # What the kernel for one row reads, where `left` is a copy in 16 bits for that of many.
    lone_left: Expr | None = dataclasses.field(default=None, kw_only=True)

    @property
    def types(self) -> Types:
        return Types(self.operand_type, torch.float32)

    @property
    def lefts(self) -> list[Expr]:
        return [self.left] if self.lone_left is None else [self.left, self.lone_left]

    @property
    def per_word(self) -> int:
        """The weights in each element of `right`."""
        return 1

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
        at = [self.product.variable(name) for name in ("batches", "rows", "columns")]
        return ix.flatten(at, self.product.result_shape)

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
    def height(self) -> Size:
        return self.product.rows

    @property
    def expressions(self) -> list[Expr]:
        return [*self.lefts, *super().expressions, self.weight]

    @property
    def loads(self) -> list[Load]:
        variable = self.product.variable
        slab = variable("batches") * self.panels + variable("columns") // self.tile.columns
        whole = Load(slab * self.slab_size + ix.variable("in slab", self.slab_size), self.right)
        return [whole, *super().loads]

    @property
    def operations(self) -> Size:
        return 2 * self.product.taps * self.product.depth

    @property
    def writes_fours(self) -> bool:
        return sizes.quotient(self.product.columns, 4) is not None

    def may_overwrite(self, buffer: Buffer, output: Buffer) -> bool:
        multiplied = [self.right, *(load.buffer for load in ex.loads(*self.lefts))]
        return buffer not in multiplied and super().may_overwrite(buffer, output)


@dataclass(frozen=True)
class QuantizedMatmul(Matmul):
    """`weight` is its integer in `word`, times `scale`, plus `offset`. The last two are the same
    for all of a tap."""

    bits: int
    word: Expr
    scale: Expr
    offset: Expr

    @property
    def per_word(self) -> int:
        return 32 // self.bits
