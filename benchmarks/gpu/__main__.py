"""Checks, times and tunes on this machine's GPU, with random weights, and writes one JSON report.

Each step takes under ten minutes, and adds to the report that is there.
"""

import argparse
import dataclasses
import json
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import torch

import vkdelegate as vkd
from benchmarks import engines
from benchmarks.gpu import checks, language, models
from benchmarks.gpu.common import Findings, Setting, prepare, say
from benchmarks.models import WORKLOADS
from vkdelegate.integrations.own_target import own_target
from vkdelegate.program.files import replace_file
from vkdelegate.tools.commands.arguments import positive
from vkdelegate.tools.tuning import search

_GENERAL_TARGETS = ("desktop", "mobile", "portable")
_MANIFESTS = ("etc", "usr/share", "usr/local/share", "usr/local/nvidia/share")


def _tune(setting: Setting) -> Findings:
    start = next(name for name in setting.targets if not name.endswith("matrices"))
    target = search.tuned("tuned", start, "0", 2 if setting.rehearsal else None, 5)
    return {"target": dataclasses.asdict(target), "faults": []}


# The most valuable first.
_STEPS: dict[str, Callable[[Setting], Findings]] = {
    "tests": checks.tests,
    "models": models.run,
    "language": language.run,
    "graphs": checks.graphs,
    "tune": _tune,
}
_JOBS = {"models": models.jobs, "language": language.jobs}


def _use_driver(manifest: Path) -> vkd.Device | None:
    os.environ.pop("VK_DRIVER_FILES", None)
    os.environ["VK_ICD_FILENAMES"] = str(manifest)
    try:
        return vkd.devices()[0]
    except vkd.Error as error:
        say(f"{manifest}: {error}")
        return None


def _device(chosen: Path | None) -> tuple[vkd.Device, Path]:
    """Its driver is then the only one, for the peers too."""
    installed = (path for root in _MANIFESTS for path in Path("/", root).glob("vulkan/icd.d/*"))
    for manifest in [chosen.resolve()] if chosen else installed:
        if (device := _use_driver(manifest)) and (chosen or device.type != "software"):
            return device, manifest
    sys.exit("no GPU was found; name its driver's manifest with --driver")


def _runnable_targets() -> list[str]:
    """A GPU's own under fp16 and fp32, and then those for unknown devices."""
    is_software = vkd.devices()[0].type == "software"
    own = [] if is_software else [own_target(0, precision) for precision in ("fp16", "fp32")]
    names = list(dict.fromkeys([*own, *_GENERAL_TARGETS]))
    program = vkd.export(torch.nn.ReLU(), (torch.ones(1),), precision="fp16", targets=names)
    found = []
    for name in names:
        try:
            vkd.load(program, 0, target=name).close()
            found.append(name)
        except vkd.LoadError as error:
            say(error)
    return found


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu-report", description=__doc__)
    add = parser.add_argument
    add("--steps", nargs="+", choices=_STEPS, default=list(_STEPS))
    add("--output", type=Path, default=Path("gpu-report.json"))
    add("--driver", type=Path, metavar="MANIFEST", help="default: the first with a GPU")
    add("--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    add("--weights", nargs="+", choices=language.TOLERANCES, default=list(language.TOLERANCES))
    add("--graphs", type=positive, default=300, help="how many random ones (default: 300)")
    add("--first-seed", type=int, default=0, help="of those graphs")
    add("--keep", type=Path, help="a folder that keeps the exported models for later runs")
    add("--export-only", action="store_true", help="fill that folder, and run no step")
    add("--rehearse", action="store_true", help="do a little of each step; its times mean nothing")
    return parser.parse_args()


def _report(setting: Setting, steps: list[str], path: Path) -> list[str]:
    """Writes it after each step, and gives the faults."""
    report = json.loads(path.read_bytes()) if path.exists() else {}
    device = {"name": setting.device.name, "driver": setting.device.driver}
    if report.setdefault("device", device) != device:
        sys.exit(f"{path} is about another device; name another file with --output")
    for name in steps:
        say(f"== {name}")
        start = time.perf_counter()
        try:
            prepare(_JOBS[name](setting) if name in _JOBS else [])
            found = _STEPS[name](setting)
        except Exception:  # time on a GPU may be short, so the other steps still run
            found = {"faults": [traceback.format_exc()]}
        how: Findings = {"torch": torch.__version__, "targets": setting.targets}
        how |= {"rehearsal": setting.rehearsal, "seconds": round(time.perf_counter() - start)}
        report[name] = how | found
        replace_file(path, [json.dumps(report).encode()])
        say(f"== {name} took {how['seconds']} s, with {len(found['faults'])} faults")
    return [fault for name in steps for fault in report[name]["faults"]]


def main() -> None:
    options = _options()
    os.environ.update(VKD_BENCH_OFFLINE="1", HF_HUB_OFFLINE="1", VKD_DEVICE="0")
    engines.PRELOADED.append("benchmarks.gpu.language")
    device, manifest = _device(options.driver)
    say(device)
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        seeds = range(options.first_seed, options.first_seed + options.graphs)
        amounts = options.models, options.weights, seeds, options.rehearse
        setting = Setting(device, manifest, _runnable_targets(), folder, *amounts)
        if options.export_only:
            prepare([job for n in options.steps if n in _JOBS for job in _JOBS[n](setting)])
            return
        faults = _report(setting, options.steps, options.output)
    say(f"wrote {options.output}")
    if faults:
        sys.exit("\n".join(["Faults:", *(fault[:2000] for fault in faults)]))


if __name__ == "__main__":
    main()
