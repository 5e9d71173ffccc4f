"""Measures SmolLM2 at each width of its weights, on the first device that Vulkan lists."""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
import transformers

import vkdelegate as vkd
from benchmarks.engines import peak_bytes
from vkdelegate.integrations.own_target import own_target
from vkdelegate.integrations.transformers import export, generate, load_model

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WIDTHS = {"fp32": None, "int8": "int8", "int4": "int4"}
PROMPT, GENERATED = 64, 8
WINDOWS, WINDOW = 4, 512


def _text() -> torch.Tensor:
    """From the language reference that comes with Python."""
    text = "".join(topics[name] for name in ("execmodel", "objects", "exceptions", "assignment"))
    ids = transformers.AutoTokenizer.from_pretrained(MODEL)(" ".join(text.split())).input_ids
    return torch.tensor(ids[: WINDOWS * WINDOW]).view(WINDOWS, 1, WINDOW)


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _export(width: str, path: Path) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as os.environ["VKD_CACHE_DIR"]:
        start = time.perf_counter()
        export(MODEL, weights=WIDTHS[width], require_full=True).save(path)
    return time.perf_counter() - start, peak_bytes()


def sizes(folder: Path, widths: Sequence[str]) -> None:
    """Each export is for every target, in a fresh process with a cold shader cache."""
    _row("Weights", "Export s", "Peak MB", "File MB", "Weights on the device, MB")
    for width in widths:
        path = folder / f"{width}.vkd"
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds, peak = process.submit(_export, width, path).result()
        with vkd.load(path, 0) as module:
            counts = peak, path.stat().st_size, module.statistics().constant_bytes
        _row(width, f"{seconds:.0f}", *(f"{count / 1e6:.0f}" for count in counts))


def quality(_: Path, widths: Sequence[str]) -> None:
    """Of the model as it is, which gives the logits at every position."""
    model, windows = load_model(MODEL), _text()

    def perplexity(run: Any) -> float:
        pairs = ((run(ids, use_cache=False).logits[0, :-1], ids[0, 1:]) for ids in windows)
        return float(
            torch.stack([torch.nn.functional.cross_entropy(*p) for p in pairs]).mean().exp()
        )

    _row("Weights", "Precision", "Activations", "Target", "Perplexity", "Over eager's")
    eager = perplexity(model.requires_grad_(False))
    _row("eager", *"---", f"{eager:.3f}", "-")
    for width in widths:
        # lavapipe 26 can run a phone's kernels.
        ways = [("fp32", None, own_target("0", "fp32")), ("fp16", None, "mali")]
        for precision, activations, target in ways + [("fp16", "int8", "mali-int8")] * (
            width != "fp32"
        ):
            options: dict[str, Any] = {"precision": precision, "activations": activations}
            options |= {"weights": WIDTHS[width], "targets": target, "require_full": True}
            program = vkd.export(model, (windows[0],), {"use_cache": False}, **options)
            with vkd.load(program, 0, target=target) as module:
                ours = perplexity(module)
            change = f"{ours / eager - 1:+.2%}"
            _row(width, precision, activations or "-", target, f"{ours:.3f}", change)


def rates(
    module: vkd.Module, prompt: int = PROMPT, generated: int = GENERATED
) -> tuple[float, float]:
    """Tokens per second. As in llama-bench, the decoding starts from an empty cache."""
    found = []
    for length, count in ((prompt, 1), (1, generated)):
        module.reset()
        start = time.perf_counter()
        list(generate(module, np.arange(length) + 1000, count))
        found.append(length * count / (time.perf_counter() - start))
    return found[0], found[1]


def speed(folder: Path, widths: Sequence[str]) -> None:
    """A rate is the median of three runs before llama-bench's and three after it."""
    from benchmarks import llama_cpp

    if not (folder / "int4.gguf").exists():
        llama_cpp.convert(load_model(MODEL), folder)
    _row(
        "Weights",
        "Prompt, tokens/s",
        "llama.cpp",
        "Ratio",
        "Decode, tokens/s",
        "llama.cpp",
        "Ratio",
    )
    for width in widths:
        with vkd.load(folder / f"{width}.vkd", 0) as module:
            rates(module, 2, 2)
            ours = [rates(module) for _ in range(3)]
            software = module.device.type == "software"
            theirs = llama_cpp.rates(folder / f"{width}.gguf", PROMPT, GENERATED, software)
            ours += [rates(module) for _ in range(3)]
        pairs = zip(np.median(ours, 0), theirs, strict=True)
        _row(width, *(cell for a, b in pairs for cell in (f"{a:.1f}", f"{b:.1f}", f"{a / b:.1f}x")))


def growth(_: Path, widths: Sequence[str]) -> None:
    """The time of the token at position 32."""
    options: dict[str, Any] = {"weights": WIDTHS[widths[-1]], "targets": own_target("0", "fp32")}
    modules = {n: vkd.load(export(MODEL, max_length=n, **options), 0) for n in (256, 4096)}
    seconds: dict[int, list[float]] = {length: [] for length in modules}
    for _turn in range(9):
        for length, module in modules.items():
            module.reset()
            list(generate(module, np.arange(31), 2))
            start = time.perf_counter()
            module(np.array([[32]]))
            seconds[length].append(time.perf_counter() - start)
    _row("Weights", *(f"ms with a cache of {length}" for length in modules))
    _row(widths[-1], *(f"{statistics.median(each) * 1e3:.1f}" for each in seconds.values()))


def main() -> None:
    parts = {part.__name__: part for part in (sizes, speed, quality, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--weights", nargs="+", choices=WIDTHS, default=list(WIDTHS))
    parser.add_argument(
        "--keep",
        type=Path,
        default=Path("build/language"),
        help="a folder for what `sizes` exports and `speed` runs",
    )
    options = parser.parse_args()
    options.keep.mkdir(parents=True, exist_ok=True)
    for name in options.parts:
        parts[name](options.keep, options.weights)
        print()


if __name__ == "__main__":
    main()
