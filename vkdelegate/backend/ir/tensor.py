"""Lazy tensors. A view is an index map, and a pointwise result is an expression."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Buffer
from vkdelegate.backend.ir.expr import Expr, Load, Position, Rewriter
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.term import remembered
from vkdelegate.backend.ir.types import Format, Quantization
from vkdelegate.edge import sizes
from vkdelegate.edge.dim_order import DimOrder, order_by_stride
from vkdelegate.edge.sizes import Shape, Size

Coordinates = Sequence[Index]


def axes(shape: Shape) -> tuple[Index, ...]:
    """A variable for each axis."""
    return _axes(tuple(shape))


@remembered
def _axes(shape: Shape) -> tuple[Index, ...]:
    return tuple(ix.variable(f"x{axis}", size) for axis, size in enumerate(shape))


@remembered
def _composed(
    coordinates: tuple[Index, ...], shape: Shape, at: tuple[Index, ...]
) -> tuple[Index, ...]:
    """Coordinates in terms of `axes(shape)`, with `at` in place of those."""
    return tuple(map(Rewriter(dict(zip(axes(shape), at, strict=True))).index, coordinates))


@dataclass(eq=False)
class Source:
    """What a tensor and all its views read: an expression of `axes(shape)`.

    When it is written to memory, `body` becomes a load, and every view follows.
    """

    shape: Shape
    body: Expr
    in_memory: bool = False
    format: Format = Format.EXACT  # of the buffer, should it be written to one
    operators: tuple[str, ...] = ()  # the labels of those that `body` computes

    def store_in(self, buffer: Buffer, order: Sequence[int]) -> None:
        own = axes(self.shape)
        position = ix.flatten([own[a] for a in order], tuple(self.shape[a] for a in order))
        self.body, self.in_memory, self.operators = Load(position, buffer), True, ()


@dataclass(frozen=True)
class Border:
    """Says that a tensor is zeros, with all of `inner` in them from `starts` on."""

    inner: Tensor
    starts: Sequence[Size]


@dataclass(frozen=True, eq=False)
class Tensor:
    shape: Shape
    source: Source
    coordinates: tuple[Index, ...]  # in the source, in terms of `axes(shape)`
    # A convolution reads such a tensor in place. Views do not inherit it.
    border: Border | None = None

    @classmethod
    def computed(cls, shape: Sequence[Size], body: Callable[[Coordinates], Expr]) -> Tensor:
        shape = tuple(map(sizes.normal, shape))
        return Tensor(shape, Source(shape, body(axes(shape))), axes(shape))

    @classmethod
    def stored_in(cls, buffer: Buffer, shape: Shape, order: Sequence[int] | None = None) -> Tensor:
        tensor = cls.computed(shape, lambda _: Load(ix.ZERO, buffer))
        tensor.source.store_in(buffer, range(len(shape)) if order is None else order)
        return tensor

    @property
    def dtype(self) -> torch.dtype:
        return self.source.body.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Size:
        return sizes.product(self.shape)

    @property
    def body(self) -> Expr:
        return self.at(axes(self.shape))

    def _in_source(self, at: Coordinates) -> tuple[Index, ...]:
        return _composed(self.coordinates, self.shape, tuple(at))

    def at(self, coordinates: Coordinates) -> Expr:
        """The element at coordinates that are in range."""
        own, inner = axes(self.source.shape), self._in_source(coordinates)
        if inner == own:
            return self.source.body
        return Rewriter(dict(zip(own, inner, strict=True)))(self.source.body)

    def view(self, shape: Sequence[Size], locate: Callable[[Coordinates], Coordinates]) -> Tensor:
        """The tensor whose element at each position is ours at `locate(position)`."""
        shape = tuple(map(sizes.normal, shape))
        return Tensor(shape, self.source, self._in_source(locate(axes(shape))))

    def permute(self, order: Sequence[int]) -> Tensor:
        order = [axis % self.rank for axis in order]
        shape = [self.shape[axis] for axis in order]
        return self.view(shape, lambda at: [at[order.index(axis)] for axis in range(self.rank)])

    def move_axis(self, source: int, destination: int) -> Tensor:
        order = [axis for axis in range(self.rank) if axis != source % self.rank]
        order.insert(destination % self.rank, source % self.rank)
        return self.permute(order)

    def reshape(self, shape: Sequence[Size]) -> Tensor:
        new = tuple(map(sizes.normal, shape))
        if new == self.shape:
            return self

        def locate(at: Coordinates) -> Coordinates:
            found: list[Index] = []
            for ours, theirs in _matching_groups(self.shape, new):
                found += ix.unflatten(ix.flatten(at[theirs], new[theirs]), self.shape[ours])
            return found

        return self.view(new, locate)

    def expand(self, shape: Sequence[Size]) -> Tensor:
        if tuple(shape) == self.shape:
            return self
        # `view` ignores the coordinate of an axis of size 1.
        return self.view(shape, lambda at: at[len(shape) - self.rank :])

    def narrow(self, axis: int, start: Size, length: Size, step: Size = 1) -> Tensor:
        axis %= self.rank
        return self.view(
            replaced(self.shape, axis, length),
            lambda at: replaced(at, axis, at[axis] * step + start),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantizedTensor(Tensor):
    """A layer's weights, which a product takes as their words and scales. A view of them is a
    plain tensor, which dequantizes each element."""

    words: Tensor
    scales: Tensor
    quantization: Quantization
    totals: Tensor | None = None  # of each row's codes, if the input is on a grid


@dataclass(frozen=True, eq=False, kw_only=True)
class NormalizedTensor(Tensor):
    """A layer's weights, as `unit` ones times a scale for each output. A product multiplies by
    those, and scales its result. A view of them is a plain tensor, which scales each element."""

    unit: Tensor
    scales: Tensor


def dense_order(x: Tensor) -> DimOrder | None:
    """The order of its axes in its buffer, if it lies at the start of one and has no gaps."""
    if not isinstance(load := x.body, Load):
        return None
    own, strides = axes(x.shape), load.index.strides
    order = order_by_stride([strides.get(axis.atom) if axis.atom else None for axis in own])
    dense = ix.flatten([own[a] for a in order], tuple(x.shape[a] for a in order))
    return order if load.index is dense else None


def numbered(shape: Shape, axis: int) -> Tensor:
    """Each element's position along an axis, as int32."""
    return Tensor.computed(shape, lambda at: Position(at[axis] if at else ix.ZERO))


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(next((n for n in column if n != 1), 1) for column in columns)[::-1]


def replaced(items: Sequence[Size], axis: int, value: Size) -> tuple[Size, ...]:
    return (*items[:axis], value, *items[axis + 1 :])


@remembered
def _matching_groups(old: Shape, new: Shape) -> list[tuple[slice, slice]]:
    """Splits two shapes into runs of axes with equally many elements, which reshape separately."""
    ends = {sizes.product(new[:j]): j for j in range(1, len(new))}
    groups, start = [], (0, 0)
    for i in range(1, len(old)):
        count = sizes.product(old[:i])
        if count != 0 and (j := ends.get(count)) is not None and j >= start[1]:
            groups.append((slice(start[0], i), slice(start[1], j)))
            start = (i, j)
    return [*groups, (slice(start[0], None), slice(start[1], None))]
