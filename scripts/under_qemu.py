"""Runs a model with the aarch64 build of vkd-run, under qemu-user, and compares it with eager."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import vkdelegate as vkd


def main(runner: str, root: str) -> int:
    torch.manual_seed(0)
    features = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.MaxPool2d(2))
    model = nn.Sequential(features, nn.Flatten(), nn.Linear(8 * 7 * 7, 10), nn.Softmax(1)).eval()
    x = torch.randn(2, 3, 16, 16)
    driver = next(Path(root).resolve().glob("usr/share/vulkan/icd.d/lvp_icd*.json"))
    command = ["qemu-aarch64", "-L", root, "-E", f"VK_ICD_FILENAMES={driver}", runner]
    with tempfile.TemporaryDirectory() as folder:
        vkd.export(model, (x,), require_full=True).save(f"{folder}/model.vkd")
        np.save(f"{folder}/x.npy", x.numpy())
        np.save(f"{folder}/y.npy", model(x).detach().numpy())
        command += [f"{folder}/model.vkd", "--input", f"{folder}/x.npy", "--device", "0"]
        command += ["--expect", f"{folder}/y.npy", "--atol", "1e-6", "--repeat", "1"]
        return subprocess.run(command).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
