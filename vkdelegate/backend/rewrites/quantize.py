"""Rounds weights to 8 or 4 bits, with scales that are chosen by the error that they leave."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from vkdelegate.backend.rewrites.normalize import CHUNK, scales_of, suits_halves

BITS = {"int8": 8, "int4": 4}
# The lengths of int4's groups, in order of preference.
_GROUPS = (32, 16, 8)
# Of the largest value, what is tried as the end of the range.
_CLIPS = {8: (1.0, 0.98, 0.95, 0.9), 4: (1.0, 0.92)}
_REFITS = 3
# A matrix of so many rows is a vocabulary. An error in it goes straight into a token's odds.
VOCABULARY = 16384


@dataclass(frozen=True, eq=False)
class Quantized:
    """A layer's weights, [rows, taps, depth], as `code * scale + offset`.

    `words` is int32 [rows, taps * words per tap]; each has consecutive signed codes, the first in
    its lowest bits. `factors` is float32 [rows, groups, 1 or 2]: a scale, and perhaps an offset; or
    int32 [rows, groups, 1] with both as bfloat16, the scale in the low half. The groups divide a
    row evenly, and none crosses from one tap to the next unless there is only one.
    """

    words: torch.Tensor
    factors: torch.Tensor
    bits: int

    @property
    def _floats(self) -> torch.Tensor:
        is_packed = self.factors.dtype is torch.int32
        return (self.factors.view(torch.bfloat16) if is_packed else self.factors).float()

    def values(self, shape: Sequence[int]) -> torch.Tensor:
        """The weights, as [rows, *window, depth]."""
        factors = self._floats
        values = _values(self.words, factors, self.bits)
        return values.view(*shape[:-1], -1)[..., : shape[-1]]

    def totals(self) -> torch.Tensor | None:
        """The sum of each row's codes, if a row has one scale and no offset."""
        if self.factors.shape[1:] != (1, 1) or self.factors.dtype is not torch.float32:
            return None
        pieces = self.words.split(max(CHUNK // self.words.shape[1], 1))
        return torch.cat(
            [_values(w, torch.ones(len(w), 1, 1), self.bits).sum((1, 2)) for w in pieces]
        )

    def normalized(self) -> "tuple[Quantized, torch.Tensor] | None":
        """As `normalize.normalize` has them."""
        is_packed, factors = self.factors.dtype is torch.int32, self._floats
        height = max(CHUNK // self.words.shape[1], 1)
        pieces = zip(self.words.split(height), factors.split(height), strict=True)
        scales = torch.cat([scales_of(_values(*piece, self.bits)) for piece in pieces])
        factors = factors / scales[:, None, None]
        # An int8 row's one scale is far below its usual weight, and need only keep its own digits.
        steps = factors[..., 0].abs()
        is_normal = ((steps >= torch.finfo(torch.float16).smallest_normal) | (steps == 0)).all()
        suits = is_normal if self.bits == 8 and steps.shape[1] == 1 else suits_halves(steps)
        if not factors.isfinite().all() or not suits:
            return None
        stored = factors.bfloat16().view(torch.int32) if is_packed else factors
        return Quantized(self.words, stored, self.bits), scales

    @classmethod
    def joined(cls, parts: "Sequence[Quantized]") -> "Quantized":
        """The rows of all the parts, which have the same groups."""
        words, factors = zip(*((part.words, part.factors) for part in parts), strict=True)
        return cls(torch.cat(words), torch.cat(factors), parts[0].bits)

    def by_expert(self, experts: int) -> "Quantized":
        """The same values, with a row for each expert, whose taps are its own rows."""
        factors = self.factors.view(experts, -1, self.factors.shape[2])
        return Quantized(self.words.view(experts, -1), factors, self.bits)

    @classmethod
    def of(cls, codes: torch.Tensor, factors: torch.Tensor, bits: int) -> "Quantized":
        """From int8 [rows, taps, depth] and float32 factors. Zeros fill a tap's last word."""
        fields = F.pad(codes, (0, -codes.shape[2] % (32 // bits))).flatten(1).view(torch.uint8)
        if bits == 4:
            fields = fields[:, ::2] & 15 | fields[:, 1::2] << 4
        if factors.shape[2] == 2 and factors.bfloat16().float().equal(factors):
            factors = factors.bfloat16().contiguous().view(torch.int32)
        return cls(fields.contiguous().view(torch.int32), factors.contiguous(), bits)


# Weights that are quantized already, by the `identity_of` their [rows, *taps, depth]. Each comes
# with its tensor, so that no other can come to lie at that address.
Known = dict[object, tuple[Quantized | None, torch.Tensor]]


def _values(words: torch.Tensor, factors: torch.Tensor, bits: int) -> torch.Tensor:
    """The weights of each row's groups."""
    codes = words.view(torch.int8).view(*factors.shape[:2], -1)
    if bits == 4:
        codes = torch.stack([codes << 4 >> 4, codes >> 4], 3).flatten(2)
    return codes.float().mul_(factors[..., :1]).add_(factors[..., 1:].sum(2, keepdim=True))


def group_of(depth: int) -> int | None:
    """The length of int4's groups in a row of that depth."""
    return next((n for n in _GROUPS if depth % n == 0), None)


def quantize(weights: torch.Tensor, bits: int) -> Quantized | None:
    """`weights` is [rows, taps, depth]. They get 8 bits if no group divides the depth, and stay as
    they are if one is not finite."""
    rows, taps, depth = weights.shape
    group = group_of(depth) if bits == 4 else None
    codes = torch.empty(weights.shape, dtype=torch.int8)
    factors = []
    height = max(CHUNK // (taps * depth), 1)
    for top in range(0, rows, height):
        piece = weights[top : top + height].float().reshape(-1, group or taps * depth)
        # Errors are compared at unit size, where their squares neither overflow nor vanish.
        size = piece.abs().amax(1, keepdim=True)
        if not size.max() < 1e37:
            return None
        size = size.clamp(min=1e-30)
        fitted, fit = (_in_groups if group else _per_channel)(piece / size, size)
        codes[top : top + height] = fitted.view(-1, taps, depth)
        factors.append(fit)
    joined = torch.cat(factors)
    return Quantized.of(codes, joined.view(rows, -1, joined.shape[1]), 4 if group else 8)


def _error(steps: torch.Tensor, high: int) -> torch.Tensor:
    """The norm of what rounding to codes does to each row."""
    missed = steps.round().clamp_(-high - 1, high).sub_(steps)
    return torch.linalg.vector_norm(missed, dim=1, keepdim=True)


def _per_channel(values: torch.Tensor, size: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scales = torch.tensor(_CLIPS[8]) / 127
    errors = torch.cat([_error(values / scale, 127) * scale for scale in scales], 1)
    scale = scales[errors.argmin(1, keepdim=True)]
    return (values / scale).round_().clamp_(-128, 127), scale * size


def _in_groups(values: torch.Tensor, size: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """From each clipped range, rounds and refits by least squares in turn, and keeps the best.

    The factors are bfloat16, and the codes are rounded for them as they are stored.
    """
    low, high = values.amin(1, keepdim=True), values.amax(1, keepdim=True)
    mean = values.mean(1, keepdim=True)
    centred = values - mean
    tried, errors = [], []
    for clip in _CLIPS[4]:
        scale = ((high - low) * (clip / 15)).clamp(min=1e-6)
        offset = (low + high) / 2 + scale / 2
        for _ in range(_REFITS):
            codes = ((values - offset) / scale).round_().clamp_(-8, 7)
            middle = codes.mean(1, keepdim=True)
            codes -= middle
            spread = codes.square().sum(1, keepdim=True)
            scale = ((codes * centred).sum(1, keepdim=True) / spread.clamp(min=0.1)).clamp(min=1e-6)
            offset = mean - scale * middle
        tried.append(torch.cat([scale, offset], 1))
        errors.append(_error((values - offset) / scale, 7) * scale)
    factors = (torch.where(errors[0] <= errors[1], tried[0], tried[1]) * size).bfloat16().float()
    scale, offset = (factors / size).split(1, 1)
    return ((values - offset) / scale).round_().clamp_(-8, 7), factors
