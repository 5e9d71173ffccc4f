"""Exports SSDLite with its preprocessing and non-maximum suppression, and runs it on a picture.

It needs torchvision. The saved file takes an image's bytes and gives boxes, also in `vkd-run`.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.export import Dim

import vkdelegate as vkd
from vkdelegate.integrations.detection import SSD

LARGEST_SIDE = 2048


def export_detector(model: torch.nn.Module) -> vkd.Program:
    sides = {axis: Dim.DYNAMIC(min=16, max=LARGEST_SIDE) for axis in (1, 2)}
    image = torch.zeros(3, 480, 640, dtype=torch.uint8)
    return vkd.export(SSD(model), (image,), dynamic_shapes=(sides,), require_full=True)


def bytes_of(picture: Image.Image) -> torch.Tensor:
    upright = ImageOps.exif_transpose(picture).convert("RGB")
    upright.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    return torch.tensor(np.asarray(upright)).permute(2, 0, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("--save", type=Path, metavar="FILE.vkd", help="keep the exported file")
    options = parser.parse_args()
    try:
        image = bytes_of(Image.open(options.image.expanduser()))
        from torchvision.models import detection

        weights = detection.SSDLite320_MobileNet_V3_Large_Weights.COCO_V1
        model = detection.ssdlite320_mobilenet_v3_large(weights=weights, score_thresh=0.4)
        program = export_detector(model.eval())
        if options.save:
            program.save(options.save)
        found = vkd.load(program)(image)
    except (vkd.Error, OSError, ImportError) as error:
        sys.exit(f"error: {error}")
    for box, score, label in zip(found["boxes"], found["scores"], found["labels"], strict=True):
        print(f"{score:4.0%} {weights.meta['categories'][label]} at {box.round().int().tolist()}")


if __name__ == "__main__":
    main()
