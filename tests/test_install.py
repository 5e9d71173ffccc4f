"""The packages that `make dist` has built, and a clone, installed as a user would."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.test_docs import ROOT, blocks

pytestmark = pytest.mark.install

TORCH = f"torch=={importlib.metadata.version('torch').partition('+')[0]}"
EXAMPLE = next(code for kind, code in blocks((ROOT / "README.md").read_text()) if kind == "python")
RUN = """
import sys, numpy as np, vkdelegate as vkd
module = vkd.load("model.vkd")
np.testing.assert_allclose(module(np.load("x.npy")), np.load("y.npy"), atol=1e-5)
assert module.statistics().dispatches and "torch" not in sys.modules
assert vkd.TextModel.from_json(b'{"version": 1}').messages == []
"""
KEEP = '\nimport numpy\nnumpy.save("x.npy", x)\nnumpy.save("y.npy", model(x).detach())'
COMPILE = '\ntorch.testing.assert_close(torch.compile(model, backend="vkdelegate")(x), model(x))'
REFUSAL = """
from vkdelegate.backend.emit.glslang import Glslang
try:
    Glslang().compile("#version 450\\nvoid main() {\\n  x = 1;\\n}")
except Exception as error:
    print(error)
"""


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
    run(folder / "env/bin/pip", "install", "--no-compile", *requirements, cwd=folder)
    return folder / "env/bin"


def package(pattern):
    (path,) = (ROOT / "dist").glob(pattern)
    return path


def test_the_packages_hold_what_they_must():
    common = {"matmul.glsl", "py.typed", "LICENSE", "NOTICE", "probe.vkd", "page.html.jinja"}
    common |= {"executorch_backend.cpp", "vkdelegate_text.h", "libsndfile.txt"}
    for path in (ROOT / "dist").glob("*.whl"):
        assert "-py3-none-" in path.name
        with zipfile.ZipFile(path) as archive:
            names = {Path(name).name for name in archive.namelist()}
        stems = {Path(name).stem for name in names}
        assert common <= names
        assert {"libvkdelegate", "libvkdelegate_text", "vkd-run", "vkd-generate"} <= stems
        assert ({"libvkd_glslang.so", "glslang-dev.txt"} <= names) == ("manylinux" in path.name)
    with tarfile.open(package("vkdelegate-*[0-9].[0-9].tar.gz")) as archive:
        assert not [name for name in archive.getnames() if "/.venv" in name or "/build/" in name]


def test_the_wheel_exports_beside_the_users_torch_and_without_its_extra_runs(tmp_path_factory):
    work, bare = tmp_path_factory.mktemp("work"), tmp_path_factory.mktemp("bare")
    wheel, programs = package("*manylinux*x86_64.whl"), installed(work, TORCH)
    before = run(programs / "pip", "freeze", cwd=work).split()
    run(programs / "pip", "install", f"{wheel}[export]", cwd=work)
    assert set(before) < set(run(programs / "pip", "freeze", cwd=work).split())
    alone = {"cwd": work, "PATH": str(programs)}  # so there is no glslang and no compiler
    alone["VKD_CACHE_DIR"] = str(work / "cache")
    run(programs / "python", "-W", "error:the target", "-c", EXAMPLE + KEEP + COMPILE, **alone)
    assert "identifier\n  line 3: x = 1;" in run(programs / "python", "-c", REFUSAL, **alone)

    alone["PATH"] = str(programs := installed(bare, wheel))
    run(programs / "python", "-c", RUN, **alone)
    run(programs / "vkd-run", "model.vkd", "--input", "x.npy", "--expect", "y.npy", **alone)
    report = json.loads(run(programs / "vkdelegate", "doctor", "--json", **alone))
    assert report["checks"][-1]["detail"] == "torch is not installed"


def test_the_wheel_exports_in_a_root_with_only_python_and_a_driver(tmp_path):
    root, wanted = tmp_path / "root", ("python3", "mesa-vulkan-drivers", "libvulkan1")
    run(ROOT / "scripts/debian_root.sh", root, "amd64", "system", *wanted, cwd=tmp_path)
    for name in ("dev", "proc", "tmp"):
        (root / name).mkdir(exist_ok=True)
    pip = (sys.executable, "-m", "pip", "install", "--no-compile", "--target", root / "packages")
    run(*pip, f"{package('*manylinux*x86_64.whl')}[export]", TORCH, cwd=tmp_path)
    # The mounts are in a namespace that ends with the command.
    enter = 'mount --rbind /dev dev && mount --rbind /proc proc && exec "$@"'
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", enter, "sh", "env", "-i"]
    inside += ["HOME=/tmp", "USER=root", "PYTHONPATH=/packages", shutil.which("chroot"), "."]
    for script in (EXAMPLE + KEEP, RUN):
        run(*inside, "/usr/bin/python3", "-W", "error:the target", "-c", script, cwd=root)


def test_the_sdk_builds_c_programs_with_cmake_and_pkg_config(tmp_path):
    shutil.unpack_archive(package("*sdk-linux-x86_64.tar.gz"), tmp_path)
    (sdk,) = tmp_path.iterdir()
    examples = sdk / "share/doc/vkdelegate/examples"
    run("cmake", "-S", examples, "-B", "build", f"-DCMAKE_PREFIX_PATH={sdk}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert (tmp_path / "build/chat").exists()
    found = {"cwd": tmp_path, "PKG_CONFIG_PATH": f"{sdk}/lib/pkgconfig"}
    flags = run("pkg-config", "--cflags", "--libs", "vkdelegate_text", **found).split()
    for name in ("example", "chat"):
        run("cc", examples / f"{name}.c", *flags, f"-Wl,-rpath,{sdk}/lib", "-o", name, **found)
    for program in ("./example", "build/example"):
        out = run(program, ROOT / "tests/formats/v1.vkd", "accumulate", cwd=tmp_path)
        assert "output_0: float32 [4], starts with 2\n" in out


def test_a_git_url_exports_and_runs(tmp_path):
    programs = installed(tmp_path, f"vkdelegate[export] @ git+file://localhost{ROOT}", TORCH)
    run(programs / "python", "-c", EXAMPLE + KEEP, cwd=tmp_path)
    run(programs / "python", "-c", RUN, cwd=tmp_path)
    run(programs / "vkdelegate", "inspect", "model.vkd", "--html", cwd=tmp_path)
    assert "void main()" in (tmp_path / "model.html").read_text()
