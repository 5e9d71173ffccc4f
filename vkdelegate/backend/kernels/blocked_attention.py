"""Builds `shaders/blocked_attention.glsl` and `shaders/row_attention.glsl`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.attention_kernels import Attention
from vkdelegate.backend.ir.expr import Expr, Local, Rewriter
from vkdelegate.backend.ir.kernel import SUM
from vkdelegate.backend.ir.tiles import Tile
from vkdelegate.backend.kernels.attention import dispatch_of
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.printer import Printer
from vkdelegate.backend.kernels.rendering import render
from vkdelegate.backend.targets.parts import ATTENTION_SHARED_BYTES
from vkdelegate.edge import sizes

# A workgroup's invocations along the queries, and along the keys.
_DOWNS, _LANES = 8, 16
LEAST_QUERIES = _DOWNS
# Queries by keys, from the fastest to the one that makes the most workgroups.
_TILES = (Tile(4, 4), Tile(4, 2), Tile(2, 4), Tile(2, 2), Tile(1, 4), Tile(1, 2))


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


def build(kernel: Attention, interface: Interface) -> Dispatch:
    line = max(kernel.depth, kernel.width) // 4 | 1

    def shared_bytes(tile: Tile) -> int:
        height, span = _DOWNS * tile.rows, _LANES * tile.columns
        return 16 * line * (height + span) + 4 * height * (span + _LANES)

    def fills_the_device(tile: Tile) -> bool:
        blocks = sizes.ceil_divide(sizes.typical(kernel.rows), _DOWNS * tile.rows)
        return (
            blocks * sizes.typical(kernel.batches) * kernel.parts
            >= interface.target.capabilities.units
        )

    tiles = [tile for tile in _TILES if shared_bytes(tile) <= ATTENTION_SHARED_BYTES]
    tile = next(filter(fills_the_device, tiles), min(tiles, key=lambda each: each.rows))
    fields = {"tile": tile, "line": line, "downs": _DOWNS, "lanes": _LANES}
    return _dispatch(kernel, interface, "blocked_attention.glsl", _DOWNS * tile.rows, **fields)


def build_for_few_rows(kernel: Attention, interface: Interface) -> Dispatch:
    lanes = max(1 << (kernel.width // 4 - 1).bit_length(), 8)
    return _dispatch(kernel, interface, "row_attention.glsl", 1, side=16, lanes=lanes)
