"""Gives back to a number from data the values that tracing took from it in error.

Tracing takes each dynamic size for at least 2. From `position + length <= 96` it thus concludes and
asserts that `position <= 94`, so a single token could never fill the last place of a cache.
"""

import math
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from vkdelegate.edge import graphs, scalars, sizes, torch_private
from vkdelegate.edge.ranges import as_traced
from vkdelegate.edge.sizes import Ranges


def true_ranges(program: ExportedProgram) -> dict[Any, Any]:
    """The ranges of a captured program that are too narrow, as its own checks give them."""
    declared = program.range_constraints
    inputs = sizes.symbols_of(graphs.value_of(graphs.placeholders(program.graph_module)))
    traced = {**declared, **{s: as_traced(declared[s]) for s in inputs & declared.keys()}}
    checks = torch_private.checks_of(torch_private.fake_mode_of(program.graph.nodes))
    found = {}
    for symbol, values in declared.items():
        if symbol.is_Symbol and symbol.is_integer and symbol not in inputs:
            ends = sizes.ends(values)
            assumed, true = (_implied(symbol, checks, each) for each in (traced, declared))
            wider = tuple(c if a == b else a for a, b, c in zip(ends, assumed, true, strict=True))
            if wider != tuple(ends):
                found[symbol] = sizes.value_range(*wider)
    return found


def _implied(symbol: Any, checks: Sequence[Any], ranges: Ranges) -> tuple[Any, Any]:
    """The bounds on a symbol that follow from single inequalities."""
    low, high = -math.inf, math.inf
    for check in checks:
        if not isinstance(check, sympy.Le | sympy.Lt | sympy.Ge | sympy.Gt):
            continue
        slack = sympy.expand(check.gts - check.lts - int(check.rel_op in ("<", ">")))
        slope = slack.coeff(symbol)
        rest = slack - slope * symbol
        if slope in (1, -1) and rest.is_integer and rest.free_symbols <= ranges.keys() - {symbol}:
            most = sizes.ends(torch_private.bound_sympy(rest, dict(ranges)))[1]
            low, high = (max(low, -most), high) if slope == 1 else (low, min(high, most))
    return low, high


def drop_narrower_assertions(graph_module: GraphModule, wider: Ranges, old: Ranges) -> None:
    """Erases the assertions of the `old` bounds. The runtime checks each number's range itself."""
    outdated = set()
    for symbol in wider.keys() & old.keys():
        if wider[symbol].lower != old[symbol].lower:
            outdated.add(sympy.Ge(symbol, old[symbol].lower))
        if wider[symbol].upper != old[symbol].upper:
            outdated.add(sympy.Le(symbol, old[symbol].upper))
    for node in list(graphs.all_nodes(graph_module)) if outdated else ():
        condition = graphs.value_of(node.args[0]) if node.target in scalars.ASSERTIONS else None
        if isinstance(condition, torch.SymBool) and sizes.expression(condition) in outdated:
            node.graph.erase_node(node)
