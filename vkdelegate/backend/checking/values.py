"""Tensors from eager PyTorch, with how far a device's rounding may move them.

Beside a value run two shadows, which get opposite errors that are larger than a sound device's. So
the model itself says how much it amplifies them, and one shadow crosses any threshold that is near.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

# Of one float32 operator: over ten times what a device makes in a long sum.
FLOAT32_ERROR = 2e-5
# A tolerance is so many times the drift of the shadows.
_MARGIN = 8
_NOISE_PERIOD = 4099
# A device may flush denormals.
_NEGLIGIBLE = 1e-30


@dataclass(frozen=True)
class Value:
    tensor: torch.Tensor
    shadows: Sequence[torch.Tensor] = ()  # none, if it is exact
    # Whether it has passed through 16 bits or fewer, whose errors are as large as the shadows'.
    is_rough: bool = False
    is_known: bool = True

    @property
    def unknown(self) -> "Value":
        return Value(self.tensor, is_known=False)

    def in_run(self, run: int) -> torch.Tensor:
        """Run 0 is the plain one."""
        return self.shadows[run - 1] if run and self.shadows else self.tensor

    def disturbed(self, seed: int, relative: float, absolute: float = 0) -> "Value":
        dtype, count = self.tensor.dtype, self.tensor.numel()
        is_narrow = dtype.itemsize == 2
        if is_narrow:
            relative = max(relative, 2 * torch.finfo(dtype).eps)
            absolute += torch.finfo(dtype).smallest_normal * torch.finfo(dtype).eps
        start = seed * 131 % _NOISE_PERIOD
        noise = _noise()[start : start + min(count, _NOISE_PERIOD)]
        if count > _NOISE_PERIOD:
            noise = noise.repeat(count // _NOISE_PERIOD + 1)[:count]
        noise, shadows = noise.view(self.tensor.shape), []
        for run, sign in ((1, 1), (2, -1)):
            moved = self.in_run(run) * (noise * (sign * relative)).add_(1)
            shadows.append((moved.add_(noise, alpha=sign * absolute)).to(dtype))
        return replace(self, shadows=shadows, is_rough=self.is_rough or is_narrow)


@functools.cache
def _noise() -> torch.Tensor:
    generator = torch.Generator().manual_seed(1)
    uniform = torch.rand(_NOISE_PERIOD, generator=generator, dtype=torch.float32) * 2 - 1
    return (uniform + uniform.sign() / 2).repeat(2)


def magnitude(x: torch.Tensor) -> float:
    """The root of the mean square."""
    size = float(torch.linalg.vector_norm(x.float())) / math.sqrt(max(x.numel(), 1))
    return size if math.isfinite(size) else 0


@dataclass(frozen=True)
class Digest:
    """As in the schema."""

    dtype: torch.dtype
    count: int
    sums: Sequence[float]
    tolerance: float


def digest_of(
    value: Value, order: Sequence[int], most: int, width: int, scale: float = 1
) -> Digest | None:
    """Of the first elements in that order, in `width` sums. None if nothing is known of them."""
    if value.tensor.is_complex():
        pairs = [torch.view_as_real(x) for x in (value.tensor, *value.shadows)]
        value, order = replace(value, tensor=pairs[0], shadows=pairs[1:]), (*order, len(order))
    count = min(value.tensor.numel(), most)
    if not value.is_known or count == 0:
        return None
    width = min(width, count)
    rows = -(-count // width)

    def table(x: torch.Tensor) -> np.ndarray:
        flat = np.zeros(rows * width)
        flat[:count] = x.permute(list(order)).reshape(-1)[:count].double().numpy() * scale
        return np.nan_to_num(flat, copy=False, posinf=0, neginf=0).reshape(rows, width)

    plain, row = table(value.tensor), np.arange(rows, dtype=np.uint32)
    signs = 1 - 2.0 * (row * row * np.uint32(0x9E3779B1) >> 31)
    sums = (plain * signs[:, None]).sum(0)
    drifts = [np.linalg.norm(table(each) - plain, axis=0).max() for each in value.shadows]
    # In a few elements the shadows' errors may cancel by chance, and a device's do not with them.
    if drifts and value.tensor.is_floating_point():
        drifts.append(torch.finfo(value.tensor.dtype).eps * np.linalg.norm(plain, axis=0).max())
    margin = _MARGIN * (1000 if value.is_rough else 100) ** (1 / count**2)
    tolerance = margin * max(drifts, default=0) + 2e-7 * abs(sums).max() + _NEGLIGIBLE
    if not max(tolerance, abs(sums).max()) < np.finfo(np.float32).max:
        return None
    return Digest(value.tensor.dtype, count, sums.tolist(), float(tolerance))
