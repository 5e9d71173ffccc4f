"""Runs whole applications from one file in `vkd-run`, and compares them with eager.

Their weights are random. They need torchvision, diffusers and torchao.
"""

import argparse
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim

import vkdelegate as vkd
from examples import detect, stream_audio
from vkdelegate.edge.torch_private import pytree
from vkdelegate.integrations.detection import nms
from vkdelegate.integrations.vits import Vits

RUNNER = Path(sysconfig.get_path("scripts"), "vkd-run")


@dataclass(frozen=True)
class Application:
    """`tolerance` is relative to each output's largest value."""

    program: vkd.Program
    inputs: Sequence[Tensor]
    expected: Any
    flags: Sequence[str] = ()
    tolerance: float = 1e-3


def _image(*shape: int) -> Tensor:
    return torch.randint(256, shape, dtype=torch.uint8)


def _calibrated(model: nn.Module, *inputs: Tensor) -> nn.Module:
    """With batch norms that keep the signal of random weights from vanishing."""
    for layer in model.eval().modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train().momentum = 1.0
    model(*inputs)
    return model.eval()


def ssdlite() -> Application:
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large as make

    model = make(weights_backbone=None, detections_per_img=20)
    _calibrated(model, _image(8, 3, 320, 320) / 255)
    image = _image(3, 375, 500)
    return Application(detect.export_detector(model), [image], model([image / 255])[0])


class _YoloHead(nn.Module):
    def __init__(self, classes: int = 20) -> None:
        super().__init__()
        widths = zip((3, 16, 32, 64), (16, 32, 64, 64), strict=True)
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.SiLU()) for a, b in widths
        )
        self.head = nn.Conv2d(64, 4 + classes, 1)

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        x, rows = image[None] / 255, []
        for level, stage in enumerate(self.stages, 1):
            x = stage(x)
            if level > 2:
                cells = torch.meshgrid(*map(torch.arange, x.shape[:1:-1]), indexing="xy")
                centres = torch.stack(cells, -1).flatten(0, 1) + 0.5
                raw = self.head(x)[0].flatten(1).T
                corners = centres - raw[:, :2].exp(), centres + raw[:, 2:4].exp()
                rows.append(torch.cat([torch.cat(corners, 1) * 2**level, raw[:, 4:].sigmoid()], 1))
        found = torch.cat(rows)
        scores, labels = found[:, 4:].max(1)
        boxes, scores, labels = (each[scores > 0.7] for each in (found[:, :4], scores, labels))
        kept = nms(boxes, scores, 0.3, labels)[:100]
        return {"boxes": boxes[kept], "scores": scores[kept], "labels": labels[kept]}


def yolo_head() -> Application:
    image = _image(3, 256, 320)
    model = _calibrated(_YoloHead(), image)
    return Application(vkd.export(model, (image,)), [image], model(image))


def speech_enhancer() -> Application:
    model, chunks = stream_audio.Enhancer().eval(), torch.randn(10, 3, stream_audio.HOP)
    program = stream_audio.export_enhancer(model)
    return Application(program, [chunks], torch.stack(list(map(model, chunks))), ["--sequence"])


def vits() -> Application:
    import transformers

    model = transformers.VitsModel(transformers.VitsConfig()).eval()
    tokens, noise = torch.randint(38, (1, 17)), (torch.randn(1, 2, 17), torch.randn(1, 192, 512))
    # Random weights would drive the final tanh to its ends, where any result looks right.
    last, peaks = model.decoder.conv_post, []
    with last.register_forward_hook(lambda _, __, y: peaks.append(y.abs().max())):
        model(tokens)
    last.weight /= peaks[0]
    length = Dim("length", min=1, max=200)
    shapes = {"input_ids": {1: length}, "noise": ({2: length}, None)}
    program = vkd.export(Vits(model, 512), (tokens,), {"noise": noise}, dynamic_shapes=shapes)
    with (
        mock.patch("torch.randn", return_value=noise[0]),
        mock.patch("torch.randn_like", lambda x: noise[1][..., : x.shape[2]]),
    ):
        return Application(program, [tokens, *noise], model(tokens).waveform)


