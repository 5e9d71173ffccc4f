"""torchvision's operators; or where it is not installed, their schemas with plain loops."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from vkdelegate.integrations.detection import nms


def _bilinear(planes: Tensor, y: float, x: float) -> Tensor:
    """With zeros around the planes."""
    total = planes.new_zeros(len(planes))
    for row, column in itertools.product(*((math.floor(n), math.floor(n) + 1) for n in (y, x))):
        if 0 <= row < planes.shape[1] and 0 <= column < planes.shape[2]:
            total += planes[:, row, column] * (1 - abs(y - row)) * (1 - abs(x - column))
    return total


def _roi_align(
    x: Tensor, rois: Tensor, scale: float, rows: int, columns: int, ratio: int, aligned: bool
) -> Tensor:
    result, (height, width) = x.new_zeros(len(rois), x.shape[1], rows, columns), x.shape[2:]
    for n, i, j in itertools.product(*map(range, (len(rois), rows, columns))):
        left, top, right, bottom = (rois[n, 1:] * scale - aligned / 2).tolist()
        axes = []
        for start, end, bins, own in ((top, bottom, rows, i), (left, right, columns, j)):
            side = (end - start if aligned else max(end - start, 1)) / bins
            count = ratio if ratio > 0 else math.ceil(side)
            axes.append([start + side * (own + (k + 0.5) / count) for k in range(count)])
        for down, across in itertools.product(*axes):
            if -1 <= down <= height and -1 <= across <= width:
                at = min(max(down, 0), height - 1), min(max(across, 0), width - 1)
                result[n, :, i, j] += _bilinear(x[int(rois[n, 0])], *at) / math.prod(map(len, axes))
    return result


def _roi_pool(x: Tensor, rois: Tensor, scale: float, rows: int, columns: int) -> Any:
    result = x.new_zeros(len(rois), x.shape[1], rows, columns)
    for n, i, j in itertools.product(*map(range, (len(rois), rows, columns))):
        corners = (rois[n, 1:] * scale).tolist()
        left, top, right, bottom = (math.trunc(each + math.copysign(0.5, each)) for each in corners)
        cuts = []
        for start, end, bins, own in ((top, bottom, rows, i), (left, right, columns, j)):
            side = max(end - start + 1, 1) / bins
            ends = math.floor(own * side), math.ceil((own + 1) * side)
            cuts.append(slice(*(max(each + start, 0) for each in ends)))
        if (part := x[int(rois[n, 0]), :, cuts[0], cuts[1]]).numel():
            result[n, :, i, j] = part.amax((1, 2))
    return result, result.int()


def _deform_conv2d(
    x: Tensor, weight: Tensor, offsets: Tensor, mask: Tensor, bias: Tensor, *settings: int
) -> Tensor:
    sy, sx, py, px, dy, dx, groups, sets, has_mask = settings
    window, size = weight.shape[2:], offsets.shape[2:]
    offsets = offsets.reshape(len(x), sets, *window, 2, *size)
    mask = (
        mask.reshape(len(x), sets, *window, *size) if has_mask else offsets[:, :, :, :, 0] * 0 + 1
    )
    taps = x.new_zeros(len(x), sets, x.shape[1] // sets, *window, *size)
    for n, own, a, b, i, j in itertools.product(*map(range, mask.shape)):
        down, across = offsets[n, own, a, b, :, i, j].tolist()
        at = i * sy - py + a * dy + down, j * sx - px + b * dx + across
        taps[n, own, :, a, b, i, j] = (
            _bilinear(x[n].chunk(sets)[own], *at) * mask[n, own, a, b, i, j]
        )
    return torch.conv2d(taps.flatten(1, 4), weight.flatten(1)[..., None, None], bias, groups=groups)


def _pooled(x: Tensor, rois: Tensor, _: float, rows: int, columns: int, *rest: Any) -> Tensor:
    return x.new_empty(rois.shape[0], x.shape[1], rows, columns)


_REGIONS = "Tensor input, Tensor rois, float spatial_scale, SymInt height, SymInt width"
_SETTINGS = ", ".join(f"SymInt setting{n}" for n in range(8))
_STAND_INS: dict[str, Any] = {
    "nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor": (
        nms,
        lambda x, *_: x.new_empty(
            torch.library.get_ctx().new_dynamic_size(min=2), dtype=torch.long
        ),
    ),
    f"roi_align({_REGIONS}, int sampling_ratio, bool aligned) -> Tensor": (_roi_align, _pooled),
    f"roi_pool({_REGIONS}) -> (Tensor, Tensor)": (
        _roi_pool,
        lambda *given: (_pooled(*given), _pooled(*given).int()),
    ),
    "deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, "
    f"{_SETTINGS}, bool use_mask) -> Tensor": (
        _deform_conv2d,
        lambda x, weight, offsets, *_: x.new_empty(len(x), len(weight), *offsets.shape[2:]),
    ),
}

try:
    import torchvision  # noqa: F401
except ImportError:
    _library = torch.library.Library("torchvision", "FRAGMENT")
    for _schema, (_eager, _fake) in _STAND_INS.items():
        _name = _library.define(_schema)
        _library.impl(_name, _eager, "CompositeExplicitAutograd")
        torch.library.register_fake(f"torchvision::{_name}", _fake, lib=_library)

vision = torch.ops.torchvision
