"""Measures language models at each width of their weights, on the first Vulkan device."""

import argparse
import collections
import os
import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers

import vkdelegate as vkd
from benchmarks import large_models, random_models
from benchmarks.compilers.plan import plan_of
from vkdelegate.integrations.own_target import own_target
from vkdelegate.integrations.transformers import export, generate, load_model
from vkdelegate.integrations.transformers.calibration import windows_of
from vkdelegate.integrations.transformers.models import exportable
from vkdelegate.program.container import Reader
from vkdelegate.stages import capture

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WIDTHS = {"fp32": None, "int8": "int8", "int4": "int4"}
PROMPT, GENERATED = 64, 8
WINDOWS, WINDOW = 4, 512
# Topics of the language reference that comes with Python.
SCORED = ("execmodel", "objects", "exceptions", "assignment")
CALIBRATING = ("types", "compound", "specialnames", "formatstrings", "debugger", "calls")


def _calibration_text() -> str:
    """Topics quote each other, so any paragraph that has eight words in a row from the scored text
    is left out."""

    def phrases(text: str) -> set[tuple[str, ...]]:
        words = text.split()
        return {tuple(words[n : n + 8]) for n in range(len(words) - 7)}

    scored = phrases("".join(topics[name] for name in SCORED))
    paragraphs = (each for name in CALIBRATING for each in topics[name].split("\n\n"))
    return " ".join(" ".join(p for p in paragraphs if scored.isdisjoint(phrases(p))).split())


def _text(other: str | None = None) -> torch.Tensor:
    text = other or "".join(topics[name] for name in SCORED)
    ids = transformers.AutoTokenizer.from_pretrained(MODEL)(" ".join(text.split())).input_ids
    return torch.tensor(ids[: WINDOWS * WINDOW]).view(WINDOWS, 1, WINDOW)


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


@dataclass(frozen=True)
class Case:
    model: str  # "smollm2", or one of the shapes
    width: str
    folder: Path  # the model's own

    @property
    def source(self) -> str | Path:
        if self.model not in random_models.SHAPES:
            return MODEL
        return random_models.write(random_models.SHAPES[self.model](), self.folder / "weights")

    @property
    def program(self) -> Path:
        return self.folder / f"{self.width}.vkd"


def _widths(cases: Sequence[Case]) -> list[str]:
    return list(dict.fromkeys(case.width for case in cases))


def sizes(cases: Sequence[Case]) -> None:
    """Each export is for every target, in a fresh process with a cold shader cache."""
    _row("Model", "Weights", "Export s", "Private MB", "File MB", "On the device, MB", "Error")
    for case in cases:
        with tempfile.TemporaryDirectory() as cache:
            weights, cold = WIDTHS[case.width], {"VKD_CACHE_DIR": cache}
            with mock.patch.dict(os.environ, cold):
                seconds, peak = large_models.export_apart(case.source, weights, case.program)
        with vkd.load(case.program, 0) as module:
            counts = peak, case.program.stat().st_size, module.statistics().constant_bytes
        error = large_models.error_from_c(case.source, case.program)
        megabytes = (f"{count / 1e6:.0f}" for count in counts)
        _row(case.model, case.width, f"{seconds:.0f}", *megabytes, f"{error:.0e}")


def _perplexity(run: Any, windows: torch.Tensor) -> float:
    with torch.no_grad():
        pairs = ((run(ids, use_cache=False).logits[0, :-1], ids[0, 1:]) for ids in windows)
        losses = [torch.nn.functional.cross_entropy(*pair) for pair in pairs]
    return float(torch.stack(losses).mean().exp())


def quality(cases: Sequence[Case]) -> None:
    """Of SmolLM2 as it is, which gives the logits at every position."""
    model, windows = load_model(MODEL), _text()
    _row("Weights", "Precision", "Activations", "Target", "Perplexity", "Over eager's")
    eager = _perplexity(model, windows)
    _row("eager", *"---", f"{eager:.3f}", "-")
    for width in _widths(cases):
        # lavapipe 26 can run a phone's kernels.
        ways = [("fp32", None, own_target("0", "fp32")), ("fp16", None, "mali")]
        for precision, activations, target in ways + [("fp16", "int8", "mali-int8")] * (
            width != "fp32"
        ):
            options: dict[str, Any] = {"precision": precision, "activations": activations}
            options |= {"weights": WIDTHS[width], "targets": target, "require_full": True}
            program = vkd.export(model, (windows[0],), {"use_cache": False}, **options)
            with vkd.load(program, 0, target=target) as module:
                ours = _perplexity(module, windows)
            change = f"{ours / eager - 1:+.2%}"
            _row(width, precision, activations or "-", target, f"{ours:.3f}", change)


