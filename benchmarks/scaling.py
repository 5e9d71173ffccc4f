"""Shows what an export costs, what a file with dynamic sizes costs a run, and how a transposed
convolution's time grows with its stride."""

import argparse
import os
import statistics
import time
from collections.abc import Iterator, Sequence

import torch

import vkdelegate as vkd
from benchmarks import export_cost, models
from scripts.drivers import software_drivers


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
    parts = {**export_cost.PARTS, "dynamic": compare_dynamic, "strides": compare_strides}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+")
    for name in parser.parse_args().only or parts:
        parts[name]()


if __name__ == "__main__":
    main()
