"""Builds `shaders/blocked_matmul.glsl` and `shaders/cooperative_matmul.glsl`.

Fixed sizes are written in, which spares GPUs divisions.
"""

import math
from typing import Any

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, Load, Rewriter
from vkdelegate.backend.ir.kernel import Matmul
from vkdelegate.backend.kernels import epilogue
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.printer import Printer
from vkdelegate.backend.kernels.templates import render
from vkdelegate.backend.tiles import Block, MatrixBlock
from vkdelegate.edge import sizes


def _printer(kernel: Matmul, interface: Interface, count: int) -> tuple[Printer, list[ix.Index]]:
    """For a function that has `batch` and so many rows."""
    printer = Printer(interface, shared=False)
    rows = [ix.variable(f"row{i}", kernel.product.rows) for i in range(count)]
    printer.enter()
    printer.bind(kernel.product.variable("batches"), "batch")
    for i, row in enumerate(rows):
        printer.bind(row, f"row{i}")
    return printer, rows


def _loads(kernel: Matmul, block: Block, interface: Interface) -> dict[str, Any]:
    """What one invocation fetches in a pass: vectors of both operands, or zeros beyond the end."""
    product, steps = kernel.product, block.depth // 4
    terms = sizes.product((product.taps, product.depth))
    passes, vectors = sizes.ceil_divide(terms, block.depth), steps * block.columns
    printer, rows = _printer(kernel, interface, math.ceil(block.rows * steps / block.invocations))
    panel, step = ix.variable("panel", kernel.panels), ix.variable("step", steps)
    thread, this_pass = ix.variable("thread", block.invocations), ix.variable("pass", passes)
    for variable, name in ((panel, "panel"), (step, "own_step"), (thread, "thread")):
        printer.bind(variable, name)
    fields: dict[str, Any] = {
        "passes": printer.size(passes),
        "quads": printer.size(sizes.ceil_divide(product.columns, 4)),
    }
    fields |= {"rows": printer.run("rows"), "batches": printer.run("batches")}
    fields["panels"] = printer.run("columns", block.columns)
    printer.enter()
    printer.bind(this_pass, "pass")

    def vector(group: ix.Index, limit: Any, element: Any) -> str:
        first = group.clamp(limit) * 4
        values = [ex.where(ex.inside(group, limit), element(first + i), 0) for i in range(4)]
        return "vec4({}, {}, {}, {})".format(*map(printer.value, values))

    def left(row: ix.Index, term: ix.Index) -> Expr:
        tap, depth = ix.unflatten(term, (product.taps, product.depth))
        at = {"rows": row, "taps": tap, "depth": depth}
        return Rewriter({product.variable(name): i for name, i in at.items()})(kernel.left)

    def right(place: ix.Index) -> Expr:
        if kernel.per_word > 1 and kernel.weight:
            tap, term, column = ix.unflatten(place, (product.taps, product.depth, block.columns))
            at = {product.variable("taps"): tap, product.variable("depth"): term}
            return Rewriter({**at, kernel.column: panel * block.columns + column})(kernel.weight)
        slab = product.variable("batches") * kernel.panels + panel
        return Load(slab * kernel.slab_size + place, kernel.right)

    groups, in_slab = sizes.floor_divide(terms, 4), sizes.normal(terms * (block.columns // 4))
    lefts = [vector(this_pass * steps + step, groups, lambda t, r=r: left(r, t)) for r in rows]
    starts = range(0, vectors, block.invocations)
    rights = [vector(this_pass * vectors + thread + start, in_slab, right) for start in starts]
    scopes = {"per_pass": printer.leave(), "per_block": printer.leave(), "head": printer.take()}
    return {**fields, **scopes, "lefts": lefts, "rights": rights}


def build(kernel: Matmul, interface: Interface) -> Dispatch:
    block, runs = kernel.tile, interface.split.runs
    assert isinstance(block, Block)
    fields = _loads(kernel, block, interface)
    cooperative = isinstance(block, MatrixBlock)
    printer, rows = _printer(kernel, interface, 1 if cooperative else block.tile.rows)
    fields["stores"] = epilogue.stores(printer, kernel, rows, uniform=False)
    fields["epilogue"] = "\n".join(reversed([printer.leave(), printer.take()]))
    if cooperative:
        source = render(
            "cooperative_matmul.glsl", interface, block=block, cooperative=True, **fields
        )
    else:
        twist = math.gcd(block.rows // block.tile.rows, block.depth // 4, 8) - 1
        source = render("blocked_matmul.glsl", interface, block=block, twist=twist, **fields)
    slabs = runs["batches"][1] * sizes.ceil_divide(runs["columns"][1], block.columns)
    groups = slabs * sizes.ceil_divide(runs["rows"][1], block.rows)
    return interface.dispatch(kernel, source, groups)
