"""Scales each output's weights to a known norm, which lets a product multiply in float16."""

import torch

from vkdelegate.backend.ir.types import WEIGHT_NORM

# Rows are worked on in pieces of so many elements, which stay in the processor's cache.
CHUNK = 1 << 17
# A device may flush what is below 2 ** -14. The usual weight must be well above that.
_LEAST_MEDIAN = 2**-9
_SAMPLES = 1 << 10


def scales_of(rows: torch.Tensor) -> torch.Tensor:
    """For each row, the power of two that it is to be divided by; NaN unless it is finite."""
    rows = rows.flatten(1).float()
    peaks = rows.abs().amax(1).clamp(min=1e-30)
    norms = torch.linalg.vector_norm(rows / peaks[:, None], dim=1).clamp(min=1)
    powers = ((norms / WEIGHT_NORM).log2() + peaks.log2()).ceil()
    return powers.clamp(max=127).exp2()


def suits_halves(normalized: torch.Tensor) -> bool:
    sizes = normalized.flatten()[:: normalized.numel() // _SAMPLES | 1].abs()
    sizes = sizes[sizes != 0]
    return not sizes.numel() or bool(sizes.median() >= _LEAST_MEDIAN)


def normalize(weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor] | None:
    """float16 weights, and the scales along their first axis; unless a weight is not finite, or
    most are tiny beside the rest."""
    halves, scales = torch.empty(weights.shape, dtype=torch.float16), []
    height = max(CHUNK // weights[0].numel(), 1)
    for piece, place in zip(weights.split(height), halves.split(height), strict=True):
        scales.append(scales_of(piece))
        unit = piece.float() / scales[-1].view(-1, *[1] * (piece.dim() - 1))
        if not scales[-1].isfinite().all() or not suits_halves(unit):
            return None
        place.copy_(unit)
    return halves, torch.cat(scales)
