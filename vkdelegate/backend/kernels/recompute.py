"""Builds `shaders/include/recompute.glsl`, for all the products that may take float16 operands."""

import math
from typing import Any

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, Load, Rewriter
from vkdelegate.backend.ir.matmul_kernels import Matmul
from vkdelegate.backend.ir.operations import Operation
from vkdelegate.backend.ir.tiles import Tile
from vkdelegate.backend.ir.types import Format
from vkdelegate.backend.kernels.interface import Interface
from vkdelegate.backend.kernels.printer import Decoding, Printer
from vkdelegate.backend.targets import Target
from vkdelegate.edge import sizes

_ZERO = ex.number(0, torch.float32)
# The rows of a tile are the bits of an int.
_MOST_ROWS = 31


def unmasked(element: Expr) -> tuple[Expr, Expr]:
    """An element that may lie in the padding: what is read for it, and whether that counts."""
    counts = ex.TRUE
    while (
        isinstance(element, ex.Op)
        and element.operation is Operation.WHERE
        and element.operands[2] is _ZERO
    ):
        counts, element = counts & element.operands[0], element.operands[1]
    return element, counts


def reads_scaled(kernel: Matmul) -> bool:
    """Whether the left operand is nothing but activations in 16 bits, and zeros."""
    element = unmasked(kernel.left)[0]
    return isinstance(element, Load) and element.buffer.format is Format.SCALED


def run_terms(kernel: Matmul) -> int:
    """How many terms are added up in float16. The error grows with the square root of that, and
    beside that of quantized weights it matters less."""
    return 16 if kernel.per_word == 1 else 32


def iterations(kernel: Matmul, tile: Tile) -> int:
    """The most that an invocation makes, if it computes all its rows again."""
    product = kernel.product
    turns = sizes.highest(product.taps) * (sizes.highest(product.depth) / 4 + 2) + 2
    return math.ceil(turns * (1 + tile.rows * (1 + tile.columns // 4)))


def is_possible(kernel: Matmul, tile: Tile, target: Target) -> bool:
    is_short = iterations(kernel, tile) <= (target.quirks.most_iterations or math.inf)
    return kernel.operand_type is torch.float16 and tile.rows <= _MOST_ROWS and is_short


def _loop(kernel: Matmul, printer: Printer, with_weights: bool) -> dict[str, Any]:
    product, count = kernel.product, kernel.step_terms
    steps = sizes.floor_divide(product.depth, count)
    quad = ix.variable("quad", sizes.ceil_divide(product.columns, 4))
    fields: dict[str, Any] = {"taps": printer.size(product.taps), "steps": printer.size(steps)}
    printer.bind(product.variable("batches"), "batch")
    printer.bind(product.variable("rows"), "row")
    printer.bind(quad, "quad")
    printer.enter()
    printer.bind(product.variable("taps"), "tap")
    printer.enter()
    printer.bind(step := ix.variable("step", steps), "step")
    terms = [{product.variable("depth"): step * count + n} for n in range(count)]
    fields["left"] = [printer.value(Rewriter(term)(kernel.left)) for term in terms]
    if with_weights:
        fields["weights"] = [
            printer.quads(kernel.weight, term, kernel.column, quad * 4)[0] for term in terms
        ]
    return fields | {
        "per_step": printer.leave(),
        "per_tap": printer.leave(),
        "setup": printer.take(),
    }


def fields(kernel: Matmul, interface: Interface, shared: bool) -> dict[str, Any]:
    """The template's `again`. `shared` is as for a printer."""
    scanning = Decoding.BITS if reads_scaled(kernel) else Decoding.EXACT
    return {
        "scan": _loop(kernel, Printer(interface, shared, decoding=scanning), with_weights=False),
        "sums": _loop(kernel, Printer(interface, shared), with_weights=True),
    }
