"""Builds the shaders of attention in which a workgroup works together."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.attention_kernels import Attention
from vkdelegate.backend.ir.expr import Expr, Local, Rewriter, loads
from vkdelegate.backend.ir.kernel import SUM
from vkdelegate.backend.ir.tiles import Tile
from vkdelegate.backend.kernels.attention import dispatch_of
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.printer import Printer
from vkdelegate.backend.kernels.rendering import render
from vkdelegate.backend.targets import Target
from vkdelegate.edge import sizes

# Of a workgroup's invocations, so many lie along the keys, unless a wide head needs more.
_LANES = 16
LEAST_QUERIES = 8
# The loads of a wider head would not fit in the registers all at once.
_WIDEST_UNROLLED = 128


@dataclass(frozen=True)
class _Function:
    signature: str
    body: str


def _functions(kernel: Attention, interface: Interface) -> list[_Function]:
    batch, row, key, depth, column = kernel.variables
    step, quad = ix.variable("step", kernel.depth // 4), ix.variable("quad", kernel.width // 4)
    stored = ix.variable("stored", kernel.stored_width // 4)
    names = {"batch": batch, "part": kernel.part, "row": row, "key": key}
    names |= {"step": step, "quad": quad, "stored": stored}

    def function(signature: str, last: Callable[[Printer], str], first: str = "") -> _Function:
        printer = Printer(interface, shared=False)
        for name, variable in names.items():
            printer.bind(variable, name)
        statement = last(printer)
        return _Function(signature, "\n".join(filter(None, [first, printer.take(), statement])))

    def vector(expr: Expr, along: ix.Index, group: ix.Index) -> Callable[[Printer], str]:
        lanes = [Rewriter({along: group * 4 + lane})(expr) for lane in range(4)]
        return lambda printer: "return vec4({}, {}, {}, {});".format(*map(printer.value, lanes))

    def score(printer: Printer) -> str:
        printer.bind(SUM, "product")
        return f"return mix(-F32_INF, {printer.value(kernel.result)}, place < end);"

    def store(printer: Printer) -> str:
        values = [Local(f"four.{lane}", torch.float32) for lane in "xyzw"]
        for value in values:
            printer.bind(value, value.name)
        return printer.store_four(kernel.output, kernel.first_written // 4 + stored, values)

    return [
        function("int keys_in_use()", lambda printer: f"return {printer.value(kernel.filled)};"),
        function("vec4 query_at(int batch, int row, int step)", vector(kernel.query, depth, step)),
        function("vec4 key_at(int batch, int key, int step)", vector(kernel.key, depth, step)),
        function("vec4 value_at(int batch, int key, int quad)", vector(kernel.value, column, quad)),
        function(
            "float score_at(int batch, int row, int place, int end, float product)",
            score,
            "int key = min(place, end - 1);",
        ),
        function("void store(int batch, int part, int row, int stored, vec4 four)", store),
    ]


def _dispatch(
    kernel: Attention, interface: Interface, template: str, height: int, **fields: Any
) -> Dispatch:
    printer, runs = Printer(interface, shared=False), interface.split.runs
    fields |= {"batches": printer.run("batches"), "rows": printer.run("rows")}
    fields |= {"head": printer.take(), "functions": _functions(kernel, interface)}
    fields |= {"steps": kernel.depth // 4, "quads": kernel.width // 4, "parts": kernel.parts}
    source = render(template, interface, causal=kernel.causal, heads_per_key=kernel.group, **fields)
    blocks = sizes.ceil_divide(runs["rows"][1], height)
    return dispatch_of(kernel, interface, source, blocks)


def _lanes_along(quads: int, least: int) -> int:
    return max(1 << (quads - 1).bit_length(), least)


def _scoring(kernel: Attention, interface: Interface, tile: Tile) -> dict[str, Any]:
    """The loop over the depth of queries and keys in their own memory."""
    batch, row, key, depth, _ = kernel.variables
    printer = Printer(interface, shared=False)
    count = math.gcd(interface.target.tuning.attention.scoring_steps, kernel.depth // 4)
    rows = [ix.variable(f"own_row{m}", kernel.rows) for m in range(tile.rows)]
    keys = [ix.variable(f"own_key{j}", kernel.keys) for j in range(tile.columns)]
    printer.bind(batch, "batch")
    for name, variables in (("own_row", rows), ("own_key", keys)):
        for number, variable in enumerate(variables):
            printer.bind(variable, f"{name}{number}")
    printer.enter()
    printer.bind(turn := ix.variable("turn", kernel.depth // 4 // count), "turn")
    steps = []
    for first in (turn * 4 * count + 4 * step for step in range(count)):
        of_keys = [printer.quads(kernel.key, {key: each}, depth, first)[0] for each in keys]
        of_rows = [printer.quads(kernel.query, {row: each}, depth, first)[0] for each in rows]
        steps.append((printer.take(), of_rows, of_keys))
    printer.leave()
    return {"setup": printer.take(), "steps": steps}


def _weighing(kernel: Attention, interface: Interface, tile: Tile) -> dict[str, Any]:
    """The same for the loop over values. A step has one lane's keys."""
    batch, _, key, _, column = kernel.variables
    printer = Printer(interface, shared=False)
    count = interface.target.tuning.attention.weighing_steps * 4 // tile.columns
    printer.bind(batch, "batch")
    printer.bind(quad := ix.variable("own_quad", kernel.width // 4), "own_quad")
    printer.enter()
    printer.bind(own := ix.variable("own_key", kernel.keys), "own_key")
    steps = []
    for first in range(0, count * tile.columns, tile.columns):
        places = [{key: own + first + j} for j in range(tile.columns)]
        values = [printer.quads(kernel.value, at, column, quad * 4)[0] for at in places]
        steps.append((printer.take(), values))
    printer.leave()
    return {"setup": printer.take(), "steps": steps}


def _in_tiles(
    kernel: Attention,
    interface: Interface,
    template: str,
    tiles: Sequence[Tile],
    lanes: int,
    loops: Mapping[str, Callable[[Attention, Interface, Tile], Any]] = {},
    **fields: Any,
) -> Dispatch:
    """With the first tile that fills the device, and the `loops` that read operands in place."""
    downs = interface.target.tuning.attention.invocations // lanes

    def fills_the_device(tile: Tile) -> bool:
        blocks = sizes.ceil_divide(sizes.typical(kernel.rows), downs * tile.rows)
        count = blocks * sizes.typical(kernel.batches) * kernel.parts
        return count >= interface.target.capabilities.units

    tile = next(filter(fills_the_device, tiles), min(tiles, key=lambda each: each.rows))
    fields |= {"tile": tile, "downs": downs, "lanes": lanes}
    fields |= {name: loop(kernel, interface, tile) for name, loop in loops.items()}
    return _dispatch(kernel, interface, template, downs * tile.rows, **fields)


def _matrix_tiles(kernel: Attention, target: Target) -> list[Tile]:
    """Those for cooperative matrices, if such apply."""
    matrices, downs = target.tuning.blocked.matrices, target.tuning.attention.invocations // _LANES
    if not matrices or kernel.operand_type is not torch.float16:
        return []
    side, widest, span = matrices[0].side, max(kernel.depth, kernel.width), 4 * _LANES

    def fits(height: int) -> bool:
        staged = 2 * (widest + 8) * (height + span)
        own = height * (4 * max(span, kernel.width) + 2 * span + 4 * _LANES)
        return staged + own <= target.shared_bytes and not height % side

    is_whole = not (kernel.depth % side or kernel.width % side)
    return [Tile(rows, 4) for rows in (4, 2) if is_whole and fits(downs * rows)]


def _staged_tiles(quads: int, target: Target) -> list[Tile]:
    """Those with whose queries and keys shared memory has room for such heads."""
    tuning = target.tuning.attention

    def shared_bytes(tile: Tile) -> int:
        height, span = tuning.invocations // _LANES * tile.rows, _LANES * tile.columns
        return 16 * (quads | 1) * (height + span) + 4 * height * (span + _LANES)

    return [t for t in tuning.tiles if tuning.staged and shared_bytes(t) <= tuning.shared_bytes]


def build(kernel: Attention, interface: Interface) -> Dispatch:
    target, quads = interface.target, max(kernel.depth, kernel.width) // 4
    tuning = target.tuning.attention
    if tiles := _matrix_tiles(kernel, target):
        fields = {"side": target.tuning.blocked.matrices[0].side, "line": quads + 2, "key_step": 1}
        template = "cooperative_attention.glsl"
        return _in_tiles(
            kernel,
            interface,
            template,
            tiles,
            _LANES,
            {"scoring": _scoring},
            **fields,
            halves=True,
            cooperative=True,
        )
    kernel = kernel.with_key_scale_in_score()
    if tiles := _staged_tiles(quads, target):
        fields = {"line": quads | 1, "key_step": _LANES, "halves": False}
        return _in_tiles(kernel, interface, "blocked_attention.glsl", tiles, _LANES, {}, **fields)
    return _in_tiles(
        kernel,
        interface,
        "direct_attention.glsl",
        tuning.masked_tiles if tuning.masked_tiles and loads(kernel.result) else tuning.tiles,
        _lanes_along(kernel.width // 4, _LANES // 2),
        {"scoring": _scoring, "weighing": _weighing},
        key_step=1,
        halves=kernel.operand_type is torch.float16 and target.capabilities.half_arithmetic,
    )


def build_for_few_rows(kernel: Attention, interface: Interface) -> Dispatch:
    staged = interface.target.tuning.attention.staged
    fields = {"side": 16 if staged else 8, "lanes": _lanes_along(kernel.width // 4, 8)}
    fields["unrolled"] = staged and max(kernel.depth, kernel.width) <= _WIDEST_UNROLLED
    return _dispatch(kernel.with_key_scale_in_score(), interface, "row_attention.glsl", 1, **fields)
