"""Times vkdelegate beside the Vulkan back ends of ncnn and IREE, and eager PyTorch, on each driver.

The results go into docs/performance.md and its chart.
"""

import argparse
import contextlib
import functools
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import vkdelegate as vkd
from benchmarks import engines, iree_peer, report
from benchmarks.engines import ALL_WORKLOADS, Engine
from benchmarks.models import WORKLOADS, Workload
from benchmarks.report import Row
from scripts.drivers import software_drivers
from vkdelegate.tools.commands.arguments import positive
from vkdelegate.tools.console import say

# Of the largest output. A peer is only held to being recognizably right.
OUR_TOLERANCE, PEER_TOLERANCE = 1e-4, 1e-2
# A slow engine takes no more turns once its runs add up to this many seconds.
ENOUGH = 10
# On these, ncnn needs minutes for one run of the further models.
SLOW = ("lavapipe", "swiftshader")
PEERS = ("ncnn", "IREE", "eager")


def environments() -> dict[str, dict[str, str]]:
    """What makes each driver's device the first: the software drivers, and the best real GPU."""
    found = {n: {"VK_ICD_FILENAMES": str(path)} for n, path in software_drivers().items() if path}
    with contextlib.suppress(vkd.Error):
        if vkd.devices()[0].type != "software":
            found[vkd.devices()[0].name] = {}
    return found


def export(workload: Workload, stem: Path) -> None:
    """Writes our file, with a cold shader cache."""
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, VKD_CACHE_DIR=cache):
        start = time.perf_counter()
        vkd.export(workload.model, workload.inputs, require_full=True).save(f"{stem}.vkd")
    say(f"  exported in {time.perf_counter() - start:.1f} s")


def convert(workload: Workload, stem: Path, peers: Sequence[str]) -> None:
    """Writes those of the peers' files that are not there."""
    tried = any(Path(f"{stem}.{suffix}").exists() for suffix in ("vmfb", "failure"))
    if "IREE" in peers and importlib.util.find_spec("iree") and not tried:
        iree_peer.convert(workload.peer_model, workload.peer_inputs, Path(f"{stem}.vmfb"))
    if "ncnn" in peers and not Path(f"{stem}.ncnn.bin").exists():
        # Loading then fails, which the table notes.
        with contextlib.suppress(subprocess.CalledProcessError):
            engines.convert_for_ncnn(workload, stem)


def best_of(candidates: Iterable[Engine]) -> Engine | str:
    """The fastest that gives the right result, still open; or else what went wrong."""
    best, fault = None, ""
    for engine in candidates:
        try:
            engine.open()
            engine.run()
            say(f"  {engine.name}: {engine.wall[0] * 1e3:.2f} ms, error {engine.error:.0e}")
            fault = f"its result is off by {engine.error:.0e}"
        except Exception as error:
            fault = "it crashes" if isinstance(error, BrokenExecutor) else str(error)
            say(f"  {engine.name} failed: {fault}")
        right = engine.wall and engine.error <= PEER_TOLERANCE
        if right and (best is None or engine.wall[0] < best.wall[0]):
            best, engine = engine, best
        if engine is not None:
            engine.close()
    return best or fault


def measure(
    name: str, workload: Workload, stem: Path, driver: str, runs: int, peers: Sequence[str]
) -> Iterator[Row]:
    """One row of the table per engine. The engines take turns."""
    environment = environments()[driver]
    with torch.no_grad():
        expected = workload.model(*workload.inputs)[0].numpy()

    def engine(label: str, inputs: Sequence[torch.Tensor], make: Any, *args: Any) -> Engine:
        arrays, own = [x.numpy() for x in inputs], engines.with_own_caches(environment, stem.parent)
        return Engine(label, arrays, expected, own, functools.partial(make, *args))

    beside = "cuda" if not environment and torch.cuda.is_available() else "cpu"
    families = [
        [engine(report.OURS, workload.inputs, engines.vkdelegate_runner, Path(f"{stem}.vkd"))],
        [
            engine(f"ncnn ({label})", workload.peer_inputs, engines.ncnn_runner, stem, options)
            for label, options in engines.NCNN_OPTIONS.items()
        ],
        [engine("IREE", workload.peer_inputs, iree_peer.runner, Path(f"{stem}.vmfb"))],
        [engine(f"eager {beside.upper()}", workload.inputs, engines.eager_runner, name, beside)],
    ]
    timed = []
    for family in (f for f in families if f[0].name.split()[0] in (report.OURS, *peers)):
        if isinstance(best := best_of(family), Engine):
            timed.append(best)
        else:
            yield Row.failure(driver, name, family[0].name, best)
    for each in timed:
        each.close()
        each.open()
    for _ in range(runs):
        for each in (engine for engine in timed if sum(engine.wall) < ENOUGH):
            each.run()
            time.sleep(0.1)  # lets the engine's worker threads stop spinning
    if timed[0].name != report.OURS or not timed[0].error <= OUR_TOLERANCE:
        sys.exit(f"{name} on {driver} failed, or its result is wrong")
    for each in timed:
        wall, cpu = (statistics.median(times) * 1e3 for times in (each.wall, each.cpu))
        cold, warm = each.loads
        yield Row(
            driver, name, each.name, wall, cpu, cold, warm, each.peak_bytes() / 1e6, each.error
        )
        each.close()


def main() -> None:
    drivers = list(environments())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=ALL_WORKLOADS, default=list(ALL_WORKLOADS))
    parser.add_argument("--drivers", nargs="*", choices=drivers, default=drivers)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--runs", type=positive, default=5, help="turns per engine (default: 5)")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the peers' models")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for name in options.models:
            workload, stem = ALL_WORKLOADS[name](), folder / name.replace("-", "_")
            say(f"{name}: converting")
            export(workload, stem)
            convert(workload, stem, options.peers)
            for driver in (d for d in options.drivers if name in WORKLOADS or d not in SLOW):
                say(f"{name} on {driver}")
                rows = measure(name, workload, stem, driver, options.runs, options.peers)
                report.publish(list(rows))
    if options.drivers:
        print(report.publish([]))


if __name__ == "__main__":
    main()
