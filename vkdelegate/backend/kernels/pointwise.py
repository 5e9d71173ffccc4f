"""Builds `shaders/pointwise.glsl`."""

from collections.abc import Iterable

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.expr import Rewriter
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.kernel import Pointwise
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.printer import Printer, Run
from vkdelegate.backend.kernels.rendering import render
from vkdelegate.backend.kernels.spreading import Group, Layout, spreads_for
from vkdelegate.edge import sizes


def build(kernel: Pointwise, interface: Interface) -> Dispatch:
    # Prepacking runs once, so a shader less to compile counts for more than a division less.
    printer = Printer(interface, shared=kernel.output.role is Role.RESIDENT)
    printer.bind_run(kernel.page)
    count, run = kernel.output.count, printer.run("element", 4)
    whole, groups = sizes.floor_divide(count, 4), sizes.ceil_divide(count, 4)

    def body(results: Iterable[Group]) -> str:
        stores = [printer.store_four(*each) for each in results]
        return "\n".join([printer.leave(), *stores])

    def at(group: Index, elements: Iterable[Index]) -> list[Group]:
        lanes = [Rewriter({kernel.position: element}) for element in elements]
        return [
            (each.buffer, group, [lane(each.value) for lane in lanes]) for each in kernel.stores
        ]

    main = tail = None
    covered = interface.split.runs["element"][1]
    if spreads := spreads_for(
        kernel, interface.target.tuning.pointwise.spread_terms * (covered == count)
    ):
        layout = Layout(kernel, spreads)
        shape = tuple(variable.high + 1 for variable in layout.variables)
        whole = groups = sizes.product(shape)
        covered, run = 4 * whole, Run(run.first, printer.size(whole))
        printer.enter_guarded()
        printer.bind(group := ix.variable("group", whole), "group")
        for variable, digit in zip(layout.variables, ix.unflatten(group, shape), strict=True):
            printer.bind(variable, printer.index(digit).text)
        main = body(layout.results())
    elif whole != 0:
        printer.enter_guarded()
        printer.bind(group := ix.variable("group", whole), "group")
        main = body(at(group, (group * 4 + lane for lane in range(4))))
    if whole != groups:
        printer.enter_guarded()
        # Lanes beyond the end compute the last element again.
        last = [ix.index(ix.Clamp(ix.index(4 * whole + lane), count, True)) for lane in range(4)]
        tail = body(at(ix.index(whole), last))
    fields = {"whole": printer.size(whole), "run": run, "main": main, "tail": tail}
    source = render("pointwise.glsl", interface, **fields, setup=printer.take())
    workgroups = sizes.ceil_divide(covered, 4 * interface.target.tuning.workgroup)
    return interface.dispatch(kernel, source, workgroups)
