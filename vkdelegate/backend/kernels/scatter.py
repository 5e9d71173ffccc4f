"""Builds `shaders/scatter.glsl`, and chooses how it writes the rows of a state."""

from typing import Any

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.kernel import RowUpdate, Scatter
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.printer import Printer
from vkdelegate.backend.kernels.rendering import render
from vkdelegate.backend.kernels.template import Template
from vkdelegate.backend.targets import Target
from vkdelegate.edge import sizes


class RowsInOrder(Template):
    """The costs of a `RowUpdate` are the steps that its longest invocation takes."""

    def cost(self, kernel: RowUpdate, target: Target) -> float:
        return sizes.highest(kernel.in_order.step_count)

    def arrange(self, graph: Graph, kernel: RowUpdate, target: Target) -> None:
        graph.add(kernel.in_order)


class RowsAtOnce(Template):
    def applies(self, kernel: RowUpdate, target: Target) -> bool:
        """Where the elements of one row leave a part of the device idle."""
        return sizes.typical(kernel.in_order.line_count) < target.capabilities.width

    def cost(self, kernel: RowUpdate, target: Target) -> float:
        return 1

    def arrange(self, graph: Graph, kernel: RowUpdate, target: Target) -> None:
        graph.add(kernel.at_once)


def build(kernel: Scatter, interface: Interface) -> Dispatch:
    printer, runs = Printer(interface, shared=False), interface.split.runs
    (step, line), unit = kernel.variables, kernel.lines_at_once
    printer.bind_run(kernel.page)
    fields: dict[str, Any] = {"lines": printer.run("line", unit), "steps": printer.run("step")}
    fields["head"] = printer.take()
    own = ix.variable("line", sizes.floor_divide(kernel.line_count, unit))
    lanes = [kernel.rewritten(ex.Rewriter({line: own * unit + lane})) for lane in range(unit)]
    printer.bind(own, "line")
    printer.enter()
    printer.bind(step, "step")
    if unit > 1:
        store = printer.store_four(kernel.output, lanes[0].place // 4, [k.result for k in lanes])
    elif kernel.combine is None:
        held = printer.element(kernel.output, kernel.place)
        store = f"atomicMax({held}, {printer.value(kernel.result)});"
    else:
        updated = kernel.combine(ex.Load(kernel.place, kernel.output), kernel.result)
        store = printer.store(kernel.output, kernel.place, updated)
    fields |= {"active": printer.value(lanes[0].active).text, "body": printer.leave()}
    source = render("scatter.glsl", interface, store=store, setup=printer.take(), **fields)
    workgroups = sizes.ceil_divide(runs["line"][1], unit * interface.target.tuning.workgroup)
    return interface.dispatch(kernel, source, workgroups)
