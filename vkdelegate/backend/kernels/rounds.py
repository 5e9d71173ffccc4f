"""Builds `shaders/rounds.glsl`."""

from typing import Any

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.rounds import Loop, Rounds
from vkdelegate.backend.kernels import glsl
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.printer import Printer
from vkdelegate.backend.kernels.rendering import render
from vkdelegate.edge import sizes


def _loop(printer: Printer, loop: Loop) -> dict[str, Any]:
    length, starts = printer.value(loop.length), [printer.value(c.start) for c in loop.carried]
    printer.enter()
    printer.bind(loop.step, "step")
    for each in loop.carried:
        printer.bind(each.value, each.value.name)
    carried = [
        (glsl.TYPES[each.value.dtype], each.value.name, start, printer.value(each.next))
        for each, start in zip(loop.carried, starts, strict=True)
    ]
    body, setup = printer.leave(), printer.take()
    for each in loop.carried:
        printer.bind(each.value, each.value.name)
    return {"length": length, "carried": carried, "body": body, "setup": setup}


def build(kernel: Rounds, interface: Interface) -> Dispatch:
    printer = Printer(interface, shared=False)
    printer.bind_run(kernel.turn)
    lines, head, phases = printer.run("line"), printer.take(), []
    for number, phase in enumerate(kernel.phases):
        is_due = printer.value(ex.Position(kernel.turn % len(kernel.phases)).equals(number))
        fields: dict[str, Any] = {"is_due": is_due, "line_count": printer.size(phase.line_count)}
        printer.enter_guarded()
        printer.bind(phase.line, "line")
        fields["loops"] = [_loop(printer, loop) for loop in phase.loops]
        fields["store"] = printer.store(kernel.output, phase.place, phase.value)
        fields["active"] = printer.value(phase.active)
        phases.append({**fields, "finish": printer.leave()})
    setup = printer.take()
    source = render("rounds.glsl", interface, lines=lines, head=head, setup=setup, phases=phases)
    count = interface.split.runs["line"][1]
    workgroups = sizes.ceil_divide(count, interface.target.tuning.workgroup)
    return interface.dispatch(kernel, source, workgroups)
