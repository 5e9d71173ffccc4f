"""Times vkdelegate beside ncnn's Vulkan back end and eager PyTorch, on each driver present."""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import pnnx
import torch

import vkdelegate as vkd
from benchmarks import engines
from benchmarks.engines import Array, Engine
from benchmarks.models import WORKLOADS, Workload
from scripts.drivers import software_drivers

# Of the largest output. A peer is only held to being recognizably right.
OUR_TOLERANCE, PEER_TOLERANCE = 1e-4, 1e-2


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def environments() -> dict[str, dict[str, str]]:
    """What makes each driver's device the first: the software drivers, and the best real GPU."""
    found = {n: {"VK_ICD_FILENAMES": str(path)} for n, path in software_drivers().items() if path}
    with contextlib.suppress(vkd.Error):
        if vkd.devices()[0].type != "software":
            found[vkd.devices()[0].name] = {}
    return found


def convert(workload: Workload, stem: Path) -> None:
    """Writes our file, with a cold shader cache, and ncnn's two."""
    os.environ["VKD_CACHE_DIR"] = f"{stem}.cache"
    start = time.perf_counter()
    vkd.export(workload.model, workload.inputs, require_full=True).save(f"{stem}.vkd")
    say(f"  exported in {time.perf_counter() - start:.1f} s")
    with torch.no_grad():
        torch.jit.trace(workload.peer_model, workload.peer_inputs).save(f"{stem}.pt")
    shapes = ",".join(str(list(x.shape)).replace(" ", "") for x in workload.peer_inputs)
    command = [pnnx.EXEC_PATH, f"{stem}.pt", f"inputshape={shapes}", "fp16=0"]
    subprocess.run(command, cwd=stem.parent, check=True, capture_output=True)


def best_ncnn(
    workload: Workload, expected: Array, stem: Path, environment: Mapping[str, str]
) -> Engine | None:
    best = None
    for label, options in engines.NCNN_OPTIONS.items():
        engine = Engine(f"ncnn ({label})", [x.numpy() for x in workload.peer_inputs], expected)
        try:
            engine.open(environment, engines.ncnn_runner, stem, options)
            engine.run()
            if min(engine.wall) < 2:  # a short run is easily disturbed
                engine.run()
            say(f"  {engine.name}: {min(engine.wall):.3f} s, error {engine.error:.0e}")
        except RuntimeError as error:
            say(f"  {engine.name} failed: {error}")
        right = engine.wall and engine.error <= PEER_TOLERANCE
        if right and (best is None or min(engine.wall) < min(best.wall)):
            best, engine = engine, best
        if engine is not None:
            engine.close()
    return best


def measure(name: str, workload: Workload, stem: Path, driver: str, runs: int) -> Iterator[str]:
    """One row of the table per engine. The engines take turns."""
    environment = {**environments()[driver], "MESA_SHADER_CACHE_DISABLE": "true"}
    with torch.no_grad():
        expected = workload.model(*workload.inputs)[0].numpy()
    inputs = [x.numpy() for x in workload.inputs]
    ours, eager = Engine("vkdelegate", inputs, expected), Engine("eager PyTorch", inputs, expected)
    ours.open(environment, engines.vkdelegate_runner, Path(f"{stem}.vkd"))
    eager.open({}, engines.eager_runner, name)
    timed = [e for e in (ours, best_ncnn(workload, expected, stem, environment), eager) if e]
    for _ in range(runs):
        for engine in timed:
            engine.run()
            time.sleep(0.1)  # lets the engine's worker threads stop spinning
    if not ours.error <= OUR_TOLERANCE:
        sys.exit(f"{name} on {driver} is wrong: its error is {ours.error:.1e}")
    for engine in timed:
        cpu, wall = statistics.median(engine.cpu[-runs:]), statistics.median(engine.wall[-runs:])
        ratios = cpu / statistics.median(ours.cpu), wall / statistics.median(ours.wall)
        yield (
            f"| {driver} | {name} | {engine.name} | {cpu:.3f} ({ratios[0]:.2f}x) "
            f"| {wall:.3f} ({ratios[1]:.2f}x) | {engine.load_seconds:.1f} "
            f"| {engine.peak_bytes() / 1e6:.0f} | {engine.error:.0e} |"
        )
        engine.close()


def main() -> None:
    drivers = list(environments())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--drivers", nargs="+", choices=drivers, default=drivers)
    parser.add_argument("--runs", type=int, default=7, help="per engine (default: 7)")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    rows: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        for index, name in enumerate(options.models):
            say(f"{name}: converting")
            workload, stem = WORKLOADS[name](), Path(folder, f"model{index}")
            convert(workload, stem)
            for driver in options.drivers:
                say(f"{name} on {driver}")
                rows += measure(name, workload, stem, driver, options.runs)
    print("| Driver | Model | Engine | CPU s (ratio) | Wall s (ratio) | Load s | Peak MB | Error |")
    print("|---" * 8 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
