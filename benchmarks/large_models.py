"""Exports a large model from its folder, and runs the file with `vkd-run`."""

import multiprocessing
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

import vkdelegate as vkd
from benchmarks.engines import error_of
from vkdelegate.integrations.transformers import export
from vkdelegate.integrations.transformers.models import exportable

_TOKENS = np.arange(1000, 1008)[None]


def _export(source: str | Path, weights: str | None, path: Path) -> None:
    export(source, weights=weights, require_full=True).save(path)


def _private_bytes(process: int | None) -> int:
    """Those that no file backs, which the system cannot take back."""
    status = Path(f"/proc/{process}/status").read_text()
    return sum(map(int, re.findall(r"(?:RssAnon|RssShmem|VmSwap):\s*(\d+) kB", status))) << 10


def export_apart(source: str | Path, weights: str | None, path: Path) -> tuple[float, int]:
    """For every target, in a fresh process. Gives its seconds, and its peak of private memory."""
    spawning, start, peak = multiprocessing.get_context("spawn"), time.perf_counter(), 0
    process = spawning.Process(target=_export, args=(source, weights, path))
    process.start()
    while process.is_alive():
        peak = max(peak, _private_bytes(process.pid))
        process.join(0.01)
    if process.exitcode:
        raise RuntimeError(f"the export of {source} ended with {process.exitcode}")
    return time.perf_counter() - start, peak


def error_from_c(source: str | Path, path: Path) -> float:
    """Of the logits after a short prompt, over the largest of eager's in float32."""
    np.save(tokens := path.with_name("tokens.npy"), _TOKENS)
    runner, outputs = Path(sys.executable).with_name("vkd-run"), path.with_name("outputs")
    subprocess.run([runner, path, "--input", tokens, "--output-dir", outputs], check=True)
    with torch.no_grad():
        model = exportable(source, vkd.VulkanPartitioner(), None, None)
        expected = model(torch.from_numpy(_TOKENS), logits_to_keep=1).logits[0]
    return error_of(np.load(outputs / "output_0.npy"), expected.numpy())
