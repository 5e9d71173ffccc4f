"""Builds `shaders/blocked_matmul.glsl` and `shaders/cooperative_matmul.glsl`.

Fixed sizes are written in, which spares GPUs divisions.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, Load, Rewriter
from vkdelegate.backend.ir.matmul_kernels import Matmul
from vkdelegate.backend.ir.tiles import Block, Tile
from vkdelegate.backend.kernels import epilogue, recompute
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.printer import Decoding, Printer
from vkdelegate.backend.kernels.rendering import render
from vkdelegate.edge import sizes


def _printer(
    kernel: Matmul, interface: Interface, count: int, decoding: Decoding = Decoding.EXACT
) -> tuple[Printer, list[ix.Index]]:
    """For a function that has `batch` and so many rows."""
    printer = Printer(interface, shared=False, decoding=decoding)
    rows = [ix.variable(f"row{i}", kernel.product.rows) for i in range(count)]
    printer.enter()
    printer.bind(kernel.product.variable("batches"), "batch")
    for i, row in enumerate(rows):
        printer.bind(row, f"row{i}")
    return printer, rows


def _loads(
    kernel: Matmul, block: Block, interface: Interface, decoding: Decoding
) -> dict[str, Any]:
    """What one invocation fetches in a pass: vectors of both operands, or zeros beyond the end."""
    product, steps = kernel.product, block.depth // 4
    terms = sizes.product((product.taps, product.depth))
    passes, quads = sizes.ceil_divide(terms, block.depth), block.columns // 4
    fetches = math.ceil(block.rows * steps / block.invocations)
    printer, rows = _printer(kernel, interface, fetches, decoding)
    # A panel here is as wide as the block. One of the packed weights may hold several.
    per_slab = kernel.tile.columns // block.columns
    panel = ix.variable("panel", sizes.normal(kernel.panels * per_slab))
    step, thread = ix.variable("step", steps), ix.variable("thread", block.invocations)
    this_pass = ix.variable("pass", passes)
    for variable, name in ((panel, "panel"), (step, "own_step"), (thread, "thread")):
        printer.bind(variable, name)
    fields: dict[str, Any] = {
        "passes": printer.size(passes),
        "quads": printer.size(sizes.ceil_divide(product.columns, 4)),
    }
    fields |= {"rows": printer.run("rows"), "batches": printer.run("batches")}
    fields["panels"] = printer.run("columns", block.columns)
    # An invocation takes a run of terms that share a word of quantized weights.
    vectors = block.depth * quads
    even = vectors % block.invocations == 0
    run = math.gcd(vectors // block.invocations, kernel.per_word, block.depth) if even else 1
    owns = [thread + first for first in range(0, vectors // run, block.invocations)]
    places = [((own // quads) * run + i, own % quads) for own in owns for i in range(run)]
    fields["places"] = [(printer.index(term), printer.index(quad)) for term, quad in places]
    printer.enter()
    printer.bind(this_pass, "pass")

    def vector(group: ix.Index, unit: int, element: Callable[[ix.Index, int], Expr]) -> str:
        """`element` gets the first of the group's terms."""
        limit = sizes.floor_divide(terms, unit)
        first = group.clamp(limit) * unit
        values = [ex.where(ex.inside(group, limit), element(first, i), 0) for i in range(4)]
        return "vec4({}, {}, {}, {})".format(*map(printer.value, values))

    def left(row: ix.Index) -> str:
        def element(first: ix.Index, lane: int) -> Expr:
            tap, depth = ix.unflatten(first + lane, (product.taps, product.depth))
            at = {"rows": row, "taps": tap, "depth": depth}
            return Rewriter({product.variable(name): i for name, i in at.items()})(kernel.left)

        return vector(this_pass * steps + step, 4, element)

    def right(term: ix.Index, quad: ix.Index) -> str:
        def element(first: ix.Index, lane: int) -> Expr:
            own, column = first + term % run, quad * 4 + lane
            if kernel.per_word > 1:
                tap, depth = ix.unflatten(own, (product.taps, product.depth))
                at = {product.variable("taps"): tap, product.variable("depth"): depth}
                return Rewriter({**at, kernel.column: panel * block.columns + column})(
                    kernel.weight
                )
            slab = product.variable("batches") * kernel.panels + panel // per_slab
            place = own * kernel.tile.columns + panel % per_slab * block.columns + column
            return Load(slab * kernel.slab_size + place, kernel.right)

        return vector((this_pass * block.depth + term) // run, run, element)

    lefts, rights = list(map(left, rows)), [right(*place) for place in places]
    scopes = {"per_pass": printer.leave(), "per_block": printer.leave(), "head": printer.take()}
    return {**fields, **scopes, "lefts": lefts, "rights": rights}


def build(block: Block, kernel: Matmul, interface: Interface, halves: bool = False) -> Dispatch:
    twist = math.gcd(block.rows // block.tile.rows, block.depth // 4, 8) - 1
    return _dispatch(
        kernel, interface, block, block.tile, "blocked_matmul.glsl", halves, twist=twist
    )


def build_cooperative(block: Block, kernel: Matmul, interface: Interface) -> Dispatch:
    template = "cooperative_matmul.glsl"
    return _dispatch(kernel, interface, block, Tile(1, 4), template, True, cooperative=True)


def _dispatch(
    kernel: Matmul,
    interface: Interface,
    block: Block,
    tile: Tile,
    template: str,
    halves: bool,
    **fields: Any,
) -> Dispatch:
    """An invocation finishes a `tile` at a time. `halves` says that it multiplies in float16."""
    runs, is_scaled = interface.split.runs, recompute.reads_scaled(kernel)
    is_quick = halves or (is_scaled and recompute.is_possible(kernel, tile, interface.target))
    decoding = Decoding.QUICK if is_quick and is_scaled else Decoding.EXACT
    fields |= _loads(kernel, block, interface, decoding)
    fields["run_steps"] = math.gcd(recompute.run_terms(kernel), block.depth) // 4
    fields["left_factor"] = " * ACTIVATION_SCALE" if halves and not is_scaled else ""
    fields["again"] = is_quick and recompute.fields(kernel, interface, shared=False)
    printer, rows = _printer(kernel, interface, tile.rows)
    fields["stores"] = epilogue.stores(printer, kernel, rows, uniform=False)
    fields["epilogue"] = "\n".join(reversed([printer.leave(), printer.take()]))
    source = render(template, interface, block=block, halves=halves, **fields)
    slabs = runs["batches"][1] * sizes.ceil_divide(runs["columns"][1], block.columns)
    groups = slabs * sizes.ceil_divide(runs["rows"][1], block.rows)
    longest = recompute.iterations(kernel, tile) * is_quick
    return replace(interface.dispatch(kernel, source, groups), iterations=longest)
