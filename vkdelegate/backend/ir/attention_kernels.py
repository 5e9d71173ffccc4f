"""Attention: what a layer computes, and the kernel that does it without storing the scores."""

from dataclasses import dataclass, replace
from typing import Self

import torch

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, Op, Rewriter
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.kernel import SUM, Abstract, Axis, Kernel, View
from vkdelegate.backend.ir.operations import Operation
from vkdelegate.backend.ir.types import Types
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size

# A fused kernel keeps a row of the result in registers. A wider head takes several such kernels.
WIDEST = 256


def factors_of(element: Expr, along: Index) -> tuple[Expr, Expr | None]:
    """An element of a narrow cache as its code and its row's scale. Any other has no scale."""
    if isinstance(element, Op) and element.operation is Operation.MUL:
        code, scale = element.operands
        if along.atom not in scale.variables:
            return code, scale
    return element, None


@dataclass(frozen=True)
class AttentionLayer(Abstract):
    """`result` is the score, an expression of `SUM` and of the axes of [..., query, key].

    The operands have the same batch axes, the last of which are the heads, and 4 divides their last
    axes. Each is a load, or else decodes a narrow cache. The output is [outer, queries, heads,
    width].
    """

    query: View
    key: View
    value: View
    # Whether the score hides every key beyond the query's own position.
    causal: bool
    # Whether the keys seem to be a cache, which is seldom full.
    cached: bool
    # No key from here on counts for anything.
    filled: Expr
    # The narrowest type in which it may multiply.
    operand_type: torch.dtype

    @property
    def queries(self) -> Size:
        """In all batches and heads."""
        return sizes.product(self.query.shape[:-1])

    @property
    def keys(self) -> Size:
        return self.key.shape[-2]

    @property
    def depth(self) -> Size:
        return self.key.shape[-1]

    @property
    def width(self) -> Size:
        return self.value.shape[-1]

    @property
    def score(self) -> View:
        return View((*self.query.shape[:-1], self.keys), self.result)

    @property
    def expressions(self) -> list[Expr]:
        return [self.query.element, self.key.element, self.value.element, self.result, self.filled]

    @property
    def footprint(self) -> Size:
        """The scores or the packed keys, in each part of a split sum."""
        batches, padded = sizes.product(self.key.shape[:-2]), self.keys + self.width + 128
        return sizes.normal(
            64 * padded * (self.queries + batches * (self.depth + self.width + 128))
        )


@dataclass(frozen=True)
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
    operand_type: torch.dtype

    def with_key_scale_in_score(self) -> Self:
        """Where a key is codes times a scale, this multiplies its product once."""
        codes, scale = factors_of(self.key, self.variables[3])
        if scale is None:
            return self
        return replace(self, key=codes, result=Rewriter(known={SUM: SUM * scale})(self.result))

    @property
    def types(self) -> Types:
        return Types(self.operand_type, torch.float32)

    @property
    def writes_fours(self) -> bool:
        return True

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
    def height(self) -> Size:
        return self.rows

    @property
    def operations(self) -> Size:
        return 2 * self.keys * (self.depth + self.width)

    @property
    def expressions(self) -> list[Expr]:
        return [self.query, self.key, self.value, self.result, self.filled]
