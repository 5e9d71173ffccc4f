"""Prints docs/operators.md, from the registry."""

import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

import vkdelegate as vkd
from conformance.architectures import ARCHITECTURES
from vkdelegate.backend.ops import REGISTRY
from vkdelegate.backend.ops.registry import why_absent
from vkdelegate.edge import scalars, torch_private

aten = torch.ops.aten
_MATRIX = torch.ones(4, 4)

# Calls of core operators that have no lowering of their own. Exporting one shows where it runs.
_EXAMPLES: dict[Any, tuple[Any, ...]] = {
    aten.addmm.default: (_MATRIX, _MATRIX, _MATRIX),
    aten.col2im.default: (_MATRIX, [3, 3], [2, 2], [1, 1], [0, 0], [1, 1]),
    aten.var.dim: (_MATRIX, [0]),
    aten._fft_r2c.default: (_MATRIX, [1], 0, True),
    aten._fft_c2r.default: (_MATRIX.to(torch.complex64), [1], 0, 6),
    aten.native_dropout.default: (_MATRIX, 0.5, False),
    aten.nonzero.default: (_MATRIX,),
    aten.rand.default: ([4],),
    aten.randn.default: ([4],),
    aten.randperm.default: (4,),
}
_REASONS = {
    aten.atan2.out: "it writes in place, so export replaces it by its functional form",
    aten.resize_.default: "it writes in place, so export replaces it by its functional form",
    aten._native_batch_norm_legit.default: "it updates statistics, which export refuses",
}

_PAGE = """\
# Operators

`make operators` writes this page from the registry.

{on_device} of the {core} overloads of the core ATen set run on the device.

What has no lowering of its own is decomposed by PyTorch, and runs on the device if all its parts
do. [Conformance](conformance.md) has the measured share, and `program.summary()` gives the reason
for each call that stays on the host.

## Lowered

Core overloads are in bold.

{lowered}

## The other core overloads

| Overloads | Where they run |
|---|---|
{others}

## Architectures

These `transformers` model types export unchanged, as one partition with no host operator.
`make models` checks them.

| Kind | Model types |
|---|---|
{architectures}
"""


class _Call(torch.nn.Module):
    def __init__(self, operator: Any) -> None:
        super().__init__()
        self.operator = operator

    def forward(self, *arguments: Any) -> Any:
        return self.operator(*arguments)


def _where(operator: Any) -> str:
    if operator in scalars.READS or operator.__name__.startswith("sym_"):
        return "the runtime evaluates them as numbers"
    if operator in _EXAMPLES:
        vkd.export(_Call(operator), _EXAMPLES[operator], targets="portable", require_full=True)
        return "on the device, through a decomposition"
    if operator in _REASONS and torch_private.schema_of(operator).is_mutable:
        return f"nowhere: {_REASONS[operator]}"
    reason = _REASONS.get(operator) or why_absent(operator)
    parts = "backward" in operator.__name__ and torch_private.decomposition_of(operator)
    return "wherever the parts of their decomposition do" if parts else f"on the host: {reason}"


def _name(operator: Any) -> str:
    name = str(operator).removeprefix("aten.").removesuffix(".default")
    return f"**`{name}`**" if torch.Tag.core in operator.tags else f"`{name}`"


def _rows(groups: dict[str, list[str]], key_first: bool) -> Iterable[str]:
    for key, names in sorted(groups.items()):
        cells = [key, ", ".join(sorted(names))]
        yield "| {} | {} |".format(*(cells if key_first else cells[::-1]))


def page() -> str:
    core = torch_private.core_operators()
    others, kinds = defaultdict(list), defaultdict(list)
    for operator in set(core) - REGISTRY.keys():
        others[_where(operator)].append(_name(operator).strip("*"))
    for name, architecture in ARCHITECTURES.items():
        kinds[architecture.kind].append(f"`{name}`")
    lowered = [_name(op) for op in sorted(REGISTRY, key=str) if op.namespace == "aten"]
    return _PAGE.format(
        on_device=sum(operator in REGISTRY or operator in _EXAMPLES for operator in core),
        core=len(core),
        lowered=textwrap.fill(", ".join(lowered), 100),
        others="\n".join(_rows(others, key_first=False)),
        architectures="\n".join(_rows(kinds, key_first=True)),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(page(), end="")
