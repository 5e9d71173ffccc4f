"""Whether a result is eager's; or, where PyTorch leaves it open, whether it is a valid one."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from conformance.samples import Sample

# Relative and absolute. The samples' values are of the order of 1 to 10.
_TOLERANCES = {torch.float16: (4e-3, 4e-3), torch.bfloat16: (3e-2, 3e-2)}
_USUAL = (1e-4, 1e-4)
HALVES = tuple(_TOLERANCES)

Results = Sequence[Any]


def _assert_same(got: Any, want: Any) -> None:
    if isinstance(want, torch.Tensor):
        inexact = want.is_floating_point() or want.is_complex()
        rtol, atol = _TOLERANCES.get(want.dtype, _USUAL) if inexact else (0, 0)
        torch.testing.assert_close(got, want, rtol=rtol, atol=atol, equal_nan=True)
    elif isinstance(want, float):
        assert math.isclose(got, want, rel_tol=_USUAL[0]) or (got != got and want != want), got
    else:
        assert got == want, f"{got} is not {want}"


def _all_same(_: Sample, got: Results, want: Results) -> None:
    for ours, theirs in zip(got, want, strict=True):
        _assert_same(ours, theirs)


def _any_values(_: Sample, got: Results, want: Results) -> None:
    assert (got[0].dtype, got[0].shape) == (want[0].dtype, want[0].shape), "another dtype or shape"


def _any_of_ties(axis_position: int) -> Callable[[Sample, Results, Results], None]:
    """For an operator that selects along an axis, and gives the positions last."""

    def check(sample: Sample, got: Results, want: Results) -> None:
        if sample.kwargs.get("stable") or want[-1].dtype is not torch.int64 or not want[-1].dim():
            return _all_same(sample, got, want)
        x, positions = sample.args[0], [got[-1], want[-1]]
        axis = (*sample.args, -1, -1)[axis_position] if "dim" not in sample.kwargs else None
        axis = sample.kwargs["dim"] if axis is None else axis
        _any_values(sample, got[-1:], want[-1:])
        if positions[0].dim() < x.dim():
            positions = [each.unsqueeze(axis) for each in positions]
        assert positions[0].sort(axis).values.diff(dim=axis).all(), "a position is given twice"
        ours, theirs = (x.gather(axis, each) for each in positions)
        if len(got) > 1:
            torch.testing.assert_close(got[0], ours.view_as(got[0]), rtol=0, atol=0, equal_nan=True)
        if sample.operator == "topk" and not all(
            (*sample.args[4:], sample.kwargs.get("sorted", 1))
        ):
            ours, theirs = ours.sort(axis).values, theirs.sort(axis).values
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
        return None

    return check


_UNINITIALIZED = "empty empty_like empty_permuted empty_strided new_empty new_empty_strided"
_OPEN: dict[str, Callable[..., None]] = dict.fromkeys(_UNINITIALIZED.split(), _any_values)
_OPEN |= dict.fromkeys(("sort", "argsort", "median"), _any_of_ties(1))
_OPEN |= dict.fromkeys(("topk", "kthvalue"), _any_of_ties(2))


def _any_draws(sample: Sample, got: Results, want: Results) -> None:
    for ours, theirs in zip(got, want, strict=True):
        _any_values(sample, [ours], [theirs])
        assert ours.isfinite().all() or not theirs.isfinite().all(), "a number is not finite"


def fault(sample: Sample, got: Results, want: Results, is_random: bool = False) -> str | None:
    """What is wrong with a result. `is_random` says that it has the device's own random numbers."""
    try:
        (_any_draws if is_random else _OPEN.get(sample.operator, _all_same))(sample, got, want)
    except (AssertionError, TypeError, ValueError, RuntimeError, IndexError) as error:
        return " ".join(str(error).split())[:300]
    return None
