"""Non-maximum suppression, and pooling over regions of interest as torchvision defines it."""

from collections.abc import Callable

import torch

from vkdelegate.backend.algorithms.padding import read_even_if_empty
from vkdelegate.backend.algorithms.rounds import (
    LONGEST_LOOP,
    Line,
    Workspace,
    Write,
    looped,
    number,
)
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, where
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.operations import Operation
from vkdelegate.backend.ir.tensor import Coordinates, Tensor
from vkdelegate.backend.ops.registry import lowers
from vkdelegate.edge import primitives, sizes
from vkdelegate.program.tables import schema

# The boxes that are decided together, one for each bit of a word.
_BLOCK = 32
_ZERO, _NO_BITS = ex.number(0, torch.float32), ex.number(0, torch.int32)


def _bit(place: Index) -> Expr:
    return ex.number(1, torch.int32) << number(place)


@lowers(primitives.SURVIVORS)
def survivors(graph: Graph, boxes: Tensor, groups: Tensor | None, threshold: float) -> Tensor:
    """A round settles one block of boxes, and then drops the later ones that those cover."""
    *outer, count, _ = boxes.shape
    sets, blocks = sizes.product(outer), sizes.ceil_divide(count, _BLOCK)
    boxes = graph.in_vectors(boxes.reshape([sets, count, 4]), 2)
    groups = groups and graph.realize(groups).reshape([sets, count])

    def covers(among: Index, i: Index, j: Index) -> Expr:
        i, j = i.clamp(count), j.clamp(count)
        a, b = ([boxes.at([among, n, ix.index(side)]) for side in range(4)] for n in (i, j))
        width, height = (
            fn.relu(fn.minimum(a[n + 2], b[n + 2]) - fn.maximum(a[n], b[n])) for n in range(2)
        )
        area, other = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
        shared = width * height
        is_close = fn.divide(shared, fn.minus(fn.plus(area, other), shared)) > threshold
        if not groups:
            return is_close
        return is_close & groups.at([among, i]).equals(groups.at([among, j]))

    def rivals(line: Line) -> Expr:
        among, j = line.at

        def note(step: Index, bits: Expr) -> list[Expr]:
            return [bits | where(covers(among, j // _BLOCK * _BLOCK + step, j), _bit(step), 0)]

        return line.fold(_BLOCK, note, [_NO_BITS], number(j % _BLOCK))[0]

    # For each box, the earlier ones of its block that cover it; or -1 once it is dropped.
    within = looped(graph, (sets, count), torch.int32, rivals)
    work = Workspace(graph, torch.int32, within, (sets, blocks))
    threats, kept = work.tensors

    def settle(line: Line) -> Write:
        def decide(step: Index, bits: Expr) -> list[Expr]:
            own = threats.at([*line.at, (line.round * _BLOCK + step).clamp(count)])
            return [bits | where((own >= 0) & (own & bits).equals(0), _bit(step), 0)]

        return Write(kept, [*line.at, line.round], line.fold(_BLOCK, decide, [_NO_BITS])[0])

    def suppress(line: Line) -> Write:
        (among, j), first = line.at, line.round * _BLOCK
        bits = kept.at([among, line.round])

        def look(step: Index, is_covered: Expr) -> list[Expr]:
            return [is_covered | (~(bits & _bit(step)).equals(0) & covers(among, first + step, j))]

        is_open = (number(j) >= number(first + _BLOCK)) & (threats.at(line.at) >= 0)
        length = where(is_open & ~bits.equals(0), number(_BLOCK), 0)
        (is_covered,) = line.fold(_BLOCK, look, [ex.number(False, torch.bool)], length)
        return Write(threats, line.at, ex.number(-1, torch.int32), is_covered)

    def is_kept(at: Coordinates) -> Expr:
        return ~(kept.at([at[0], at[1] // _BLOCK]) & _bit(at[1] % _BLOCK)).equals(0)

    work.run(blocks, ([sets], settle), (threats.shape, suppress))
    return graph.compute(threats.shape, [kept], is_kept).reshape(graph.result.shape)


def _per_bin(
    graph: Graph,
    x: Tensor,
    rois: Tensor,
    body: Callable[[Line, list[Expr], Callable[..., Expr]], Expr],
) -> Tensor:
    """`body` gets a region's corners, and a function that reads its image at a row and a column."""
    require(x.dtype is rois.dtype is torch.float32, "it is lowered for floats")
    x, rois, (images, _, height, width) = graph.realize(x), graph.realize(rois), x.shape

    def image_of(at: Coordinates) -> Expr:
        image = rois.at([at[0], ix.ZERO])
        is_outside = ~((image > -1) & (image < images))
        return ex.checked(image.to(torch.int32), is_outside, schema.Fault.IndexOutOfRange)

    graph.compute(rois.shape[:1], [rois], image_of)

    def element(line: Line) -> Expr:
        image, *corners = (rois.at([line.at[0], ix.index(n)]) for n in range(5))
        plane = ix.lookup(image.to(torch.int32), images), line.at[1]

        def read(row: Expr, column: Expr) -> Expr:
            return read_even_if_empty(x, [*plane, ix.lookup(row, height), ix.lookup(column, width)])

        return body(line, corners, read)

    return looped(graph, graph.result.shape, torch.float32, element)


def _steps(rows: Expr, columns: Expr) -> Expr:
    """The length of a loop over so many, as floats. It fails the call if that is too long."""
    count = fn.relu(rows) * fn.relu(columns)
    is_vast = ~(count <= LONGEST_LOOP)
    return ex.checked(where(is_vast, 0, count).to(torch.int32), is_vast, schema.Fault.VastRegion)


def _row_and_column(step: Index, columns: Expr) -> tuple[Expr, Expr]:
    row = ex.apply(Operation.QUOTIENT, number(step), columns)
    return row, number(step) - row * columns


@lowers("torchvision.roi_align.default")
def roi_align(
    graph: Graph,
    x: Tensor,
    rois: Tensor,
    scale: float,
    rows: int,
    columns: int,
    ratio: int,
    aligned: bool,
) -> Tensor:
    def taps(place: Expr, size: sizes.Size) -> list[tuple[Expr, Expr]]:
        last = ex.number(size - 1, torch.float32)
        inside = fn.minimum(fn.relu(place), last)
        low, is_near = fn.floor(inside), (place >= -1) & (place <= last + 1)
        pairs = (low, 1 - (inside - low)), (fn.minimum(low + 1, last), inside - low)
        return [(pixel.to(torch.int32), where(is_near, weight, 0)) for pixel, weight in pairs]

    def mean(line: Line, corners: list[Expr], read: Callable[..., Expr]) -> Expr:
        left, top, right, bottom = (each * scale - (0.5 if aligned else 0) for each in corners)
        axes = []
        for start, end, bins, own in ((top, bottom, rows, 2), (left, right, columns, 3)):
            side = fn.divide(end - start if aligned else fn.maximum(end - start, 1), bins)
            samples = ex.number(ratio, torch.float32) if ratio > 0 else fn.ceil(side)
            axes.append((start + number(line.at[own]).to(torch.float32) * side, side, samples))

        def add(step: Index, total: Expr) -> list[Expr]:
            at = _row_and_column(step, fn.maximum(axes[1][2], 1).to(torch.int32))
            down, across = (
                taps(start + fn.divide((n.to(torch.float32) + 0.5) * side, samples), size)
                for (start, side, samples), n, size in zip(axes, at, x.shape[2:], strict=True)
            )
            terms = [u * v * read(row, column) for row, u in down for column, v in across]
            return [total + fn.fold(Expr.__add__, terms)]

        length = _steps(axes[0][2], axes[1][2])
        (total,) = line.fold(LONGEST_LOOP, add, [_ZERO], length)
        return total / fn.maximum(length, 1).to(torch.float32)

    return _per_bin(graph, x, rois, mean)


@lowers("torchvision.roi_pool.default")
def roi_pool(
    graph: Graph, x: Tensor, rois: Tensor, scale: float, rows: int, columns: int
) -> list[Tensor | None]:
    require(not graph.results[1].used, "only its first result is lowered")

    def greatest(line: Line, corners: list[Expr], read: Callable[..., Expr]) -> Expr:
        scaled = [each * scale for each in corners]
        left, top, right, bottom = (fn.trunc(n + fn.copysign(_ZERO + 0.5, n)) for n in scaled)
        firsts, counts = [], []
        for start, end, bins, own in ((top, bottom, rows, 2), (left, right, columns, 3)):
            side = fn.divide(fn.maximum(end - start + 1, 1), bins)
            place, size = number(line.at[own]).to(torch.float32), x.shape[own]
            ends = fn.floor(place * side), fn.ceil((place + 1) * side)
            first, last = (fn.minimum(fn.relu(each + start), size) for each in ends)
            firsts.append(first.to(torch.int32))
            counts.append(last - first)

        def look(step: Index, so_far: Expr) -> list[Expr]:
            row, column = _row_and_column(step, fn.maximum(counts[1], 1).to(torch.int32))
            value = read(firsts[0] + row, firsts[1] + column)
            return [where(value > so_far, value, so_far)]

        length = _steps(*counts)
        least = ex.number(-torch.finfo(torch.float32).max, torch.float32)
        return where(length > 0, line.fold(LONGEST_LOOP, look, [least], length)[0], 0)

    return [_per_bin(graph, x, rois, greatest), None]
