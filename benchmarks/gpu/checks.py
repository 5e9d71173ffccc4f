"""Compares each GPU target with eager PyTorch: in the tests, and on random graphs."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.gpu.common import Findings, Setting

_ROOT = Path(__file__).resolve().parents[2]
# Those about results. The others need a compiler, a browser or a network.
_TESTS = (
    "kernels precision quantization generation operators values dtypes indexing dynamic_shapes "
    "control_flow state large_tensors gpu_kernels resizing transposed_convolutions recurrent "
    "families"
)
_GRAPH_SECONDS = 450


def tests(setting: Setting) -> Findings:
    results = setting.folder / "tests.xml"
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", f"--junitxml={results}"]
    command += ["-p", "xdist", "-n", str(os.cpu_count()), "--dist", "worksteal"]
    command += [f"tests/test_{name}.py" for name in _TESTS.split()]
    # The kit has neither vkd-run nor the validation layer.
    command += ["-k", "one_kernel" if setting.rehearsal else "not runner"]
    environment = {**os.environ, "VKD_TEST_GPU": str(setting.manifest), "VKD_VALIDATE": "0"}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    results.unlink(missing_ok=True)
    status = subprocess.run(command, cwd=_ROOT, env=environment).returncode
    cases = list(ElementTree.parse(results).iter("testcase"))
    faults = [
        f"{case.get('name')}: {outcome.get('message')}"
        for case in cases
        for outcome in case
        if outcome.tag in ("failure", "error")
    ]
    ended = [f"pytest ended with {status}"] if status else []
    return {"count": len(cases), "faults": faults or ended}


def graphs(setting: Setting) -> Findings:
    results = setting.folder / "graphs.json"
    seeds = setting.seeds[: 2 if setting.rehearsal else None]
    command = [sys.executable, "-m", "conformance.graphs", "--seeds", f"{seeds.start}:{seeds.stop}"]
    command += ["--seconds", str(_GRAPH_SECONDS), "--patience", "100", "--json", str(results)]
    command += ["--device", "0", "--targets", *setting.targets]
    results.unlink(missing_ok=True)
    status = subprocess.run(command, cwd=_ROOT).returncode
    if status not in (0, 1) or not results.exists():
        return {"faults": [f"the sweep of random graphs ended with {status}"]}
    found = json.loads(results.read_bytes())
    faults = [graph["reproducer"] for graph in found["graphs"] if "reproducer" in graph]
    return {"first_seed": seeds.start, "counts": found["counts"], "faults": faults}
