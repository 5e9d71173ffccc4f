"""Products of int8 activations: the kernel that quantizes them, and the one that multiplies.

The activations lie in blocks of `ROWS` rows by `TERMS` terms, as [batch, rows, terms, word]. A
block has four steps of eight terms, each as [row, two words]; then each row's scale; and then the
sum of each row's terms, which the weights' offsets multiply.
"""

from dataclasses import dataclass, replace

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Buffer
from vkdelegate.backend.ir.expr import Load
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.kernel import Axis, Kernel
from vkdelegate.backend.ir.matmul_kernels import Product, QuantizedMatmul
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Shape, Size

ROWS, TERMS = 4, 32
STEP_TERMS = 8
SCALES, SUMS, WORDS = 32, 36, 40  # where they start in a block, and its end


def blocks_of(product: Product) -> Shape:
    groups = sizes.floor_divide(product.terms, TERMS)
    return product.batches, sizes.ceil_divide(product.rows, ROWS), groups, WORDS


def place_in(product: Product, block: Index, group: Index, word: Index | int) -> Index:
    at = [product.variable("batches"), block, group, ix.index(word)]
    return ix.flatten(at, blocks_of(product))


def _any_place(product: Product) -> Index:
    """Among those of a row's blocks."""
    group, word = ix.variable("group", blocks_of(product)[2]), ix.variable("word", WORDS)
    return place_in(product, product.variable("rows") // ROWS, group, word)


@dataclass(frozen=True)
class QuantizeRows(Kernel):
    """`result` is the left operand of a product whose weights have so many `bits`."""

    product: Product
    bits: int
    has_codes: bool = False  # it is integers of 8 bits already, and so keeps a scale of 1

    @property
    def written(self) -> Index:
        return _any_place(self.product)

    @property
    def variables(self) -> list[Index]:
        return list(map(self.product.variable, ("batches", "rows", "taps", "depth")))

    @property
    def axes(self) -> list[Axis]:
        return [Axis("batches", self.product.batches), Axis("rows", self.product.rows, unit=ROWS)]

    @property
    def height(self) -> Size:
        return self.product.rows

    @property
    def operations(self) -> Size:
        return 4 * self.product.terms


@dataclass(frozen=True)
class IntegerMatmul(QuantizedMatmul):
    """`integers` has `left` quantized, unless there is only one row."""

    integers: Buffer

    @property
    def axes(self) -> list[Axis]:
        *others, rows = super().axes
        return [*others, replace(rows, unit=ROWS)]

    @property
    def loads(self) -> list[Load]:
        return [Load(_any_place(self.product), self.integers), *super().loads]
