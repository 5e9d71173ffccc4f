"""The operators that PT2E and fake quantization leave in a graph, rounded as their references
are."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from vkdelegate.passes.decompositions.tables import decomposes

# Float32 adds up so many products of two int8 exactly.
_EXACT_TERMS = 1024


def _per_channel(x: Tensor, axis: int, *factors: Tensor | None) -> list[Any]:
    shape = [-1] + [1] * (x.dim() - 1 - axis % x.dim())
    return [0 if each is None else each.reshape(shape) for each in factors]


def _levels(x: Tensor, scale: Any, zero: Any, least: int, most: int) -> Tensor:
    levels: Tensor = (x.float() * (1.0 / scale)).round() + zero
    return levels.clamp(least, most)


@decomposes("quantized_decomposed.quantize_per_tensor")
def quantize(x: Tensor, scale: Any, zero: Any, least: int, most: int, dtype: torch.dtype) -> Tensor:
    return _levels(x, scale, zero, least, most).to(dtype).view(x.shape)


@decomposes("quantized_decomposed.dequantize_per_tensor")
def dequantize(x: Tensor, scale: Any, zero: Any, *rest: Any) -> Tensor:
    values: Tensor = (x.float() - zero) * scale
    return values.to(rest[-1] or torch.float32).view(x.shape)


@decomposes("quantized_decomposed.quantize_per_channel")
def quantize_channels(x: Tensor, scales: Tensor, zeros: Tensor, axis: int, *rest: Any) -> Tensor:
    return quantize(x, *_per_channel(x, axis, scales, zeros), *rest)


@decomposes("quantized_decomposed.dequantize_per_channel")
def dequantize_channels(x: Tensor, scales: Tensor, zeros: Any, axis: int, *rest: Any) -> Tensor:
    return dequantize(x, *_per_channel(x, axis, scales, zeros), *rest)


@decomposes(".fake_quantize_per_tensor_affine")
def fake_quantize(x: Tensor, scale: Any, zero: Any, least: int, most: int) -> Tensor:
    if not isinstance(scale, Tensor):
        scale = float(np.float32(scale))
    values: Tensor = (_levels(x, scale, zero, least, most) - zero) * scale
    return values.to(x.dtype).view(x.shape)


@decomposes(".fake_quantize_per_channel_affine")
def fake_quantize_channels(x: Tensor, scales: Tensor, zeros: Tensor, axis: int, *ends: int) -> Any:
    if zeros.is_floating_point():
        return NotImplemented
    return fake_quantize(x, *_per_channel(x, axis, scales, zeros), *ends)


@decomposes("._int_mm")
def integer_product(left: Tensor, right: Tensor) -> Any:
    depth = left.shape[1]
    if not isinstance(depth, int):
        return (left[:, :, None].int() * right.int()).sum(1, dtype=torch.int32)
    parts = [slice(first, first + _EXACT_TERMS) for first in range(0, max(depth, 1), _EXACT_TERMS)]
    first, *others = ((left[:, part].float() @ right[part].float()).int() for part in parts)
    return sum(others, first)
