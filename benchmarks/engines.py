"""The engines that are timed. Each lives in a process of its own, which has its own peak memory."""

import multiprocessing
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Runner = Callable[[Sequence[Array]], Array]

# Each is tried, and the fastest that gives the right result is timed.
NCNN_OPTIONS: dict[str, dict[str, bool]] = {
    "defaults": {},
    "no subgroups": {"use_subgroup_ops": False},
    "no Winograd": {"use_winograd_convolution": False},
}


def vkdelegate_runner(path: Path) -> Runner:
    import vkdelegate as vkd

    module = vkd.load(path, device=0)
    return lambda inputs: np.asarray(module(*inputs)[0])


def ncnn_runner(stem: Path, options: Mapping[str, bool]) -> Runner:
    import ncnn

    if ncnn.get_gpu_count() == 0:
        raise RuntimeError("ncnn finds no Vulkan device")
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    halves = ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_packed", "bf16_storage")
    for name, value in {**{f"use_{half}": False for half in halves}, **options}.items():
        setattr(net.opt, name, value)
    net.set_vulkan_device(0)
    if net.load_param(f"{stem}.ncnn.param") or net.load_model(f"{stem}.ncnn.bin"):
        raise RuntimeError("ncnn cannot load the converted model")

    def run(inputs: Sequence[Array]) -> Array:
        with net.create_extractor() as extractor:
            for index, array in enumerate(inputs):
                extractor.input(f"in{index}", ncnn.Mat(array[0]).clone())  # it has no batch axis
            return np.array(extractor.extract("out0")[1])

    return run


def eager_runner(model: str) -> Runner:
    import torch

    from benchmarks.models import WORKLOADS

    module = WORKLOADS[model]().model.requires_grad_(False)
    return lambda inputs: np.asarray(module(*map(torch.from_numpy, inputs))[0])


_runners: list[Runner] = []  # in an engine's process, its one runner


def _open(environment: Mapping[str, str], make: Callable[..., Runner], *args: Any) -> None:
    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # ncnn lists the device's features
    _runners.append(make(*args))


def _time(inputs: Sequence[Array]) -> tuple[Array, float, float]:
    cpu, wall = time.process_time(), time.perf_counter()
    result = _runners[0](inputs)
    return result, time.process_time() - cpu, time.perf_counter() - wall


def peak_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) << 10


@dataclass
class Engine:
    """Seconds per run, with upload and download, and the largest error relative to eager's peak."""

    name: str
    inputs: Sequence[Array]
    expected: Array
    load_seconds: float = 0
    error: float = 0
    cpu: list[float] = field(default_factory=list)
    wall: list[float] = field(default_factory=list)

    def open(self, environment: Mapping[str, str], make: Callable[..., Runner], *args: Any) -> None:
        """Loads, and runs once, since some drivers compile only then. Both count as the load."""
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._process.submit(peak_bytes).result()  # starts the process
        start = time.perf_counter()
        self._process.submit(_open, environment, make, *args).result()
        self._process.submit(_time, self.inputs).result()
        self.load_seconds = time.perf_counter() - start

    def run(self) -> None:
        result, cpu, wall = self._process.submit(_time, self.inputs).result()
        difference = np.abs(result.reshape(self.expected.shape) - self.expected).max()
        self.error = float(np.maximum(self.error, difference / np.abs(self.expected).max()))
        self.cpu.append(cpu)
        self.wall.append(wall)

    def peak_bytes(self) -> int:
        return self._process.submit(peak_bytes).result()

    def close(self) -> None:
        self._process.shutdown()
