"""Lets `torch.export` capture torchvision's non-maximum suppression for any number of boxes.

Its `batched_nms` branches on that number, and its `nms` declares that at least two are kept.
"""

import contextlib
import sys
from collections.abc import Iterator

import torch
from torch import Tensor

from vkdelegate.edge import primitives  # noqa: F401  (it defines the operator)


# These run with torchvision's globals, so they may name only `torch`.
def _nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return torch.ops.vkdelegate.nms(boxes, scores, None, iou_threshold)


def _batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    return torch.ops.vkdelegate.nms(boxes, scores, idxs, iou_threshold)


@contextlib.contextmanager
def keeping_box_counts_dynamic() -> Iterator[None]:
    """The functions get other code, since a model may hold them under any name."""
    with contextlib.ExitStack() as stack:
        if theirs := sys.modules.get("torchvision.ops.boxes"):
            for function, ours in ((theirs.nms, _nms), (theirs.batched_nms, _batched_nms)):
                stack.callback(setattr, function, "__code__", function.__code__)
                function.__code__ = ours.__code__
        yield
