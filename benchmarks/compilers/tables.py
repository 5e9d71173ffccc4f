"""The results as Markdown, and as files to read the assembly in."""

import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from benchmarks.compilers.assembly import is_readable
from benchmarks.compilers.lab import FOLDER
from benchmarks.compilers.layers import Layer
from benchmarks.compilers.measuring import OURS, Kernel, Result

KERNELS = FOLDER / "kernels"
_Cells = Sequence[object]
_KERNEL_HEADINGS = (
    "Registers",
    "Occupancy",
    "Spills",
    "Spill accesses in loops",
    "Slots per multiply-add",
    "Loads per multiply-add",
)


def _table(headings: _Cells, rows: Iterable[_Cells]) -> str:
    lines = [["-" if cell is None else str(cell) for cell in row] for row in (headings, *rows)]
    lines.insert(1, ["---"] * len(headings))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _ratio(value: float) -> str:
    return f"{value:.2f}" if value < 100 else f"{value:.0f}"


def _kernel_cells(kernel: Kernel) -> _Cells:
    listing, count = kernel.listing, kernel.counted
    accesses = listing.spill_accesses if listing.whole else None
    cells = listing.registers, listing.occupancy, listing.spills, accesses
    if count is None:
        return *cells, None, None
    return (
        *cells,
        _ratio(count.slots / count.multiply_adds),
        f"{count.loads / count.multiply_adds:.3f}",
    )


def _by_gpu(
    headings: _Cells,
    results: Sequence[Result],
    key: Callable[[Result], _Cells],
    cell: Callable[[Result], str],
) -> str:
    """A row for each key, and a column for each GPU."""
    gpus = list(dict.fromkeys(result.gpu.title for result in results))
    rows: dict[_Cells, dict[str, str]] = {}
    for result in results:
        rows.setdefault(key(result), {})[result.gpu.title] = (
            "fails" if result.failure else cell(result)
        )
    return _table([*headings, *gpus], ([*key, *map(row.get, gpus)] for key, row in rows.items()))


def _subject(result: Result) -> _Cells:
    return result.subject, result.precision


def _star(result: Result) -> str:
    return "\\*" * any(kernel.spills for kernel in result.kernels)


def _layer_cell(result: Result) -> str:
    count = result.main.counted
    inner = _ratio(count.slots / count.multiply_adds) if count else "-"
    return f"{inner}{_star(result)} ({_ratio(result.slots / result.multiply_adds)})"


def _resources_cell(result: Result) -> str:
    registers, occupancy, _, accesses, _, loads = _kernel_cells(result.main)
    return f"{registers} / {occupancy} / {accesses} / {loads}"


def _model_cell(result: Result) -> str:
    spilling = sum(kernel.slots for kernel in result.kernels if kernel.spills) / result.slots
    return _ratio(result.slots / result.multiply_adds) + (f"\\* {spilling:.0%}" if spilling else "")


def _registers_cell(result: Result) -> str:
    most = max(kernel.listing.registers or 0 for kernel in result.kernels)
    spilling = sum(kernel.spills for kernel in result.kernels)
    return f"{most or '-'} / {spilling} of {len(result.kernels)}"


def _small_cell(result: Result) -> str:
    assert result.traffic
    return f"{result.traffic.small_share:.0%}"


def _traffic(results: Sequence[Result]) -> str:
    rows = {}
    for result in results:
        if traffic := result.traffic:
            megabytes = (f"{each / 1e6:.1f}" for each in (traffic.moved_bytes, traffic.least_bytes))
            ratio = _ratio(traffic.moved_bytes / traffic.least_bytes)
            key = *_subject(result), f"`{result.target}`"
            rows[key] = *key, traffic.dispatches, traffic.barriers, *megabytes, ratio
    headings = "Target", "Dispatches", "Barriers", "MB moved", "Least MB", "Ratio"
    return _table(["Model", "Precision", *headings], rows.values())


def _failures(results: Sequence[Result]) -> str:
    subjects: dict[_Cells, list[str]] = {}
    for result in results:
        key = result.engine, result.gpu.title, result.failure.replace("|", "/")
        subjects.setdefault(key, []).append(" ".join(map(str, _subject(result))))
    rows = ([*key, ", ".join(names)] for key, names in subjects.items())
    return _table(["Engine", "GPU", "Why", "Where"], rows)


def summary(results: Sequence[Result]) -> str:
    failed = [result for result in results if result.failure]
    families = [result for result in results if not result.multiply_adds]
    results = [result for result in results if result.multiply_adds]
    counted = [result for result in results if is_readable(result.gpu.family)]
    others = [result for result in results if not is_readable(result.gpu.family)]
    layers = [result for result in counted if Layer.is_named(result.subject)]
    models = [result for result in results if not Layer.is_named(result.subject)]
    counted_models = [result for result in models if is_readable(result.gpu.family)]
    ours = [result for result in layers if result.engine == OURS]
    layer, model = ["Layer", "Precision"], ["Model", "Precision"]
    sections = {
        "Layers: slots per multiply-add in the inner loop (and in all)": layers
        and _by_gpu([*layer, "Engine"], layers, lambda r: (*_subject(r), r.engine), _layer_cell),
        "Our kernels: registers / occupancy / spill accesses / loads per multiply-add": ours
        and _by_gpu(layer, ours, _subject, _resources_cell),
        "Models: slots per multiply-add in all, and the share in kernels that spill": counted_models
        and _by_gpu(model, counted_models, _subject, _model_cell),
        "Other GPUs: most registers / kernels that spill": others
        and _by_gpu(["Layer or model", "Precision"], others, _subject, _registers_cell),
        "Other kernel families: most registers / kernels that spill": families
        and _by_gpu(["Family"], families, lambda r: (r.subject,), _registers_cell),
        "Dispatches and memory traffic": models and _traffic(models),
        "Share of the operations in dispatches too small to fill the GPU": models
        and _by_gpu(model, models, _subject, _small_cell),
        "What failed": failed and _failures(failed),
    }
    return "\n".join(f"### {title}\n\n{table}" for title, table in sections.items() if table)


def keep_kernels(result: Result) -> str:
    """Writes each kernel's assembly and GLSL, and a table of them, which it also gives."""
    folder = (
        KERNELS
        / result.gpu.name
        / _file_name(f"{result.subject} {result.precision}")
        / result.engine
    )
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    rows = []
    for number, kernel in enumerate(result.kernels):
        name = _file_name(f"{number:02} {kernel.title}")
        Path(folder, f"{name}.txt").hardlink_to(kernel.path)
        if kernel.source:
            Path(folder, f"{name}.comp").write_text(kernel.source)
        share = f"{kernel.slots / result.slots:.1%}" if result.slots else None
        rows.append([name, kernel.dispatches, share, *_kernel_cells(kernel)])
    table = _table(["Kernel", "Dispatches", "Share of slots", *_KERNEL_HEADINGS], rows)
    Path(folder, "kernels.md").write_text(table)
    return f"### {folder.relative_to(KERNELS)}\n\n{table}"


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text)
