"""Which rows of an image a kernel reads for the rows that it writes, from its indices alone."""

from collections.abc import Iterator
from dataclasses import dataclass

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, Load
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.operations import Operation
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Shape, Size


@dataclass(frozen=True)
class Rows:
    """A flat buffer, seen as [images, height, width]. The width has the channels too."""

    images: Size
    height: Size
    width: Size

    @property
    def shape(self) -> Shape:
        return self.images, self.height, self.width

    @property
    def variables(self) -> tuple[Index, Index, Index]:
        return (
            ix.variable("image", self.images),
            ix.variable("image row", self.height),
            ix.variable("place in the row", self.width),
        )


@dataclass(frozen=True)
class Window:
    """Band b has `count` rows from `b * step + first` on. Some may lie outside the image."""

    step: int
    first: int
    count: int

    def with_rows_of(self, other: "Window") -> "Window":
        first = min(self.first, other.first)
        end = max(self.first + self.count, other.first + other.count)
        return Window(self.step, first, end - first)


@dataclass(frozen=True)
class Read:
    """A load, by its coordinates in `rows`. A row outside the image is never used."""

    rows: Rows
    image: Index
    row: Index
    place: Index


def _conditions(condition: Expr) -> Iterator[Expr]:
    yield condition
    if isinstance(condition, ex.Op) and condition.operation is Operation.AND:
        for operand in condition.operands:
            yield from _conditions(operand)


def _is_used_without(guard: Expr, load: Load, root: Expr) -> bool:
    seen, pending = {root}, [root]
    while pending:
        expr = pending.pop()
        parts = expr.parts
        is_choice = isinstance(expr, ex.Op) and expr.operation is Operation.WHERE
        if is_choice and any(each is guard for each in _conditions(parts[0])):
            parts = parts[::2]
        pending += [part for part in parts if part not in seen]
        seen.update(parts)
    return load in seen


def read_of(load: Load, root: Expr, image: Index, row: Index) -> Read | None:
    """For a load in `root`, which is an expression of a kernel's own `Rows.variables`."""
    widths = [n for atom, n in load.index.terms if row.atom in atom.variables]
    if len(widths) != 1 or not sizes.known_le(1, width := widths[0]):
        return None
    line, place = load.index // width, load.index % width
    by_image = [(atom, n) for atom, n in line.terms if image.atom in atom.variables]
    lines = sizes.quotient(load.buffer.count, width)
    if lines is None or len(by_image) > 1 or row.atom in place.variables:
        return None
    which, height = (ix.index(by_image[0][0]), by_image[0][1]) if by_image else (ix.ZERO, lines)
    images, own = sizes.quotient(lines, height), line - which * height
    if images is None or row.atom in which.variables:
        return None
    if isinstance(edge := own.atom, ix.Clamp):
        own = edge.base
        if _is_used_without(ex.inside(own, edge.extent), load, root):
            return None
    return Read(Rows(images, height, width), which, own, place)


def window_of(index: Index, row: Index, window: Window) -> Window | None:
    """Where an index lies while `row` keeps to a window; None unless it moves evenly with bands."""
    if not all(isinstance(n, int) for n in (index.offset, *(n for _, n in index.terms))):
        return None
    step, low, high = 0, index.offset, index.offset
    for atom, factor in index.terms:
        if atom is row.atom:
            own = window
        elif row.atom not in atom.variables and isinstance(atom.extent, int):
            own = Window(0, 0, atom.extent)
        elif isinstance(atom, ix.Digit) and not atom.wraps and isinstance(atom.divisor, int):
            base = window_of(atom.base, row, window)
            if base is None or base.step % atom.divisor:
                return None
            first, last = base.first // atom.divisor, (base.first + base.count - 1) // atom.divisor
            own = Window(base.step // atom.divisor, first, last - first + 1)
        else:
            return None
        ends = own.first * factor, (own.first + own.count - 1) * factor
        step, low, high = step + own.step * factor, low + min(ends), high + max(ends)
    return Window(step, low, high - low + 1) if step > 0 else None
