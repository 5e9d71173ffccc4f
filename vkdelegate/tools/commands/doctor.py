"""Checks the loader, the drivers and glslang, runs a tiny model, and says what to fix."""

import argparse
import dataclasses
import importlib.util
import json
import os
import subprocess
import sys
import warnings
from collections.abc import Iterator
from typing import Any, Literal

import vkdelegate as vkd
from vkdelegate.errors import for_this_system, needing
from vkdelegate.runtime.native import library, text
from vkdelegate.tools import probe
from vkdelegate.tools.commands import arguments

_PATIENCE = 120  # seconds
_MANIFEST_LISTS = ("VK_ICD_FILENAMES", "VK_DRIVER_FILES")
_DRIVER_FIX = for_this_system(
    "Install your GPU's Vulkan driver, or a software one "
    "(Debian: apt install mesa-vulkan-drivers).",
    "Install MoltenVK (brew install molten-vk).",
    "Install or update your GPU's driver.",
)
_LOADER_FIX = for_this_system(
    "Install it (Debian: apt install libvulkan1).",
    "Install it (brew install vulkan-loader molten-vk).",
    "It comes with your GPU's driver; install or update that.",
)


@dataclasses.dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "note", "failed"]
    detail: str
    fix: str | None = None


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="an index or part of a name (default: check them all)")
    arguments.add_json(parser)


def _ask(question: str) -> Any:
    command = [sys.executable, "-P", "-m", probe.__name__, question]
    try:
        process = subprocess.run(command, capture_output=True, text=True, timeout=_PATIENCE)
    except subprocess.TimeoutExpired as error:
        raise vkd.Error(f"the driver did not answer in {_PATIENCE} s") from error
    if process.returncode != 0:
        last = process.stderr.strip().rpartition("\n")[2]
        raise vkd.Error(f"the process crashed, with status {process.returncode}. {last}".strip())
    reply = json.loads(process.stdout.splitlines()[-1])
    if "error" in reply:
        raise vkd.Error(reply["error"])
    return reply["answer"]


def _running(wanted: str | None) -> Iterator[Finding]:
    try:
        yield Finding("runtime", "ok", f"vkdelegate {text(library().vkd_version())}")
    except vkd.Error as error:
        yield Finding("runtime", "failed", str(error), "Install vkdelegate again.")
        return
    for name in _MANIFEST_LISTS:
        for path in filter(None, os.environ.get(name, "").split(os.pathsep)):
            if not os.path.exists(path):
                detail = f"{name} names {path}, which does not exist"
                yield Finding("environment", "note", detail, f"Correct {name}, or unset it.")
    try:
        devices = _ask("devices")
    except vkd.Error as error:
        fault = str(error).partition(";")[0]
        if "loader" in fault:
            yield Finding("loader", "failed", fault, _LOADER_FIX)
        else:
            yield Finding("loader", "ok", "found")
            fix = f"{_DRIVER_FIX} VK_LOADER_DEBUG=error shows what the loader tried."
            yield Finding("driver", "failed", fault, fix)
        return
    yield Finding("loader", "ok", "found")
    listing = "; ".join(f"{d['name']}, {d['type']}, {d['driver']}" for d in devices)
    if all(device["type"] == "software" for device in devices):
        fix = (
            "These run on the CPU. If there is a GPU, install its Vulkan driver, unset "
            "VK_ICD_FILENAMES, and in a container pass the GPU in."
        )
        yield Finding("driver", "note", listing, fix)
    else:
        yield Finding("driver", "ok", listing)
    chosen = [""] if os.environ.get("VKD_DEVICE") else []
    for device in [wanted] if wanted else [*(str(d["index"]) for d in devices), *chosen]:
        yield _tiny_model(device)


def _tiny_model(device: str) -> Finding:
    check = f"device {device}" if device else "VKD_DEVICE"
    try:
        return Finding(check, "ok", f"a tiny model is right, in target {_ask(device)['target']}")
    except vkd.Error as error:
        suspects = [n for n in ("VKD_DEVICE", "VKD_TARGET", "VKD_VALIDATE") if os.environ.get(n)]
        fix = "Try VKD_TARGET=portable, a newer driver, or another device."
        return Finding(
            check, "failed", str(error), f"Check {' and '.join(suspects)}." if suspects else fix
        )


def _exporting(device: str | None, can_run: bool) -> Iterator[Finding]:
    if importlib.util.find_spec("torch") is None:
        fix = "Running needs neither it nor glslang. To export, install the 'export' extra."
        yield Finding("export", "note", "torch is not installed", fix)
        return
    check = "export"
    try:
        with needing("export"):
            import torch

            from vkdelegate.backend.emit.glslang import Glslang
        check = "glslang"
        glslang = Glslang()
        yield Finding(check, "ok", f"{glslang.program}, {glslang.version}")
        check = "export"
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            program = probe.export()
        for message in (str(each.message) for each in caught if "left out" in str(each.message)):
            fix = "Install a newer glslang, and name it in VKD_GLSLANG."
            yield Finding("glslang", "note", message.partition(";")[0], fix)
        if can_run:
            probe.check(device, program)
        yield Finding(check, "ok", f"a tiny model exports with torch {torch.__version__}")
    except vkd.Error as error:
        fault, _, advice = str(error).partition("; ")
        fix = advice or "Check VKD_GLSLANG, and install the 'export' extra again."
        yield Finding(check, "failed", fault, fix[0].upper() + fix[1:])


def run(options: argparse.Namespace) -> int:
    findings: list[Finding] = []

    def is_healthy() -> bool:
        return all(finding.status != "failed" for finding in findings)

    def report(found: Iterator[Finding]) -> None:
        for finding in found:
            findings.append(finding)
            if not options.json:
                fix = f"\n{'':21}{finding.fix}" if finding.fix else ""
                print(f"{finding.status:7} {finding.check:12} {finding.detail}{fix}", flush=True)

    report(_running(options.device))
    report(_exporting(options.device, is_healthy()))
    if options.json:
        checks = list(map(dataclasses.asdict, findings))
        arguments.print_json({"ok": is_healthy(), "checks": checks})
    return 0 if is_healthy() else 1
