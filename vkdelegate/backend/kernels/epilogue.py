"""Prints what becomes of a matrix product's finished sums, for all of its templates."""

from collections.abc import Sequence

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Local, Rewriter
from vkdelegate.backend.ir.kernel import SUM, Store
from vkdelegate.backend.ir.matmul_kernels import Matmul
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
    by_row = []
    for i, row in enumerate(rows):
        lanes = []
        for lane, column in enumerate(columns):
            total = Local(f"sum{i}.{'xyzw'[lane]}", kernel.types.accumulator)
            printer.bind(total, total.name)
            at = {product.variable("rows"): row, product.variable("columns"): column}
            lanes.append(Rewriter(at, known={SUM: total}))
        by_row.append(lanes)
    printer.start_loads(lanes[0](each.value) for lanes in by_row for each in kernel.stores)
    return [
        "\n".join(_store(printer, kernel, each, lanes) for each in kernel.stores)
        for lanes in by_row
    ]


def _store(printer: Printer, kernel: Matmul, store: Store, lanes: Sequence[Rewriter]) -> str:
    values = [rewrite(store.value) for rewrite in lanes]
    places = [rewrite.index(kernel.position) for rewrite in lanes]
    if kernel.writes_fours:
        return printer.store_four(store.buffer, places[0] // 4, values)
    limit = printer.size(kernel.product.columns)
    return "\n".join(
        f"if (4 * quad + {lane} < {limit}) {printer.store(store.buffer, place, value)}"
        for lane, (place, value) in enumerate(zip(places, values, strict=True))
    )
