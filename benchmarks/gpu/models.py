"""Times the four benchmark models in fp32 and fp16, beside ncnn and eager PyTorch."""

import functools
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

import vkdelegate as vkd
from benchmarks import engines
from benchmarks.engines import Engine
from benchmarks.gpu.common import Findings, Job, Setting, profile_of, say
from benchmarks.models import WORKLOADS

OURS = "vkdelegate"
# Of eager's largest output, for each precision. A peer only has to be recognizably right.
_TOLERANCES, _PEER_TOLERANCE = {"fp32": 1e-4, "fp16": 5e-3}, 1e-1
_NCNN_FP16 = {f"use_fp16_{use}": True for use in ("packed", "storage", "arithmetic")}
_TURNS, _TURN_SECONDS = 3, 0.25


def _stem(setting: Setting, model: str) -> Path:
    return setting.folder / model.replace("-", "_")


def _export(setting: Setting, model: str, precision: str) -> None:
    workload = WORKLOADS[model]()
    targets = [
        name for name in setting.targets if precision == "fp16" or not name.endswith("matrices")
    ]
    options: dict[str, Any] = {"precision": precision, "targets": targets[:2], "require_full": True}
    program = vkd.export(workload.model, workload.inputs, **options)
    program.save(f"{_stem(setting, model)}.{precision}.vkd")


def _convert(setting: Setting, model: str) -> None:
    workload, stem = WORKLOADS[model](), _stem(setting, model)
    engines.convert_for_ncnn(workload, stem)
    with torch.no_grad():
        expected = workload.model(*workload.inputs)[0]
    torch.save((workload.inputs, workload.peer_inputs, expected), f"{stem}.tensors")


def jobs(setting: Setting) -> list[Job]:
    wanted: dict[str, Job] = {}
    for model in setting.models:
        stem = _stem(setting, model)
        wanted[f"{stem}.tensors"] = functools.partial(_convert, setting, model)
        for precision in _TOLERANCES:
            job = functools.partial(_export, setting, model, precision)
            wanted[f"{stem}.{precision}.vkd"] = job
    return [job for path, job in wanted.items() if not Path(path).exists()]


def _candidates(setting: Setting, model: str, precision: str) -> list[Engine]:
    stem, halves, beside = _stem(setting, model), precision == "fp16", setting.eager_device
    inputs, peer_inputs, expected = torch.load(f"{stem}.tensors")

    def engine(name: str, given: Sequence[torch.Tensor], make: Any, *arguments: Any) -> Engine:
        arrays, caches = [x.numpy() for x in given], engines.with_own_caches({}, setting.folder)
        return Engine(name, arrays, expected.numpy(), caches, functools.partial(make, *arguments))

    found = [engine(OURS, inputs, engines.vkdelegate_runner, Path(f"{stem}.{precision}.vkd"))]
    for label, options in list(engines.NCNN_OPTIONS.items())[: 1 if setting.rehearsal else None]:
        chosen = {**options, **(_NCNN_FP16 if halves else {})}
        found.append(engine(f"ncnn ({label})", peer_inputs, engines.ncnn_runner, stem, chosen))
    if beside == "cuda" or not halves:
        arguments = model, beside, torch.float16 if halves else torch.float32
        found.append(engine(f"eager {beside.upper()}", inputs, engines.eager_runner, *arguments))
    return found


def _fault_in_opening(engine: Engine) -> str | None:
    try:
        engine.open()
    except Exception as error:  # a peer may fail in any way, and the others are still timed
        return f"{type(error).__name__}: {error}"
    return None


def _rows(candidates: Sequence[Engine], tolerance: float) -> dict[str, dict[str, Any]]:
    """All open at once, and then take turns. A warm load is timed alone."""
    with ThreadPoolExecutor(len(candidates)) as pool:
        faults = list(pool.map(_fault_in_opening, candidates))
    rows: dict[str, dict[str, Any]] = {
        engine.name: {"fault": fault} for engine, fault in zip(candidates, faults, strict=True)
    }
    working = [engine for engine in candidates if not rows[engine.name]["fault"]]
    for engine in working * _TURNS:
        engine.run(_TURN_SECONDS)
        time.sleep(0.02)  # lets the engine's worker threads stop spinning
    for engine in working:
        row = rows[engine.name]
        row |= {"ms": statistics.median(engine.wall) * 1e3, "error": engine.error}
        row["peak_mb"] = engine.peak_bytes() / 1e6
        if not engine.error <= (tolerance if engine.name == OURS else _PEER_TOLERANCE):
            row["fault"] = f"its result is off by {engine.error:.0e}"
    for engine in candidates:
        engine.close()
    for family in (OURS, "ncnn"):
        if members := [engine for engine in working if engine.name.startswith(family)]:
            best = min(members, key=lambda engine: statistics.median(engine.wall))
            best.open()
            rows[best.name]["warm_load_s"] = best.loads[-1]
            best.close()
    return rows


def _profile(setting: Setting, model: str, precision: str, inputs: Sequence[Any]) -> Findings:
    with vkd.load(f"{_stem(setting, model)}.{precision}.vkd", 0) as module:
        runs = 1 if setting.rehearsal else 100
        dispatches = profile_of(lambda: module.profile(*inputs), runs)
        return {"target": module.target, "dispatches": dispatches}


def run(setting: Setting) -> Findings:
    results, faults = [], []
    for model in setting.models:
        for precision, tolerance in _TOLERANCES.items():
            candidates = _candidates(setting, model, precision)
            rows = _rows(candidates, tolerance)
            result = {"model": model, "precision": precision, "engines": rows}
            if fault := rows[OURS]["fault"]:
                faults.append(f"{model} in {precision}: {fault}")
            if "ms" in rows[OURS]:
                result |= _profile(setting, model, precision, candidates[0].inputs)
            results.append(result)
            for name, row in rows.items():
                figures = f"{row.get('ms', np.nan):8.3f} ms, error {row.get('error', np.nan):.0e}"
                say(f"{model:13} {precision} {name:20} {figures}", row["fault"] or "")
    return {"results": results, "faults": faults}
