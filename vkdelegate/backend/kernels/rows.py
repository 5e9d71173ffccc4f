"""Builds `shaders/rows.glsl`."""

from typing import Any

from vkdelegate.backend.ir import functions
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Buffer
from vkdelegate.backend.ir.expr import Expr, Local, Rewriter
from vkdelegate.backend.ir.kernel import Pass, Rows
from vkdelegate.backend.kernels import glsl
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.printer import Printer
from vkdelegate.backend.kernels.rendering import render
from vkdelegate.edge import sizes

_TEAM_THAT_READS_A_LINE = 8


class _Builder:
    def __init__(self, kernel: Rows, interface: Interface) -> None:
        self.kernel, self.printer = kernel, Printer(interface, shared=False)
        self.width = 1 if sizes.quotient(kernel.length, 4) is None else 4
        self.steps = sizes.floor_divide(kernel.length, self.width)
        self.step = ix.variable("step", self.steps)
        # As many to a row as have steps to take, while the device is short of work.
        target, self.team = interface.target, 1
        usual = sizes.typical(kernel.row_count), sizes.typical(self.steps)
        while 2 * self.team <= min(target.tuning.rows.team, usual[1]) and not kernel.scan:
            if (
                self.team >= _TEAM_THAT_READS_A_LINE
                and usual[0] * self.team >= target.capabilities.width
            ):
                break
            self.team *= 2

    def enter_loop(self) -> None:
        self.printer.enter()
        self.printer.bind(self.step, "step")

    def lanes(self, expr: Expr) -> list[Expr]:
        columns = [self.step * self.width + lane for lane in range(self.width)]
        lanes = [Rewriter({self.kernel.column: column})(expr) for column in columns]
        self.printer.start_loads(lanes)
        return lanes

    def reduction(self, each: Pass) -> dict[str, Any]:
        printer, total = self.printer, each.total
        running = Local(f"running_{total.name}", total.dtype)
        self.enter_loop()
        printer.bind(running, total.name)
        update = printer.value(
            each.combine(running, functions.fold(each.combine, self.lanes(each.term)))
        )
        body = printer.leave()
        fields = {**self.declaration(each), "body": body, "next": update}
        if self.team > 1:
            fields |= {"joining": self.joining(each, self.team), "pairing": self.joining(each, 2)}
        printer.bind(total, total.name)
        return fields

    def joining(self, each: Pass, count: int) -> str:
        """The statements that set a pass's total from those of so many lanes."""
        self.printer.enter()
        others = [Local(f"lane{lane}", each.total.dtype) for lane in range(count)]
        for other in others:
            self.printer.bind(other, other.name)
        joined = self.printer.value(functions.fold(each.combine, others))
        return f"{self.printer.leave()}\n{each.total.name} = {joined};"

    def declaration(self, each: Pass) -> dict[str, Any]:
        start, kind = self.printer.value(each.start), glsl.TYPES[each.total.dtype]
        return {"name": each.total.name, "type": kind, "start": start, "setup": self.printer.take()}

    def scanned(self) -> tuple[list[Expr], str]:
        """The results of a scan's step, and the statement that carries its total to the next."""
        last = self.kernel.passes[-1]
        values: list[Expr] = []
        total: Expr = last.total
        for term, result in zip(self.lanes(last.term), self.lanes(self.kernel.result), strict=True):
            total = last.combine(total, term)
            values.append(Rewriter(known={last.total: total})(result))
        self.printer.bind(last.total, last.total.name)
        return values, f"{last.total.name} = {self.printer.value(total)};"

    def finish(self) -> str:
        kernel, printer = self.kernel, self.printer
        if not kernel.per_element:
            return "\n".join(printer.store(s.buffer, kernel.row, s.value) for s in kernel.stores)
        self.enter_loop()
        values, carry = self.scanned() if kernel.scan else (self.lanes(kernel.result), "")
        stores = [self.store(kernel.output, values)]
        stores += [self.store(each.buffer, self.lanes(each.value)) for each in kernel.side_outputs]
        return "\n".join([printer.leave(), *stores, carry])

    def store(self, output: Buffer, values: list[Expr]) -> str:
        at = self.kernel.row * self.steps + self.step
        if self.width == 4:
            return self.printer.store_four(output, at, values)
        return self.printer.store(output, at, values[0])


def build(kernel: Rows, interface: Interface) -> Dispatch:
    builder = _Builder(kernel, interface)
    printer = builder.printer
    bounds = {"rows": printer.run("row"), "steps": printer.size(builder.steps)}
    head = printer.take()
    printer.bind(kernel.row, "row")
    passes = [builder.reduction(each) for each in kernel.passes[: -1 if kernel.scan else None]]
    if kernel.scan:
        passes.append(builder.declaration(kernel.passes[-1]))
    finish = builder.finish()
    fields: dict[str, Any] = {
        "head": head,
        "passes": passes,
        "finish": finish,
        "setup": printer.take(),
    }
    teams = max(interface.target.tuning.workgroup // builder.team, 1)
    fields |= {"per_element": kernel.per_element, "lanes": builder.team, "teams": teams}
    source = render("rows.glsl", interface, **bounds, **fields)
    count = interface.split.runs["row"][1]
    workgroups = sizes.ceil_divide(count, teams)
    return interface.dispatch(kernel, source, workgroups)
