"""What an export costs in CPU time, in memory and in file size. `benchmarks.scaling` runs these.

Each figure comes from a fresh process with a cold shader cache, and is for the default targets.
"""

import dataclasses
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.export import Dim

import vkdelegate as vkd
from benchmarks import models
from benchmarks.engines import peak_bytes
from benchmarks.language import MODEL
from vkdelegate.integrations.transformers import export, load_model

T = TypeVar("T")


class Chain(torch.nn.Module):
    """Pointwise operators, views, matrix products and softmaxes in turn."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length
        self.weight = torch.nn.Parameter(torch.randn(16, 16))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(self.length // 5):
            x = (x @ self.weight + 1).tanh().softmax(1).t()
        return x


@dataclasses.dataclass(frozen=True)
class Cost:
    seconds: float  # of CPU time, with that of child processes
    peak_bytes: int  # beyond what the process held before


def _cost(work: Callable[[], object]) -> Cost:
    torch.export.export(Chain(5), (torch.randn(16, 16),))  # PyTorch's own start-up
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from the present size
    start, memory = sum(os.times()[:4]), peak_bytes()
    work()
    return Cost(sum(os.times()[:4]) - start, peak_bytes() - memory)


def _export_cost(make: Callable[[], vkd.Program]) -> Cost:
    """With saving the file."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["VKD_CACHE_DIR"] = folder
        return _cost(lambda: make().save(Path(folder, "model.vkd")))


def _in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def _megabytes(nbytes: int) -> str:
    return f"{nbytes / 1e6:.1f} MB"


def _chain_cost(length: int) -> Cost:
    model, x = Chain(length), torch.randn(16, 16)
    return _export_cost(lambda: vkd.export(model, (x,), require_full=True))


def lengths() -> None:
    for length in (500, 5000):
        cost = _in_fresh_process(_chain_cost, length)
        print(
            f"{length} operators: {cost.seconds:.1f} CPU s, {_megabytes(cost.peak_bytes)}",
            flush=True,
        )


def _capture_cost() -> tuple[Cost, list[int]]:
    """Of one dynamic `torch.export` of the language model, and the bytes of each of its weights."""
    model, ids = load_model(MODEL), torch.zeros(1, 8, dtype=torch.int64)
    shapes = {"input_ids": {1: Dim("tokens", min=1, max=512)}, "use_cache": None}
    cost = _cost(
        lambda: torch.export.export(model, (ids,), {"use_cache": False}, dynamic_shapes=shapes)
    )
    return cost, [weight.nbytes for weight in model.parameters()]


def _generation_cost() -> Cost:
    model = load_model(MODEL)
    return _export_cost(lambda: export(model, require_full=True))


def generation() -> None:
    capture, weights = _in_fresh_process(_capture_cost)
    print(
        f"SmolLM2-135M: {_megabytes(sum(weights))} of weights, the largest "
        f"{_megabytes(max(weights))}; one dynamic torch.export takes {capture.seconds:.1f} CPU s",
        flush=True,
    )
    cost = _in_fresh_process(_generation_cost)
    print(
        f"SmolLM2-135M for generation: {cost.seconds:.1f} CPU s, "
        f"{cost.seconds / capture.seconds:.1f}x that; peak memory beyond the model's "
        f"{_megabytes(cost.peak_bytes)}, {cost.peak_bytes / sum(weights):.2f}x the weights, "
        f"{cost.peak_bytes / max(weights):.1f}x the largest",
        flush=True,
    )


def file_size() -> None:
    workload = models.mobilenet_v2()
    weights = sum(weight.nbytes for weight in workload.model.parameters())
    beyond = len(bytes(vkd.export(workload.model, workload.inputs))) - weights
    print(f"MobileNetV2's file beyond its weights: {beyond / 1e6:.2f} MB")


PARTS = {"generation": generation, "lengths": lengths, "file": file_size}
