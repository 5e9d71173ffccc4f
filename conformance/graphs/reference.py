"""Eager's results for a case, and how far rounding errors could move them.

Beside each value run shadows, which get random errors of the size that a device may make. A step
whose shadows drift far, as at a tie or a jump, cannot be judged, and the generator drops it.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from conformance.graphs.case import Case, Extent, Leaf, Role, Rounding, Step
from conformance.graphs.script import PRELUDE

Calls = Sequence[torch.Tensor]  # a value in each call

# Shadows come in pairs with opposite errors, so that one of each crosses any jump that is near.
_SHADOWS = 4
_FLOAT32_ERROR = 5e-7
# What the options do to a layer: operands in float16, int4's factors in bfloat16, inputs in int8.
_LAYER_ERRORS = {
    ("precision", "fp16"): 1e-3,
    ("weights", "int4"): 3e-3,
    ("activations", "int8"): 8e-3,
}
_LARGEST_VALUE, _MOST_ELEMENTS = 1e4, 30_000


class Unsuitable(Exception):
    """A step that eager refuses, or that cannot be judged."""


@dataclass(frozen=True)
class Value:
    name: str
    tensors: Calls
    shadows: Sequence[Calls] = ()  # none, if the value is exact
    error: float = 0  # the largest relative one of any step that led here

    def __str__(self) -> str:
        return self.name

    @property
    def dtype(self) -> torch.dtype:
        return self.tensors[0].dtype

    @property
    def rank(self) -> int:
        return self.tensors[0].dim()

    @functools.cached_property
    def shape(self) -> tuple[Extent, ...]:
        extents = zip(*(tensor.shape for tensor in self.tensors), strict=True)
        return tuple(each[0] if len(set(each)) == 1 else each for each in extents)

    def drift(self, call: int) -> float:
        own = self.tensors[call]
        if not own.is_floating_point():
            return float(any(not shadow[call].equal(own) for shadow in self.shadows))
        drifts = [shadow[call].float() - own.float() for shadow in self.shadows]
        return _peak(torch.stack(drifts)) if drifts else 0

    def tolerance(self, call: int) -> float:
        if not self.shadows:
            return 0
        return float(f"{max(4 * self.drift(call), 1e-4 * _peak(self.tensors[call]), 1e-6):.2g}")


def _peak(tensor: torch.Tensor) -> float:
    return float(tensor.abs().max()) if tensor.numel() else 0


@functools.cache
def _names() -> dict[str, Any]:
    names: dict[str, Any] = {}
    exec(PRELUDE, names)
    return names


def evaluate(code: str) -> Any:
    return eval(code, _names())


def value_of_leaf(leaf: Leaf, calls: int) -> Value:
    if leaf.is_argument:
        return Value(leaf.name, [evaluate(leaf.code(call)) for call in range(calls)])
    return Value(leaf.name, [evaluate(leaf.code(0))] * calls)


def _run(step: Step, operands: Mapping[str, Calls]) -> Calls:
    """Makes the calls in order. No operand changes."""
    code = compile(step.code, step.name, "eval")
    state = {name: each[0].clone() for name, each in operands.items() if name[0] == Role.STATE}
    results = []
    for tensors in zip(*operands.values(), strict=True):
        given = {
            name: tensor.clone() if name[0] == Role.MUTATED else tensor
            for name, tensor in zip(operands, tensors, strict=True)
        }
        try:
            results.append(eval(code, _names() | given | state).clone())
        except (RuntimeError, IndexError, ValueError, AssertionError, ZeroDivisionError) as error:
            raise Unsuitable(str(error)) from error
    return results


def _is_unrounded(step: Step, operands: Sequence[Value], results: Calls) -> bool:
    if not results[0].is_floating_point():
        return True
    # Eager rounds an integer operand to the result's dtype first, and the device does not.
    whole = (t for each in operands if not each.dtype.is_floating_point for t in each.tensors)
    if not all(t.to(results[0].dtype).double().equal(t.double()) for t in whole):
        return False
    wide = {
        each.name: [t.double() if t.is_floating_point() else t for t in each.tensors]
        for each in operands
    }
    return all(a.double().equal(b.double()) for a, b in zip(_run(step, wide), results, strict=True))


def _disturbed(
    tensors: Calls, error: float, noise: torch.Generator, floor: float = 0
) -> list[torch.Tensor]:
    """`floor` is the share of the largest element below which errors no longer shrink."""
    if not tensors[0].is_floating_point() or not error:
        return list(tensors)
    moved = []
    for tensor in tensors:
        wide = tensor.float()
        signs = torch.randint(2, wide.shape, generator=noise) * 2 - 1
        size = wide.abs() + (floor * (_peak(wide) + 0.1) if floor else 1e-20)
        moved.append((wide + size * signs * error).to(tensor.dtype))
    return moved


def _error_of(step: Step, dtypes: set[torch.dtype], options: Mapping[str, Any]) -> float:
    errors = [_FLOAT32_ERROR, *(torch.finfo(d).eps for d in dtypes if d.is_floating_point)]
    if step.rounding is Rounding.LAYER:
        errors += [
            error for (key, value), error in _LAYER_ERRORS.items() if options.get(key) == value
        ]
    return max(errors)


def value_of_step(step: Step, known: Mapping[str, Value], options: Mapping[str, Any]) -> Value:
    operands = [known[name] for name in step.operands]
    results = _run(step, {each.name: each.tensors for each in operands})
    is_float = results[0].is_floating_point()
    for result in results:
        if result.numel() > _MOST_ELEMENTS or result.dim() != results[0].dim():
            raise Unsuitable("too many elements, or a rank that varies")
        if is_float and not _peak(result) < _LARGEST_VALUE:
            raise Unsuitable("too large a value")

    is_loose, error = step.rounding is not Rounding.NEAREST, 0.0
    if is_loose or not _is_unrounded(step, operands, results):
        error = _error_of(step, {results[0].dtype, *(each.dtype for each in operands)}, options)
    if not error and not any(each.shadows for each in operands):
        return Value(step.name, results)
    shadows = []
    for number in range(_SHADOWS):
        noise = torch.Generator().manual_seed(int(step.name[1:]) * _SHADOWS + number // 2)
        signed = error if number % 2 else -error
        given = {
            each.name: _disturbed(
                each.shadows[number] if each.shadows else each.tensors, signed * is_loose, noise
            )
            for each in operands
        }
        shadows.append(_disturbed(_run(step, given), signed, noise, floor=0.1))

    error = max(error, *(each.error for each in operands))
    value = Value(step.name, results, shadows, error)
    for call, result in enumerate(results):
        allowed = min(60 * error, 0.04) * (_peak(result) + 0.01) if is_float else 0
        if not value.drift(call) <= allowed:
            raise Unsuitable("rounding errors could change it much")
    return value if is_float else Value(step.name, results)


def expected(case: Case) -> list[Value]:
    """The outputs, and then the arguments as a call leaves them."""
    known = {leaf.name: value_of_leaf(leaf, case.calls) for leaf in case.leaves}
    for step in case.steps:
        known[step.name] = value_of_step(step, known, case.options)
        known |= {name: replace(known[step.name], name=name) for name in step.mutated}
    return [known[name] for name in (*case.outputs, *(leaf.name for leaf in case.arguments))]
