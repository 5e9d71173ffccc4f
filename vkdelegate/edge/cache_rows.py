"""The operators of a key-value cache that is narrow, or a ring, as eager PyTorch runs them.

A narrow row has the codes of a key and of a value, each padded to a multiple of four. Then come the
exponent and the mantissa of the key's scale, and those of the value's. So it has float32's range.
"""

import torch
from torch import Tensor

from vkdelegate.edge.primitives import define

# A scale is the upper half of a float32. These are the least normal one, and NaN.
LEAST_SCALE, NAN_SCALE = 0x0080, 0x7FC0
# With this, int8 holds every exponent.
EXPONENT_BIAS = 128
# The exponent of a row's largest code in float16, beside which no denormal counts.
HALF_PEAK = 14


def layout_of(depth: int, width: int) -> tuple[int, int]:
    """Where a row's value starts, and where its scales do."""
    seam = (depth + 3) // 4 * 4
    return seam, seam + (width + 3) // 4 * 4


def row_length(depth: int, width: int) -> int:
    return layout_of(depth, width)[1] + 4


def _scale(bits: Tensor) -> Tensor:
    return (bits << 16).view(torch.float32)


def _coded(x: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The codes, and the two fields of their scale."""
    x = torch.nn.functional.pad(x, (0, -x.shape[-1] % 4))
    if dtype is torch.float16:
        peak = x.nan_to_num(0, 0, 0).abs().amax(-1, keepdim=True)
        bits = ((peak.view(torch.int32) >> 23) - HALF_PEAK << 7).clamp(min=LEAST_SCALE)
        codes = x / _scale(bits)
    else:
        peak = x.abs().amax(-1, keepdim=True)
        above = ((peak * (1 / 127)).view(torch.int32) + 0xFFFF >> 16).clamp(min=LEAST_SCALE)
        bits = torch.where(peak.isfinite(), above, NAN_SCALE)
        codes = (x / _scale(bits)).round().nan_to_num(0)
    return codes.to(dtype), torch.cat([(bits >> 7) - EXPONENT_BIAS, bits & 127], -1).to(dtype)


def _like_rows(keys: Tensor, values: Tensor, stored: torch.dtype) -> Tensor:
    length = row_length(keys.shape[-1], values.shape[-1])
    return keys.new_empty((*keys.shape[:-1], length), dtype=stored)


def _pack(keys: Tensor, values: Tensor, stored: torch.dtype) -> Tensor:
    """Narrow rows of float16 or int8, from float32."""
    codes, scales = zip(_coded(keys, stored), _coded(values, stored), strict=True)
    return torch.cat([*codes, *scales], -1).contiguous()


def _like_floats(rows: Tensor, depth: int, width: int, values: bool) -> Tensor:
    return rows.new_empty((*rows.shape[:-1], width if values else depth), dtype=torch.float32)


def _unpack(rows: Tensor, depth: int, width: int, values: bool) -> Tensor:
    """The keys or the values of narrow rows."""
    seam, end = layout_of(depth, width)
    exponent, mantissa = rows.narrow(-1, end + 2 * values, 2).float().round().int().split(1, -1)
    bits = exponent + EXPONENT_BIAS << 7 | mantissa & (0 if rows.is_floating_point() else 127)
    codes = rows.narrow(-1, seam, width) if values else rows[..., :depth]
    return (codes * _scale(bits)).contiguous()


def _rotate(ring: Tensor, start: Tensor) -> Tensor:
    """The rows from the slot `start` on, and then those before it."""
    slots = ring.shape[-2]
    return ring.index_select(-2, (torch.arange(slots) + start.clamp(0, slots - 1)) % slots)


PACK = define("pack_rows(Tensor keys, Tensor values, ScalarType stored) -> Tensor", _like_rows)(
    _pack
)
UNPACK = define(
    "unpack_rows(Tensor rows, int depth, int width, bool values) -> Tensor", _like_floats
)(_unpack)
ROTATE = define(
    "rotate_rows(Tensor ring, Tensor start) -> Tensor", lambda ring, _: ring.new_empty(ring.shape)
)(_rotate)
