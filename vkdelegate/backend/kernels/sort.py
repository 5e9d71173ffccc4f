"""Builds `shaders/sort.glsl`."""

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.kernel import Sort
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.printer import Printer
from vkdelegate.backend.kernels.rendering import render
from vkdelegate.edge import sizes


def build(kernel: Sort, interface: Interface) -> Dispatch:
    printer = Printer(interface, shared=False)
    printer.bind_run(kernel.round)
    fields: dict[str, object] = {"round": printer.index(kernel.round), "rows": printer.run("row")}
    fields |= {"length": printer.size(kernel.length), "head": printer.take()}
    second = ex.Local("second", torch.bool)
    printer.bind(second, "second")
    printer.bind(kernel.row, "row")
    printer.bind(ix.variable("own", kernel.length), "own")
    position, key = kernel.entry("own")
    printer.value(key)  # before the loop: it reads the half of the output that this round keeps

    printer.enter()
    printer.bind(ix.variable("probe", kernel.length), "probe")
    probed = kernel.entry("probe")[1]
    fields["goes_before"] = printer.value(ex.where(second, probed <= key, probed < key))
    fields["probing"] = printer.leave()

    printer.enter()
    printer.bind(ix.variable("place", kernel.length), "place")
    store = printer.store(kernel.output, kernel.written, position)
    fields["finish"] = f"{printer.leave()}\n{store}"
    source = render("sort.glsl", interface, setup=printer.take(), **fields)
    count = interface.split.runs["row"][1] * kernel.length
    workgroups = sizes.ceil_divide(sizes.normal(count), interface.target.tuning.workgroup)
    return interface.dispatch(kernel, source, workgroups)
