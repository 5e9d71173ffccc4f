"""Object detectors that export whole, from an image's bytes to its boxes."""

from typing import Any

import torch
from torch import Tensor, nn

from vkdelegate.edge.primitives import NMS, SURVIVORS
from vkdelegate.errors import ExportError


def nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float, classes: Tensor | None = None
) -> Tensor:
    """As torchvision's `nms`, or with `classes` its `batched_nms`, without needing torchvision.

    Gives the indices of the boxes that are kept, from the highest score down. A box is its corners,
    (x1, y1, x2, y2). Of equal scores, the first counts as higher.
    """
    kept: Tensor = NMS(boxes, scores, classes, iou_threshold)
    return kept


class SSD(nn.Module):
    """One of torchvision's SSD or SSDLite models, whose own code cannot be captured.

    It takes one image, [3, height, width], as uint8 or as floats from 0 to 1. It gives the model's
    `boxes`, `scores` and `labels` for it.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        if not all(hasattr(model, name) for name in ("topk_candidates", "head", "nms_thresh")):
            raise ExportError(f"SSD takes torchvision's SSD, not a {type(model).__name__}")
        self.model: Any = model
        self.train(model.training)

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        model = self.model
        images = model.transform([image / 255 if image.dtype is torch.uint8 else image])[0]
        maps = model.backbone(images.tensors)
        features = [maps] if isinstance(maps, Tensor) else list(maps.values())
        head, (anchors,) = model.head(features), model.anchor_generator(images, features)
        boxes = model.box_coder.decode_single(head["bbox_regression"][0], anchors)
        seen, given = (_corner(*shape[-2:]) for shape in (images.image_sizes[0], image.shape))
        boxes = boxes.clamp(min=0).minimum(seen)

        # All classes at once, with as many candidates each, so that only the last step counts.
        scores = head["cls_logits"][0].softmax(-1)[:, 1:].T
        scores, candidates = scores.sort(descending=True, stable=True)
        scores, boxes = (
            scores[:, : model.topk_candidates],
            boxes[candidates[:, : model.topk_candidates]],
        )
        is_kept = SURVIVORS(boxes, None, model.nms_thresh) & (scores > model.score_thresh)
        ranked = torch.where(is_kept, scores, -1).flatten().sort(descending=True, stable=True)
        most = model.detections_per_img
        best = ranked.indices[:most][ranked.values[:most] >= 0]
        return {
            "boxes": boxes.flatten(0, 1)[best] * (given / seen),
            "scores": scores.flatten()[best],
            "labels": best // scores.shape[1] + 1,
        }


def _corner(height: Any, width: Any) -> Tensor:
    return torch.stack([torch.full([], n, dtype=torch.float32) for n in (width, height)]).repeat(2)
