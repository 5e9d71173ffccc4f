"""Shows how export grows with a graph's length, what a file with dynamic sizes costs a run, and
how a transposed convolution's time grows with its stride."""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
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


def compare_lengths() -> None:
    for length in (500, 5000):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds, nbytes = process.submit(export_chain, length).result()
        print(f"export of {length} operators: {seconds:.1f} s, {nbytes / 1e6:.0f} MB", flush=True)


def cpu_seconds(
    programs: Sequence[vkd.Program], inputs: Sequence[torch.Tensor]
) -> Iterator[tuple[str, list[float]]]:
    """For each software driver, the median time of each program. They take turns."""
    # Newest first: the libraries that it brings serve the others too, but not vice versa.
    for driver, manifest in reversed(software_drivers().items()):
        os.environ["VK_ICD_FILENAMES"] = str(manifest)
        modules = [vkd.load(program, device=0) for program in programs]
        seconds: list[list[float]] = [[] for _ in programs]
        for _ in range(12):
            for module, times in zip(modules, seconds, strict=True):
                start = time.process_time()
                module(*inputs)
                times.append(time.process_time() - start)
        yield driver, [statistics.median(times[1:]) for times in seconds]


def compare_dynamic() -> None:
    workload = models.minilm()
    dim = torch.export.Dim
    shape = {0: dim("batch", min=1, max=8), 1: dim("length", min=2, max=512)}
    static = vkd.export(workload.model, workload.inputs)
    dynamic = vkd.export(workload.model, models.tokens(2, 16), dynamic_shapes=(shape, shape))
    for driver, (fixed, free) in cpu_seconds([static, dynamic], workload.inputs):
        print(f"MiniLM on {driver}: static {fixed:.3f} CPU s, dynamic {free / fixed:.2f}x that")


def compare_strides() -> None:
    """A vocoder's upsampling layer, whose kernel is twice its stride, on one input."""
    inputs = (torch.randn(1, 128, 256),)
    for name, outputs, groups in (("dense", 64, 1), ("depthwise", 128, 128)):
        layers = (
            torch.nn.ConvTranspose1d(128, outputs, 2 * stride, stride, stride // 2, groups=groups)
            for stride in (2, 20)
        )
        programs = [vkd.export(layer.eval(), inputs, require_full=True) for layer in layers]
        for driver, (short, long) in cpu_seconds(programs, inputs):
            print(
                f"{name} transposed convolution on {driver}: stride 2 {1000 * short:.1f} CPU ms, "
                f"stride 20 {long / short:.1f}x that"
            )


def main() -> None:
    parts = {"lengths": compare_lengths, "dynamic": compare_dynamic, "strides": compare_strides}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
