"""Builds `shaders/attention.glsl`."""

import math
from dataclasses import replace
from typing import Any

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.attention_kernels import Attention, factors_of
from vkdelegate.backend.ir.expr import Expr, Local, Rewriter
from vkdelegate.backend.ir.kernel import SUM
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.printer import Printer
from vkdelegate.backend.kernels.rendering import render
from vkdelegate.backend.targets import Target
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size

_MOST_UNROLLED = 32  # steps, of four terms each


def iterations(keys: Size, depth: Size, target: Target) -> float:
    """The most that an invocation makes for so many keys, in all its loops."""
    turns = sizes.highest(keys) / target.tuning.attention.keys_at_once + 1
    return turns * (sizes.highest(depth) / 4 + 2)


def build(kernel: Attention, interface: Interface) -> Dispatch:
    printer, runs = Printer(interface, shared=False, addresses=True), interface.split.runs
    kernel = kernel.with_key_scale_in_score()
    batch, row, key, depth, column = kernel.variables
    codes, scale = factors_of(kernel.value, column)
    group, steps = (
        interface.target.tuning.attention.keys_at_once,
        sizes.floor_divide(kernel.depth, 4),
    )
    fields: dict[str, Any] = {"batches": printer.run("batches"), "rows": printer.run("rows")}
    fields |= {"steps": printer.size(steps), "heads_per_key": kernel.group}
    fields["head"] = printer.take()
    printer.bind(batch, "batch", uniform=True)
    printer.bind(kernel.part, "part", uniform=True)
    printer.bind(row, "row")
    fields["filled"] = printer.value(kernel.filled)

    printer.enter()
    turn = ix.variable("turn", sizes.ceil_divide(kernel.keys, group))
    printer.bind(turn, "turn", uniform=True)
    places = [turn * group + j for j in range(group)]
    keys = [place.clamp(kernel.keys) for place in places]

    def vector(expr: Expr, along: ix.Index, first: ix.Index, at_key: ix.Index) -> list[str]:
        at = [Rewriter({along: first + lane, key: at_key})(expr) for lane in range(4)]
        return [printer.value(each).text for each in at]

    def product_at(step: ix.Index) -> tuple[str, list[str], list[list[str]]]:
        """Four terms of the query and of each key, after the statements that load them."""
        query = vector(kernel.query, depth, step * 4, ix.ZERO)
        terms = [vector(kernel.key, depth, step * 4, each) for each in keys]
        return printer.take(), query, terms

    if (
        interface.target.tuning.attention.unrolled
        and isinstance(steps, int)
        and steps <= _MOST_UNROLLED
    ):
        # The query is then loaded once, before the first turn.
        fields["products"] = [product_at(ix.index(step)) for step in range(steps)]
        fields["steps"] = None
    else:
        printer.enter()
        printer.bind(step := ix.variable("step", steps), "step", uniform=True)
        fields["products"] = [product_at(step)]
        printer.leave()
    fields["per_turn"] = printer.take()

    fields["scores"] = []
    for j, (place, each) in enumerate(zip(places, keys, strict=True)):
        product = Local(f"product{j}", torch.float32)
        printer.bind(product, product.name)
        score = Rewriter({key: each}, known={SUM: product})(kernel.result)
        fields["scores"].append(
            printer.value(ex.where(ex.inside(place, kernel.keys), score, -torch.inf))
        )
    fields["scales"] = [printer.value(Rewriter({key: each})(scale)) for each in keys if scale]
    fields["scoring"] = printer.take()
    quads = range(kernel.width // 4)
    fields["values"] = []
    for q in quads:
        rows = [vector(codes, column, ix.index(4 * q), each) for each in keys]
        fields["values"].append((printer.take(), [f"vec4({', '.join(row)})" for row in rows]))
    printer.leave()
    fields["setup"] = printer.take()

    results = [[f"sum{q}.{lane}" for lane in "xyzw"] for q in quads]
    results += [["peak", "total", "total", "total"]] * (kernel.parts > 1)
    printer.enter()
    stores = []
    for q, names in enumerate(results):
        values = [Local(name, torch.float32) for name in names]
        for value in values:
            printer.bind(value, value.name)
        stores.append(printer.store_four(kernel.output, kernel.first_written // 4 + q, values))
    fields["finish"] = "\n".join([*reversed([printer.leave(), printer.take()]), *stores])
    source = render("attention.glsl", interface, parts=kernel.parts, causal=kernel.causal, **fields)
    blocks = sizes.ceil_divide(runs["rows"][1], interface.target.tuning.attention.queries_at_once)
    return dispatch_of(kernel, interface, source, blocks)


def dispatch_of(kernel: Attention, interface: Interface, source: str, blocks: Size) -> Dispatch:
    """With so many workgroups for each batch and part."""
    workgroups = interface.split.runs["batches"][1] * kernel.parts * blocks
    longest = iterations(kernel.keys, kernel.depth, interface.target) / kernel.parts
    return replace(interface.dispatch(kernel, source, workgroups), iterations=math.ceil(longest))
