"""Prints a case as a Python script. The judge runs the same text that a reproducer shows."""

from collections.abc import Sequence

from conformance.graphs.case import Case, Outcome, Place

# All that a step or a leaf may refer to.
PRELUDE = """\
import dataclasses, os, torch
import torch.nn.functional as F
import vkdelegate as vkd
from vkdelegate.backend.targets import MatrixBlock, Tile, resolve_targets

aten = torch.ops.aten
seeded = lambda seed: torch.Generator().manual_seed(seed)
"""

_CHECK = """
os.environ.update({environment})
program = vkd.export(Model(), calls()[0], dynamic_shapes=SHAPES, targets=TARGETS, **OPTIONS)
module, eager = vkd.load(program, {device!r}, target=TARGETS[0].name, self_check=False), Model()
for ours, theirs, tolerances in zip(calls(), calls(), {tolerances}):
    for got, want, tolerance in zip(module(*ours) + ours, eager(*theirs) + theirs, tolerances):
        torch.testing.assert_close(got, want, rtol=0, atol=tolerance)
vkd.load(program, {device!r}, target=TARGETS[0].name, self_check=True)
"""


def _listed(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _model(case: Case) -> list[str]:
    held = [leaf for leaf in case.leaves if not leaf.is_argument]
    return [
        "class Model(torch.nn.Module):",
        "    def __init__(self):",
        "        super().__init__()",
        *(f"        self.register_buffer({leaf.name!r}, {leaf.code(0)})" for leaf in held),
        "        self.eval()\n",
        f"    def forward({', '.join(['self', *(leaf.name for leaf in case.arguments)])}):",
        *(f"        {leaf.name} = self.{leaf.name}" for leaf in held),
        *(f"        {step.name} = {step.code}" for step in case.steps),
        f"        return {_listed(case.outputs)}",
    ]


def _shapes(case: Case) -> list[str]:
    names = {extent: f"n{number}" for number, extent in enumerate(case.dynamic_sizes)}
    lines = []
    for extent, name in names.items():
        bound = None if case.headroom is None else max(extent) + case.headroom
        lines.append(f"{name} = torch.export.Dim({name!r}, min={min(extent)}, max={bound})")
    axes = [
        ", ".join(f"{axis}: {names[n]}" for axis, n in enumerate(leaf.shape) if n in names)
        for leaf in case.arguments
    ]
    return [*lines, f"SHAPES = {_listed([f'{{{each}}}' for each in axes]) if names else None}"]


def target_code(place: Place, **more: object) -> str:
    changes = [*filter(None, [place.changes]), *(f"{key}={value}" for key, value in more.items())]
    built_in = f"resolve_targets({place.target!r})[0]"
    return f"dataclasses.replace({built_in}, {', '.join(changes)})" if changes else built_in


def definitions(case: Case, places: Sequence[Place]) -> str:
    """Defines `Model`, `calls()`, `SHAPES`, `TARGETS` and `OPTIONS`."""
    calls = [_listed([leaf.code(call) for leaf in case.arguments]) for call in range(case.calls)]
    chosen = _listed([target_code(place, **case.target_changes) for place in places])
    lines = [PRELUDE, *_model(case), "", "calls = lambda: [", *(f"    {c}," for c in calls), "]"]
    lines += [*_shapes(case), f"TARGETS = {chosen}", f"OPTIONS = {dict(case.options)}"]
    return "\n".join(lines) + "\n"


def reproducer(case: Case, place: Place, outcome: Outcome) -> str:
    heading = f"# {outcome.verdict}, for {place}: {outcome.detail}\n"
    check = _CHECK.format(
        environment={**case.environment, **place.environment},
        device=place.device,
        tolerances=outcome.tolerances,
    )
    return heading + definitions(case, [place]) + check
