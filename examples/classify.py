"""Exports ResNet-50, runs it on the best Vulkan device, and compares it with eager PyTorch."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps

import vkdelegate as vkd

MODEL = "microsoft/resnet-50"


def drawn_picture() -> Image.Image:
    """A wall clock, for when no picture is given."""
    picture = Image.new("RGB", (512, 512), (214, 205, 190))
    draw = ImageDraw.Draw(picture)
    draw.ellipse((66, 66, 446, 446), "white", (60, 40, 25), 18)
    for hour in range(1, 13):
        x, y = np.sin(hour * np.pi / 6), -np.cos(hour * np.pi / 6)
        draw.text((256 + 140 * x, 256 + 140 * y), str(hour), "black", anchor="mm", font_size=40)
    draw.line((256, 256, 190, 210), "black", 12)
    draw.line((256, 256, 355, 195), "black", 8)
    return picture


def pixels_of(picture: Image.Image) -> torch.Tensor:
    """The model's own preprocessing: a centre crop, with ImageNet's mean and deviation."""
    upright = ImageOps.exif_transpose(picture).convert("RGB")
    cropped = ImageOps.fit(upright, (256, 256), Image.Resampling.BICUBIC).crop((16, 16, 240, 240))
    values = (np.asarray(cropped) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return torch.tensor(values, dtype=torch.float32).permute(2, 0, 1)[None].contiguous()


def compare(pixels: torch.Tensor) -> None:
    import transformers  # slow, so not before the picture is known to be good

    vkd.devices()  # fails now, not after the export, if there is no driver
    model = transformers.AutoModelForImageClassification.from_pretrained(MODEL).eval()
    print(f"Exporting {MODEL} ...", flush=True)
    edge = vkd.to_edge(torch.export.export(model, (pixels,)))
    program = edge.to_backend(vkd.VulkanPartitioner(require_full=True)).to_program()
    with tempfile.TemporaryDirectory() as folder:
        program.save(Path(folder, "resnet50.vkd"))
        module = vkd.load(Path(folder, "resnet50.vkd"))

    module(pixels)  # some drivers compile at the first run
    start = time.perf_counter()
    ours = module(pixels).logits[0]
    seconds = time.perf_counter() - start
    with torch.no_grad():
        eager = model(pixels).logits[0]

    print(f"Device: {module.device} ({module.device.type}; target {module.target})\n")
    print(f"{'vkdelegate':<36}eager PyTorch")
    tops = [
        [
            f"{p:6.1%} {model.config.id2label[int(i)].split(',')[0]}"
            for p, i in zip(*top, strict=True)
        ]
        for top in (ours.softmax(0).topk(5), eager.softmax(0).topk(5))
    ]
    for left, right in zip(*tops, strict=True):
        print(f"{left:<36}{right}")
    difference = float((ours - eager).abs().max())
    print(f"\nLargest difference: {difference:.1e}, in logits of up to {eager.abs().max():.1f}")
    print(f"Time: {seconds * 1000:.0f} ms, with upload and download")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, help="a picture; without one, a drawn clock")
    path = parser.parse_args().image
    try:
        pixels = pixels_of(Image.open(path.expanduser()) if path else drawn_picture())
    except OSError as error:
        sys.exit(f"cannot read the picture '{path}': {error.strerror or 'its format is unknown'}")
    try:
        compare(pixels)
    except (vkd.Error, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
