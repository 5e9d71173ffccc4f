"""The packages, built from what is committed and installed outside the checkout."""

import importlib.metadata
import json
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.test_docs import ROOT, blocks

pytestmark = pytest.mark.install

TORCH = f"torch=={importlib.metadata.version('torch').partition('+')[0]}"
EXAMPLE = blocks(ROOT / "README.md", "python")[0]
RUN = """
import sys, numpy as np, vkdelegate as vkd
module = vkd.load("model.vkd")
np.testing.assert_allclose(module(np.load("x.npy")), np.load("y.npy"), atol=1e-5)
assert module.statistics().dispatches and "torch" not in sys.modules
"""
KEEP = '\nimport numpy\nnumpy.save("x.npy", x)\nnumpy.save("y.npy", model(x).detach())'
COMPILE = '\ntorch.testing.assert_close(torch.compile(model, backend="vkdelegate")(x), model(x))'


def run(*command, cwd, **changes):
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VKD_GLSLANG")}
    process = subprocess.run(
        command, cwd=cwd, env=environment | changes, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def installed(folder, *requirements):
    """The `bin` of a new environment."""
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    run(folder / "env/bin/pip", "install", *requirements, cwd=folder)
    return folder / "env/bin"


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The wheel is built from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    run("git", "clone", ROOT, "clone", cwd=folder)
    run(sys.executable, "-m", "build", "clone", "--outdir", ".", cwd=folder)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


def test_the_packages_hold_what_they_must(dist):
    sdist, wheel = dist
    assert "-py3-none-" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        names = {Path(name).name for name in archive.namelist()}
    assert {"libvkdelegate.so", "vkd-run", "matmul.glsl", "py.typed", "LICENSE", "NOTICE"} <= names
    assert {"executorch_backend.cpp", "probe.vkd", "page.html.jinja"} <= names
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if "/.venv" in name or "/build/" in name]


def test_the_wheel_exports_and_without_its_extra_runs(dist, tmp_path_factory):
    work, bare = tmp_path_factory.mktemp("work"), tmp_path_factory.mktemp("bare")
    programs = installed(work, f"{dist[1]}[export]", TORCH)
    run(programs / "python", "-c", EXAMPLE + KEEP + COMPILE, cwd=work)

    programs = installed(bare, dist[1])
    alone = {"cwd": work, "PATH": str(programs)}  # so there is no glslang either
    run(programs / "python", "-c", RUN, **alone)
    run(programs / "vkd-run", "model.vkd", "--input", "x.npy", "--expect", "y.npy", **alone)
    report = json.loads(run(programs / "vkdelegate", "doctor", "--json", **alone))
    assert report["checks"][-1]["detail"] == "torch is not installed"


def test_a_git_url_exports_and_runs(tmp_path):
    programs = installed(tmp_path, f"vkdelegate[export] @ git+file://localhost{ROOT}", TORCH)
    run(programs / "python", "-c", EXAMPLE + KEEP, cwd=tmp_path)
    run(programs / "python", "-c", RUN, cwd=tmp_path)
    run(programs / "vkdelegate", "inspect", "model.vkd", "--html", cwd=tmp_path)
    assert "void main()" in (tmp_path / "model.html").read_text()