class _Diffusion(nn.Module):
    def __init__(self) -> None:
        import diffusers

        super().__init__()
        self.unet: Any = diffusers.UNet2DModel(
            16,
            4,
            4,
            down_block_types=("DownBlock2D", "AttnDownBlock2D"),
            up_block_types=("AttnUpBlock2D", "UpBlock2D"),
            block_out_channels=(32, 64),
            layers_per_block=1,
        )
        blocks = ("DownEncoderBlock2D",) * 2, ("UpDecoderBlock2D",) * 2
        self.vae: Any = diffusers.AutoencoderKL(3, 3, *blocks, block_out_channels=(32, 32))
        self.scheduler: Any = diffusers.DDIMScheduler()
        self.scheduler.set_timesteps(4)
        self.steps: list[int] = self.scheduler.timesteps.tolist()

    def forward(self) -> tuple[Tensor, Tensor]:
        """The noise too, so that eager can start from the same."""
        noise = torch.randn(1, 4, 16, 16)
        return noise, self.image_from(noise)

    def image_from(self, latents: Tensor) -> Tensor:
        for step in self.steps:
            predicted = self.unet(latents, step).sample
            latents = self.scheduler.step(predicted, step, latents).prev_sample
        return self.vae.decode(latents / self.vae.config.scaling_factor).sample


def diffusion() -> Application:
    model = _Diffusion().eval()
    program = vkd.export(model, ())
    with vkd.load(program) as module:
        module.seed(7)
        noise = module()[0]
    return Application(program, [], (noise, model.image_from(noise)), ["--seed", "7"])


def mobilenet_pt2e() -> Application:
    """A sum that is rounded otherwise moves a code by one, and later layers spread that. So the
    tolerance is what eager's own convolutions differ by, with and without oneDNN."""
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
    from torchvision.models import mobilenet_v2

    image = torch.randn(1, 3, 224, 224)
    model = _calibrated(mobilenet_v2(), torch.randn(8, 3, 224, 224))
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config())
    prepared = prepare_pt2e(torch.export.export(model, (image,)).module(), quantizer)
    prepared(image)
    converted = convert_pt2e(prepared)
    expected = converted(image)
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        spread = float((converted(image) - expected).abs().max() / expected.abs().max())
    return Application(vkd.export(converted, (image,)), [image], expected, tolerance=spread)


APPLICATIONS: dict[str, Callable[[], Application]] = {
    each.__name__: each
    for each in (ssdlite, yolo_head, speech_enhancer, vits, diffusion, mobilenet_pt2e)
}


def error_of(application: Application) -> float:
    """Raises if `vkd-run` refuses the file, as it does one with a host operator."""
    with tempfile.TemporaryDirectory() as name:
        folder, flags = Path(name), list(application.flags)
        application.program.save(folder / "model.vkd")
        for index, tensor in enumerate(application.inputs):
            np.save(path := folder / f"input_{index}.npy", tensor.numpy())
            flags += ["--input", str(path)]
        command = [str(RUNNER), str(folder / "model.vkd"), "--output-dir", name, *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        errors = []
        for index, want in enumerate(pytree.tree_leaves(application.expected)):
            got = torch.from_numpy(np.load(folder / f"output_{index}.npy"))
            if got.shape != want.shape:
                return float("inf")
            errors.append((got - want).abs().max() / want.abs().max())
    return float(torch.stack(errors).max())


def main() -> None:
    parser = argparse.ArgumentParser("python -m conformance.applications", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(APPLICATIONS)}")
    names = parser.parse_args().names or list(APPLICATIONS)
    if unknown := set(names) - APPLICATIONS.keys():
        parser.error(f"there is no application {min(unknown)}")
    failed = []
    for name in names:
        torch.manual_seed(0)
        with torch.no_grad():
            application = APPLICATIONS[name]()
        error = error_of(application)
        print(f"{name}: {error:.0e}, of {application.tolerance:.0e} allowed", flush=True)
        failed += [] if error <= application.tolerance else [name]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
