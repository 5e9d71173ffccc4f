"""The peak memory of vkd-run on ResNet-50, over that on a one-operator model, with warm caches."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import vkdelegate as vkd
from benchmarks.models import resnet50
from scripts.drivers import drivers_to_test

_RUNNER = Path(sys.executable).parent / "vkd-run"


def _peak(model: Path) -> int:
    """In bytes. GNU time measures, since a child of this process would inherit its peak."""
    command: list[str | Path] = ["time", "--format=%M", _RUNNER, model]
    command += ["--input", model.with_suffix(".npy"), "--output-dir", model.parent / "out"]
    for _ in ("cold", "warm"):
        process = subprocess.run(command, capture_output=True, text=True, check=True)
    return int(process.stderr.split()[-1]) * 1024


def _save(model: torch.nn.Module, x: torch.Tensor, path: Path) -> vkd.Program:
    program = vkd.export(model, (x,))
    program.save(path)
    np.save(path.with_suffix(".npy"), x.numpy())
    return program


def main() -> None:
    workload = resnet50()
    os.environ["VKD_DEVICE"] = "0"
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.vkd"), Path(folder, "large.vkd")
        _save(torch.nn.ReLU(), torch.ones(64), small)
        arena = _save(workload.model, workload.inputs[0], large).arena_bytes
        print(f"In MB; the arena is {arena / 1e6:.1f}.")
        print("| | One operator | ResNet-50 | Difference | Weights | Goal |\n" + "|---" * 6 + "|")
        ask = "import sys, vkdelegate as v; print(v.load(sys.argv[1]).statistics().constant_bytes)"
        for name, manifest in drivers_to_test().items():
            os.environ["VK_ICD_FILENAMES"] = str(manifest)
            base, peak = _peak(small), _peak(large)
            weights = int(subprocess.check_output([sys.executable, "-c", ask, large]))
            row = (base, peak, peak - base, weights, 1.25 * weights + arena)
            print(f"| {name} |", " | ".join(f"{nbytes / 1e6:.1f}" for nbytes in row), "|")


if __name__ == "__main__":
    main()
