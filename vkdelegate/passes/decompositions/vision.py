"""torchvision's operators for detection. `backend/ops/detection.py` lowers the others."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from vkdelegate.edge.primitives import SURVIVORS
from vkdelegate.passes.decompositions.counting import Sized, masked_select
from vkdelegate.passes.decompositions.tables import decomposes, sized_by_data


@sized_by_data("vkdelegate.nms")
def nms(boxes: Tensor, scores: Tensor, groups: Tensor | None, threshold: float) -> Sized:
    order = scores.argsort(descending=True, stable=True)
    kept = SURVIVORS(boxes[order].float(), None if groups is None else groups[order], threshold)
    return (yield from masked_select(order, kept))


@sized_by_data("torchvision.nms")
def nms_of_one_group(boxes: Tensor, scores: Tensor, threshold: float) -> Sized:
    return (yield from nms(boxes, scores, None, threshold))


@decomposes("torchvision.deform_conv2d")
def deformable_convolution(
    x: Tensor, weight: Tensor, offsets: Tensor, mask: Tensor, bias: Tensor, *settings: Any
) -> Tensor:
    """Each tap is sampled into a channel of its own, and a 1 x 1 convolution sums those."""
    *geometry, groups, offset_groups, has_mask = settings
    (batch, channels, *size), window, result = x.shape, weight.shape[2:], offsets.shape[2:]
    offsets = offsets.reshape(batch, offset_groups, 1, *window, 2, *result)
    neighbours = []
    for axis in range(2):
        stride, padding, dilation = geometry[axis::2]
        tap = torch.arange(window[axis]).view(-1, *[1] * (3 - axis)) * dilation
        pixel = torch.arange(result[axis]).view(-1, *[1] * (1 - axis)) * stride - padding
        place = offsets.select(5, axis) + (tap + pixel)
        low = place.floor()
        neighbours.append(
            [
                (at.int().clamp(0, size[axis] - 1), share, (at >= 0) & (at < size[axis]))
                for at, share in ((low, 1 - (place - low)), (low + 1, place - low))
            ]
        )
    planes = x.reshape(batch, offset_groups, channels // offset_groups, size[0] * size[1])
    samples: Any = 0
    for row, down, has_row in neighbours[0]:
        for column, across, has_column in neighbours[1]:
            places = (row * size[1] + column).flatten(3).expand(*planes.shape[:3], -1)
            values = planes.gather(3, places.long()).view(*planes.shape[:3], *window, *result)
            samples = samples + torch.where(has_row & has_column, values * (down * across), 0)
    if has_mask:
        samples = samples * mask.reshape(batch, offset_groups, 1, *window, *result)
    taps = samples.reshape(batch, channels * window[0] * window[1], *result)
    return conv2d(taps, weight.flatten(1)[..., None, None], bias, groups=groups)
