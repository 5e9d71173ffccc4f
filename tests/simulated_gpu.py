"""Builds runtime/tests/simulated_gpu.cpp, and makes it the driver."""

import functools
import json
import subprocess
import tempfile
from pathlib import Path

from tests.harness import DRIVERS, USUAL

SOURCE = Path(__file__).parent.parent / "runtime/tests/simulated_gpu.cpp"


@functools.cache
def _built():
    kept = tempfile.TemporaryDirectory()
    folder = Path(kept.name)
    flags = ["-std=c++17", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-Wl,-z,nodelete"]
    subprocess.run(["c++", *flags, SOURCE, "-o", folder / "gpu.so"], check=True)
    driver = {"library_path": str(folder / "gpu.so"), "api_version": "1.1.0"}
    (folder / "gpu.json").write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    return kept


def simulate(monkeypatch, kind):
    below = json.loads(DRIVERS[USUAL].read_text())["ICD"]["library_path"]
    monkeypatch.setenv("SIMULATED_DRIVER", below)
    monkeypatch.setenv("SIMULATED_GPU", kind)
    monkeypatch.setenv("VK_ICD_FILENAMES", f"{_built().name}/gpu.json")
