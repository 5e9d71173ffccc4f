"""Builds `shaders/scatter.glsl`."""

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.kernel import Scatter
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.printer import Printer
from vkdelegate.backend.kernels.templates import render
from vkdelegate.edge import sizes


def build(kernel: Scatter, interface: Interface) -> Dispatch:
    printer, runs = Printer(interface, shared=False), interface.split.runs
    step, line = kernel.variables
    printer.bind_run(kernel.page)
    fields = {"lines": printer.run("line"), "steps": printer.run("step"), "head": printer.take()}
    printer.bind(line, "line")
    printer.enter()
    printer.bind(step, "step")
    if kernel.combine is None:
        held = printer.element(kernel.output, kernel.place)
        store = f"atomicMax({held}, {printer.value(kernel.result)});"
    else:
        updated = kernel.combine(ex.Load(kernel.place, kernel.output), kernel.result)
        store = printer.store(kernel.output, kernel.place, updated)
    fields |= {"active": printer.value(kernel.active).text, "body": printer.leave()}
    source = render("scatter.glsl", interface, store=store, setup=printer.take(), **fields)
    workgroups = sizes.ceil_divide(runs["line"][1], interface.target.workgroup)
    return interface.dispatch(kernel, source, workgroups)
