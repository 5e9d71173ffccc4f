"""Prints what becomes of a matrix product's finished sums, for all of its templates."""

from collections.abc import Sequence

import torch

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Local, Rewriter
from vkdelegate.backend.ir.kernel import SUM, Matmul
from vkdelegate.backend.kernels.printer import Printer
from vkdelegate.edge import sizes


def stores(printer: Printer, kernel: Matmul, rows: Sequence[ix.Index], uniform: bool) -> list[str]:
    """For each row i, the statements that store columns 4 * `quad` on, from the vec4 `sum<i>`.

    `uniform` says that a whole workgroup has the same `quad`.
    """
    product = kernel.product
    quad = ix.variable("quad", sizes.ceil_divide(product.columns, 4))
    printer.bind(quad, "quad", uniform)
    columns = [(quad * 4 + lane).clamp(product.columns) for lane in range(4)]
    statements = []
    for i, row in enumerate(rows):
        values, places = [], []
        for lane, column in enumerate(columns):
            total = Local(f"sum{i}.{'xyzw'[lane]}", torch.float32)
            printer.bind(total, total.name)
            at = {product.variable("rows"): row, product.variable("columns"): column}
            rewrite = Rewriter(at, known={SUM: total})
            values.append(rewrite(kernel.result))
            places.append(rewrite.index(kernel.position))
        if kernel.writes_fours:
            statements.append(printer.store_four(kernel.output, places[0] // 4, values))
            continue
        limit = printer.size(product.columns)
        statements.append(
            "\n".join(
                f"if (4 * quad + {lane} < {limit}) {printer.store(kernel.output, place, value)}"
                for lane, (place, value) in enumerate(zip(places, values, strict=True))
            )
        )
    return statements
