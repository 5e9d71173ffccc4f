"""Compiles ncnn's and ggml's kernels for a layer."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import xxhash

from benchmarks.compilers.gpus import Gpu
from benchmarks.compilers.lab import FOLDER, HERE, Dispatch, Failure, Lab
from benchmarks.compilers.layers import Layer

PEERS = ("ncnn", "ggml")
_CPU_SECONDS = 300


def _python(lab: Lab) -> Path:
    return (lab.root / "usr/bin/python3").resolve()


def _wheels(lab: Lab) -> Path:
    return lab.root / "own" / _python(lab).name


def prepare(lab: Lab) -> None:
    linked = lab.libraries / "libggml.so", lab.libraries / "libggml-base.so"
    lab.build("ggml_layer.cpp", "ggml_layer", *linked, "-Wl,--allow-shlib-undefined")
    if not (_wheels(lab) / "ncnn").exists():
        platforms = [f"--platform=manylinux{tag}_{lab.machine}" for tag in ("_2_28", "2014")]
        python = f"--python-version={_python(lab).name.removeprefix('python')}"
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "ncnn"]
        subprocess.run([*command, f"--target={_wheels(lab)}", python, *platforms], check=True)


def version(lab: Lab, peer: str) -> str:
    if peer == "ggml":
        return lab.version("libggml0").rpartition("-")[0]
    return next(_wheels(lab).glob("ncnn-*.dist-info")).stem.removeprefix("ncnn-")


def is_compared(peer: str, layer: Layer, gpu: Gpu) -> bool:
    if peer == "ncnn":  # its quantized layers take calibrated int8 activations, which is other work
        return not layer.weights
    # Under qemu, ggml's products of many rows and its attention take many minutes to compile.
    is_small = layer.kind in ("convolution", "depthwise") or (
        layer.sizes[0] == 1 and layer.kind != "attention"
    )
    return is_small or gpu.family.architecture == "amd64"


def _command(
    lab: Lab, peer: str, layer: Layer, precision: str
) -> tuple[Sequence[str | Path], Mapping[str, str]]:
    sizes = list(map(str, layer.sizes))
    if peer == "ncnn":
        environment = {
            "PYTHONHOME": str(lab.root / "usr"),
            "PYTHONPATH": str(_wheels(lab)),
            "NCNN_VULKAN_DRIVER": str(lab.libraries / "libvulkan.so.1"),
        }
        script = HERE / "ncnn_layer.py"
        return [_python(lab), "-SP", script, layer.kind, precision, *sizes], environment
    backend = next(lab.libraries.glob("ggml/*/libggml-vulkan.so"))
    halves = ("GGML_VK_DISABLE_F16", "GGML_VK_DISABLE_COOPMAT", "GGML_VK_DISABLE_COOPMAT2")
    environment = dict.fromkeys(halves, "1") if precision == "fp32" else {}
    words = layer.kind, layer.weights or precision, *sizes
    return [lab.root / "own/ggml_layer", backend, *words], environment


def dispatches(gpu: Gpu, peer: str, layer: Layer, precision: str) -> list[Dispatch]:
    """The answer, or the failure, is kept for as long as the peer and Mesa stay the same."""
    lab = Lab(gpu.family.architecture)
    command, environment = _command(lab, peer, layer, precision)
    source = [
        path.read_text() for path in (*HERE.glob(f"{peer}_layer.*"), HERE / "statistics_layer.cpp")
    ]
    given = (
        gpu,
        command,
        environment,
        source,
        version(lab, peer),
        lab.version("mesa-vulkan-drivers"),
    )
    kept = FOLDER / "listings/peers" / xxhash.xxh3_64_hexdigest(repr(given).encode())
    if not kept.exists():
        try:
            found = lab.run(gpu, command, _CPU_SECONDS, environment)[1]
            answer = json.dumps([(str(d.listing), d.invocations, d.follows_barrier) for d in found])
        except Failure as failure:
            answer = json.dumps(str(failure))
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(answer)
    if isinstance(rows := json.loads(kept.read_text()), str):
        raise Failure(rows)
    return [Dispatch(Path(path), *rest) for path, *rest in rows]
