"""Shows how export grows with a graph's length, and what a file with dynamic sizes costs a run."""

import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import torch

import vkdelegate as vkd
from benchmarks import models
from benchmarks.engines import peak_bytes
from scripts.drivers import software_drivers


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


def export_chain(length: int) -> tuple[float, int]:
    """Seconds, and the growth of peak memory, in a fresh process with a cold shader cache."""
    with tempfile.TemporaryDirectory() as os.environ["VKD_CACHE_DIR"]:
        torch.export.export(Chain(5), (torch.randn(16, 16),))  # PyTorch's own start-up
        start, memory = time.perf_counter(), peak_bytes()
        vkd.export(Chain(length), (torch.randn(16, 16),), require_full=True)
        return time.perf_counter() - start, peak_bytes() - memory


def compare_dynamic() -> None:
    workload = models.minilm()
    dim = torch.export.Dim
    shape = {0: dim("batch", min=1, max=8), 1: dim("length", min=2, max=512)}
    static = vkd.export(workload.model, workload.inputs)
    dynamic = vkd.export(workload.model, models.tokens(2, 16), dynamic_shapes=(shape, shape))
    # Newest first: the libraries that it brings serve the others too, but not vice versa.
    for driver, manifest in reversed(software_drivers().items()):
        os.environ["VK_ICD_FILENAMES"] = str(manifest)
        modules = [vkd.load(program, device=0) for program in (static, dynamic)]
        seconds: list[list[float]] = [[], []]
        for _ in range(12):
            for module, times in zip(modules, seconds, strict=True):
                start = time.process_time()
                module(*workload.inputs)
                times.append(time.process_time() - start)
        fixed, free = (statistics.median(times[1:]) for times in seconds)
        print(f"MiniLM on {driver}: static {fixed:.3f} CPU s, dynamic {free / fixed:.2f}x that")


def main() -> None:
    for length in (500, 5000):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds, nbytes = process.submit(export_chain, length).result()
        print(f"export of {length} operators: {seconds:.1f} s, {nbytes / 1e6:.0f} MB", flush=True)
    compare_dynamic()


if __name__ == "__main__":
    main()
