"""Builds `shaders/pointwise.glsl`."""

import functools
from collections.abc import Iterable
from typing import Any

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.expr import Expr, Rewriter
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.kernel import Pointwise
from vkdelegate.backend.ir.operations import Operation
from vkdelegate.backend.ir.types import Format
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.prepacking import PrepackPrinter
from vkdelegate.backend.kernels.printer import Decoding, Printer, Run
from vkdelegate.backend.kernels.rendering import render
from vkdelegate.backend.kernels.spreading import Group, Layout, spreads_for
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size

# From so many loads of activations in 16 bits, one test of them all is cheaper than one of each.
_MANY_LOADS = 4


def _groups(kernel: Pointwise, group: Index, elements: Iterable[Index]) -> list[Group]:
    lanes = [Rewriter({kernel.position: element}) for element in elements]
    return [(each.buffer, group, [lane(each.value) for lane in lanes]) for each in kernel.stores]


def _scaled(loads: Iterable[ex.Load]) -> list[ex.Load]:
    return [load for load in loads if load.buffer.format is Format.SCALED]


def _stores(printer: Printer, results: Iterable[Group]) -> str:
    results = list(results)
    values = [value for _, _, lanes in results for value in lanes]
    if len(_scaled(ex.loads(*values))) < 4 * _MANY_LOADS:
        printer.start_loads(values)
    if printer.interface.target.tuning.pointwise.interleaved and not ex.has_checks(*values):
        terms = reversed(ex.walk(*values))
        sums = [e for e in terms if isinstance(e, ex.Op) and e.operation is Operation.ADD]
        for each in sorted(sums, key=_additions):
            printer.value(each)
    return "\n".join([printer.store_four(*each) for each in results])


@functools.lru_cache(maxsize=1 << 14)
def _additions(expr: Expr) -> int:
    """How many follow one another in it."""
    own = isinstance(expr, ex.Op) and expr.operation is Operation.ADD
    return own + max(map(_additions, expr.parts), default=0)


def _enter(printer: Printer, layout: Layout, count: Size, name: str) -> None:
    printer.enter_guarded()
    printer.bind(group := ix.variable("group", count), name)
    for variable, digit in zip(layout.variables, ix.unflatten(group, layout.shape), strict=True):
        printer.bind(variable, printer.index(digit).text)


def _whole_groups(kernel: Pointwise, printer: Printer, layout: Layout) -> dict[str, Any]:
    count = sizes.product(layout.shape)
    scaled = _scaled(kernel.loads)
    is_hopeful = len(scaled) >= _MANY_LOADS * len({load.buffer for load in scaled}) > 0
    is_hopeful &= not ex.stands_alone(*kernel.expressions)
    _enter(printer, layout, count, "group")
    printer.decoding = Decoding.HOPEFUL if is_hopeful else Decoding.EXACT
    fields: dict[str, Any] = {"stores": _stores(printer, layout.results()), "again": None}
    fields["main"], printer.decoding = printer.leave(), Decoding.EXACT
    if is_hopeful:
        _enter(printer, layout, count, "same_group")
        printer.bind(member := ix.variable("member", layout.count), "member")
        stores = _stores(printer, layout.results_at(member))
        body = f"{printer.leave()}\n{stores}"
        fields["again"] = {"is_sound": printer.are_held(), "count": layout.count, "body": body}
    return fields


def build(kernel: Pointwise, interface: Interface) -> Dispatch:
    is_prepack = kernel.output.role is Role.RESIDENT
    printer = PrepackPrinter(interface) if is_prepack else Printer(interface, shared=False)
    printer.bind_run(kernel.page)
    count, run, tuning = kernel.output.count, printer.run("element", 4), interface.target.tuning
    whole, covered = sizes.floor_divide(count, 4), interface.split.runs["element"][1]
    fields: dict[str, Any] = {"main": None, "tail": None}
    if whole != sizes.ceil_divide(count, 4):
        printer.enter_guarded()
        # Lanes beyond the end compute the last element again.
        last = [ix.index(ix.Clamp(ix.index(4 * whole + lane), count, True)) for lane in range(4)]
        stores = _stores(printer, _groups(kernel, ix.index(whole), last))
        fields["tail"] = f"{printer.leave()}\n{stores}"
    spreads = spreads_for(kernel, interface.target) if covered == count else []
    layout = Layout(kernel, spreads)
    if spreads:
        whole = sizes.product(layout.shape)
        covered, run = 4 * whole, Run(run.first, printer.size(whole))
    if whole != 0:
        fields |= _whole_groups(kernel, printer, layout)
    fields |= {"whole": printer.size(whole), "run": run}
    source = render("pointwise.glsl", interface, **fields, setup=printer.take())
    return interface.dispatch(kernel, source, sizes.ceil_divide(covered, 4 * tuning.workgroup))
