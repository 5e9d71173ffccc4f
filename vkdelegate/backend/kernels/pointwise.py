"""Builds `shaders/pointwise.glsl`."""

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.expr import Rewriter
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.kernel import Pointwise
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.printer import Printer
from vkdelegate.backend.kernels.templates import render
from vkdelegate.edge import sizes


def build(kernel: Pointwise, interface: Interface) -> Dispatch:
    # Prepacking runs once, so a shader less to compile counts for more than a division less.
    printer = Printer(interface, shared=kernel.output.role is Role.RESIDENT)
    printer.bind_run(kernel.page)
    count, run = kernel.output.count, printer.run("element", 4)
    whole, groups = sizes.floor_divide(count, 4), sizes.ceil_divide(count, 4)

    def body(group: Index, elements: list[Index]) -> str:
        values = [Rewriter({kernel.position: element})(kernel.result) for element in elements]
        stores = printer.store_four(kernel.output, group, values)
        return f"{printer.leave()}\n{stores}"

    main = tail = None
    if whole != 0:
        printer.enter()
        group = ix.variable("group", whole)
        printer.bind(group, "group")
        main = body(group, [group * 4 + lane for lane in range(4)])
    if whole != groups:
        printer.enter()
        # Lanes beyond the end compute the last element again.
        last = [ix.index(ix.Clamp(ix.index(4 * whole + lane), count, True)) for lane in range(4)]
        tail = body(ix.index(whole), last)
    fields = {"whole": printer.size(whole), "run": run, "main": main, "tail": tail}
    source = render("pointwise.glsl", interface, **fields, setup=printer.take())
    covered = interface.split.runs["element"][1]
    workgroups = sizes.ceil_divide(covered, 4 * interface.target.workgroup)
    return interface.dispatch(
        kernel.label, source, workgroups, covered * len(ex.walk(kernel.result))
    )
