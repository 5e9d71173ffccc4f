"""Starts each software driver on a phone's target, tunes, and compares that with every target."""

import contextlib
import dataclasses
import os
import tempfile
import timeit

import torch
from torch import nn

import vkdelegate as vkd
from scripts.drivers import drivers_to_test
from vkdelegate.backend.targets import resolve_targets

_TARGETS = ("mobile", "desktop", "lavapipe26", "lavapipe22", "swiftshader", "portable")


def _milliseconds(module: vkd.Module, x: torch.Tensor) -> float:
    with module:
        return 1000 * min(timeit.repeat(lambda: module(x), number=1, repeat=20))


def main() -> None:
    layers = nn.Conv2d(3, 32, 3, 2, 1), nn.Conv2d(32, 64, 3, 2, 1), nn.Conv2d(64, 64, 3, 1, 1)
    body = [each for layer in (*layers, nn.Conv2d(64, 128, 1)) for each in (layer, nn.ReLU())]
    model = nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)).eval()
    x = torch.randn(1, 3, 128, 128)
    # With nothing to suit, a load takes the first that fits.
    targets = [dataclasses.replace(each, suits={}) for each in resolve_targets(_TARGETS)]
    program = vkd.export(model, (x,), targets=targets)
    print("| Driver | Untuned, ms | Best target, ms | Tuned, ms |\n|---|---|---|---|")
    for driver, manifest in reversed(drivers_to_test().items()):
        with tempfile.TemporaryDirectory() as cache:
            os.environ.update(VK_ICD_FILENAMES=str(manifest), VKD_CACHE_DIR=cache, VKD_DEVICE="0")
            times = {}
            for name in _TARGETS:
                with contextlib.suppress(vkd.LoadError):
                    times[name] = _milliseconds(vkd.load(program, target=name), x)
            tuned = _milliseconds(vkd.load(program, tune=True), x)
        print(f"| {driver} | {times[_TARGETS[0]]:.1f} | {min(times.values()):.2f} | {tuned:.2f} |")


if __name__ == "__main__":
    main()
