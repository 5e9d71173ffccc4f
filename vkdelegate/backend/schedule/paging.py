"""Rewrites the kernels that range all over a buffer which is too large for one binding.

Such a kernel runs once per page of that buffer, and each time does only what falls in the page.
One that cannot, since it needs several elements at once, has them gathered for it first.
"""

import dataclasses
from collections.abc import Collection, Iterator, Sequence

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import LARGEST_BYTES, Buffer, Role
from vkdelegate.backend.ir.expr import Expr, Load, Rewriter
from vkdelegate.backend.ir.graph import Unsupported
from vkdelegate.backend.ir.kernel import Kernel, Pointwise, Scatter, element_of
from vkdelegate.backend.ir.rounds import Rounds
from vkdelegate.backend.schedule.splitting import beyond_windows
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size

_TOO_LARGE = "it has operands too large to be bound a part at a time"


def within_windows(
    kernel: Kernel, window_bytes: int, made: Collection[Buffer] = ()
) -> Iterator[Kernel]:
    """The kernels that do the work of one, and that `splitting.split` can all give windows.

    `made` are the buffers that were gathered for it, which to gather again would not help.
    """
    wide = beyond_windows(kernel, window_bytes)
    if not wide:
        yield kernel
        return
    reads = [load for load in ex.loads(*kernel.expressions) if load.buffer is wide[0]]
    may_page = kernel.pages == 1 and not kernel.has_checks
    if wide[0] is kernel.output and isinstance(kernel, Scatter) and may_page:
        steps: Sequence[Kernel] = [_paged_scatter(kernel, window_bytes)]
    elif wide[0] is kernel.output or not reads or isinstance(kernel, Rounds):
        raise Unsupported(_TOO_LARGE)
    elif isinstance(kernel, Pointwise) and len(wide) == len(reads) == 1 and may_page:
        steps = [_paged_gather(kernel, reads[0], window_bytes)]
    elif wide[0] in made:
        raise Unsupported(_TOO_LARGE)
    else:
        steps = _gathered_first(kernel, reads)
        made = {*made, steps[0].output}
    for step in steps:
        yield from within_windows(step, window_bytes, made)


def _in_page(index: ix.Index, buffer: Buffer, window_bytes: int) -> tuple[Size, ix.Index, Expr]:
    """The number of pages, the nearest index in the current one, and whether that is `index`."""
    length = window_bytes // buffer.dtype.itemsize
    pages = sizes.ceil_divide(buffer.count, length)
    first = ix.variable("page", pages) * length
    nearest = (first + (index - first).clamp(length)).clamp(buffer.count)
    return pages, nearest, ex.inside(index - first, length)


def _paged_gather(kernel: Pointwise, read: Load, window_bytes: int) -> Pointwise:
    pages, nearest, inside = _in_page(read.index, read.buffer, window_bytes)
    result = Rewriter(known={read: Load(nearest, read.buffer)})(kernel.result)
    kept = Load(kernel.position, kernel.output)
    return dataclasses.replace(kernel, result=ex.where(inside, result, kept), pages=pages)


def _paged_scatter(kernel: Scatter, window_bytes: int) -> Scatter:
    pages, nearest, inside = _in_page(kernel.place, kernel.output, window_bytes)
    return dataclasses.replace(kernel, place=nearest, active=kernel.active & inside, pages=pages)


def _gathered_first(kernel: Kernel, reads: Sequence[Load]) -> list[Kernel]:
    """A gather of what the loads give, in the order that the kernel takes it; then the kernel."""
    used = {variable for read in reads for variable in read.variables}
    variables = [each for each in kernel.variables if each.atom in used]
    shape = (*(each.high + 1 for each in variables), len(reads))
    source = reads[0].buffer
    gathered = Buffer(source.dtype, sizes.product(shape), Role.SCRATCH)
    if sizes.highest(gathered.nbytes) > LARGEST_BYTES or kernel.output.role is Role.RESIDENT:
        raise Unsupported(_TOO_LARGE)

    *coordinates, which = ix.unflatten(element_of(gathered), shape)
    moved = Rewriter(dict(zip(variables, coordinates, strict=True)))
    index = moved.index(reads[0].index)
    if len(reads) > 1:
        chosen: Expr = ex.Position(index)
        for number, read in enumerate(reads[1:], 1):
            is_this = ex.Position(which).equals(ex.number(number, torch.int32))
            chosen = ex.where(is_this, ex.Position(moved.index(read.index)), chosen)
        index = ix.lookup(chosen, source.count)
    known: dict[Expr, Expr] = {
        read: Load(ix.flatten([*variables, ix.index(number)], shape), gathered)
        for number, read in enumerate(reads)
    }
    gather = Pointwise(gathered, Load(index, source))
    return [gather, kernel.rewritten(Rewriter(known=known))]
