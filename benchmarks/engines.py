"""The engines that are timed. Each lives in a process of its own, which has its own peak memory."""

import multiprocessing
import os
import re
import signal
import statistics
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

# Seconds for a first run, in which some drivers compile.
PATIENCE = 60
# Seconds of runs in a turn, in which a GPU's clock comes up, or the scheduler wakes more cores.
BURST = 2.0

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


def eager_runner(model: str, device: str) -> Runner:
    import torch

    from benchmarks.models import WORKLOADS

    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    module = WORKLOADS[model]().model.requires_grad_(False).to(device)
    return lambda inputs: module(*(torch.from_numpy(x).to(device) for x in inputs))[0].cpu().numpy()


_runners: list[Runner] = []  # in an engine's process, its one runner


def _open(environment: Mapping[str, str], make: Callable[[], Runner]) -> None:
    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # ncnn lists the device's features
    _runners.append(make())


def _time(inputs: Sequence[Array], seconds: float) -> tuple[Array, float, float]:
    """The medians of as many runs as fill the time."""
    cpu, wall = list[float](), list[float]()
    while not wall or sum(wall) < seconds:
        start = time.process_time(), time.perf_counter()
        result = _runners[0](inputs)
        wall.append(time.perf_counter() - start[1])
        cpu.append(time.process_time() - start[0])
    return result, statistics.median(cpu), statistics.median(wall)


def peak_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) << 10


@dataclass
class Engine:
    """Seconds per run, with upload and download, and the largest error relative to eager's peak."""

    name: str
    inputs: Sequence[Array]
    expected: Array
    environment: Mapping[str, str]
    make: Callable[[], Runner]
    loads: list[float] = field(default_factory=list)
    error: float = 0
    cpu: list[float] = field(default_factory=list)
    wall: list[float] = field(default_factory=list)

    def open(self) -> None:
        """Loads, and runs once, since some drivers compile only then. Both count as the load."""
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch", "transformers", "benchmarks.models"])
        self._process = ProcessPoolExecutor(1, context)
        identity = self._process.submit(os.getpid).result()  # starts the process
        start = time.perf_counter()
        self._process.submit(_open, self.environment, self.make).result()
        try:
            self._process.submit(_time, self.inputs, 0).result(PATIENCE)
        except TimeoutError:
            os.kill(identity, signal.SIGKILL)
            raise RuntimeError(f"its first run takes more than {PATIENCE} s") from None
        self.loads.append(time.perf_counter() - start)

    def run(self) -> None:
        result, cpu, wall = self._process.submit(_time, self.inputs, BURST).result()
        difference = np.abs(result.reshape(self.expected.shape) - self.expected).max()
        self.error = float(np.maximum(self.error, difference / np.abs(self.expected).max()))
        self.cpu.append(cpu)
        self.wall.append(wall)

    def peak_bytes(self) -> int:
        return self._process.submit(peak_bytes).result()

    def close(self) -> None:
        self._process.shutdown()
