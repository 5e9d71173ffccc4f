"""Further kinds of model for `make bench`, with random weights."""

import itertools
from collections.abc import Callable

import torch
import torch.nn.functional as F
import transformers
from torch import nn

from benchmarks.models import FirstOutput, Workload, with_statistics


def _workload(model: nn.Module, *shape: int) -> Workload:
    """`model` gives a sequence, of which the first is compared."""
    inputs = (torch.randn(shape),)
    return Workload(model.eval(), inputs, FirstOutput(model).eval(), inputs)


def _layer(inputs: int, outputs: int, size: int, stride: int, activation: nn.Module) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation)


class _UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()

        def twice(a: int, b: int) -> nn.Module:
            return nn.Sequential(_layer(a, b, 3, 1, nn.ReLU()), _layer(b, b, 3, 1, nn.ReLU()))

        rising = list(itertools.pairwise(reversed(widths)))
        self.down = nn.ModuleList(twice(a, b) for a, b in itertools.pairwise((3, *widths)))
        self.up = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, 2) for a, b in rising)
        self.join = nn.ModuleList(twice(a, b) for a, b in rising)
        self.head = nn.Conv2d(widths[0], 4, 1)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor]:
        skips: list[torch.Tensor] = []
        for stage in self.down:
            skips.append(stage(F.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for up, join in zip(self.up, self.join, strict=True):
            x = join(torch.cat([skips.pop(), up(x)], 1))
        return (self.head(x),)


def _silu(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
    return _layer(inputs, outputs, size, stride, nn.SiLU())


class _Partial(nn.Module):
    """Half of the channels go through residual blocks, and all steps are joined."""

    def __init__(self, inputs: int, outputs: int, count: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.first, self.last = _silu(inputs, outputs), _silu((2 + count) * half, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(_silu(half, half, 3), _silu(half, half, 3)) for _ in range(count)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        joined: torch.Tensor = self.last(torch.cat(parts, 1))
        return joined


class _Detector(nn.Module):
    """One stage, in the manner and size of a nano YOLO: 4 box values and 80 scores per place."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = _silu(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(_silu(n, 2 * n, 3, 2), _Partial(2 * n, 2 * n, count))
            for n, count in ((16, 1), (32, 2), (64, 2), (128, 1))
        )
        self.squeeze, self.pooled = _silu(256, 128), _silu(512, 256)
        self.neck = nn.ModuleList([_Partial(384, 128), _Partial(192, 64)])
        self.heads = nn.ModuleList(
            nn.Sequential(_silu(n, 80, 3), _silu(80, 80, 3), nn.Conv2d(80, 84, 1))
            for n in (256, 128, 64)
        )

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor]:
        features = [self.stem(x)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        pools = [self.squeeze(features.pop())]
        for _ in range(3):
            pools.append(F.max_pool2d(pools[-1], 5, 1, 2))
        levels = [self.pooled(torch.cat(pools, 1))]
        for join in self.neck:
            larger = F.interpolate(levels[-1], scale_factor=2.0)
            levels.append(join(torch.cat([larger, features.pop()], 1)))
        found = [head(level).flatten(2) for head, level in zip(self.heads, levels, strict=True)]
        return (torch.cat(found, 2).sigmoid(),)


class _Vocoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        config = transformers.SpeechT5HifiGanConfig(normalize_before=False)
        self.model = transformers.SpeechT5HifiGan(config)
        for layer in self.modules():
            if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d):
                layer.reset_parameters()  # its own are so small that no signal passes

    def forward(self, mel: torch.Tensor) -> tuple[torch.Tensor]:
        return (self.model(mel),)


def convnext() -> Workload:
    torch.manual_seed(0)
    config = transformers.ConvNextConfig(layer_scale_init_value=0.5)
    config.num_labels = 1000
    return _workload(transformers.ConvNextForImageClassification(config), 1, 3, 224, 224)


def unet() -> Workload:
    torch.manual_seed(0)
    return _workload(with_statistics(_UNet()), 1, 3, 256, 256)


def detector() -> Workload:
    torch.manual_seed(0)
    return _workload(with_statistics(_Detector()), 1, 3, 416, 416)


def vocoder() -> Workload:
    """HiFi-GAN, for half a second of speech."""
    torch.manual_seed(0)
    return _workload(_Vocoder(), 1, 32, 80)


def whisper_encoder() -> Workload:
    """That of whisper-tiny, for 30 seconds."""
    torch.manual_seed(0)
    return _workload(transformers.WhisperModel(transformers.WhisperConfig()).encoder, 1, 80, 3000)


MORE_WORKLOADS: dict[str, Callable[[], Workload]] = {
    "ConvNeXt-T": convnext,
    "U-Net": unet,
    "Detector": detector,
    "HiFi-GAN": vocoder,
    "Whisper-encoder": whisper_encoder,
}