def calibration(_: Sequence[Case]) -> None:
    """SmolLM2's int4 on the device, beside the values of llama.cpp's formats in eager. Its
    importance matrix comes from the tokens that calibrate ours."""
    from benchmarks import llama_cpp

    model, text = load_model(MODEL), _calibration_text()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    scored = _text(), _text((Path(__file__).parent.parent / "LICENSE").read_text())
    eager = [_perplexity(model, windows) for windows in scored]

    def row(name: str, run: Any, nbytes: int) -> None:
        found = [_perplexity(run, windows) for windows in scored]
        cells = (f"{a:.3f} ({a / b - 1:+.1%})" for a, b in zip(found, eager, strict=True))
        _row(name, f"{nbytes / 1e6:.1f}", *cells)

    _row("Weights", "MB", "Perplexity on text of that kind", "On the Apache License")
    _row("eager", "-", *(f"{each:.3f}" for each in eager))
    for name, given in (("int4", None), ("int4, calibrated", text)):
        target = own_target("0")
        partitioner = vkd.VulkanPartitioner(weights="int4", targets=target, require_full=True)
        wide = exportable(model, partitioner, given, tokenizer)
        edge = vkd.to_edge(capture(wide, (scored[0][0],), {"use_cache": False}, None))
        with vkd.load(edge.to_backend(partitioner).to_program(), 0) as module:
            row(name, module, module.statistics().constant_bytes)
    importance = llama_cpp.importance_of(model, windows_of(text, tokenizer, model))
    with tempfile.TemporaryDirectory() as folder:
        llama_cpp.convert(model, Path(folder), ())
        for name, matrix in (("Q4_K_M", None), ("Q4_K_M, with an importance matrix", importance)):
            row(name, *llama_cpp.in_format(model, Path(folder), "Q4_K_M", matrix))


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


def speed(cases: Sequence[Case]) -> None:
    """A rate is the median of three runs before llama-bench's and three after it."""
    from benchmarks import llama_cpp

    peer = "llama.cpp", "Ratio"
    _row("Model", "Weights", "Prompt, tokens/s", *peer, "Decode, tokens/s", *peer)
    for case in cases:
        if not (converted := case.program.with_suffix(".gguf")).exists():
            llama_cpp.convert(load_model(case.source), case.folder)
        with vkd.load(case.program, 0) as module:
            rates(module, 2, 2)
            ours = [rates(module) for _ in range(3)]
            theirs = llama_cpp.rates(converted, PROMPT, GENERATED, module.device.type == "software")
            ours += [rates(module) for _ in range(3)]
        pairs = zip(np.median(ours, 0), theirs, strict=True)
        cells = (cell for a, b in pairs for cell in (f"{a:.3g}", f"{b:.3g}", f"{a / b:.1f}x"))
        _row(case.model, case.width, *cells)


def _submissions(module: vkd.Module, count: int) -> int:
    module.reset()
    before = module.statistics().submissions
    list(generate(module, [1000], count))
    return module.statistics().submissions - before


def traffic(cases: Sequence[Case]) -> None:
    """What the dispatches of one decoded token read and write, by the ranges that the file gives
    them. Attention's range is the whole cache, of which it reads the filled part."""
    _row("Model", "Weights", "Submissions", "MB", "Ratio, cache empty", "Ratio, cache full")
    for case in cases:
        with vkd.load(case.program, 0) as module:
            target, length = module.target, int(module.methods["limits"]()[0])
            weights = module.statistics().constant_bytes
            submissions = (_submissions(module, 3) - _submissions(module, 1)) / 2
        config = transformers.AutoConfig.from_pretrained(case.source)
        cache = 8 * length * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
        reader, unnamed = Reader(case.program.read_bytes()), collections.defaultdict[str, str](str)
        launches = plan_of(reader, target, [(1, 1)], unnamed).launches
        moved = sum(sum(launch.operands) for launch in launches)
        ratios = f"{(moved - cache) / weights:.3f}", f"{moved / (weights + cache):.3f}"
        _row(case.model, case.width, f"{submissions:g}", f"{(moved - cache) / 1e6:.1f}", *ratios)


def growth(cases: Sequence[Case]) -> None:
    """The time of SmolLM2's token at position 32."""
    width = _widths(cases)[-1]
    options: dict[str, Any] = {"weights": WIDTHS[width], "targets": own_target("0", "fp32")}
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
    _row(width, *(f"{statistics.median(each) * 1e3:.1f}" for each in seconds.values()))


def main() -> None:
    parts = {part.__name__: part for part in (sizes, speed, traffic, quality, calibration, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument(
        "--models",
        nargs="+",
        choices=["smollm2", *random_models.SHAPES],
        default=["smollm2", "llama-3.2-1b"],
        help="for `sizes`, `traffic` and, if they are Llamas, `speed`",
    )
    parser.add_argument(
        "--weights", nargs="+", choices=WIDTHS, help="by default all, but fp32 only for SmolLM2"
    )
    parser.add_argument(
        "--keep",
        type=Path,
        default=Path("build/language"),
        help="a folder for what `sizes` exports and `speed` runs",
    )
    options = parser.parse_args()
    cases = [
        Case(model, width, options.keep / model)
        for model in options.models
        for width in options.weights or (WIDTHS if model == "smollm2" else ["int8", "int4"])
    ]
    for case in cases:
        case.folder.mkdir(parents=True, exist_ok=True)
    for name in options.parts:
        parts[name](cases)
        print()


if __name__ == "__main__":
    main()
