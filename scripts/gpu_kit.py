"""Packs all that `make gpu-report` needs on a machine with a GPU, Python, PyTorch and NumPy.

The kit is a folder of archives and a Makefile. Unpacked together, they make a checkout that needs
no build. Only the archive of this project's own files is made again each time.
"""

import argparse
import importlib.metadata
import lzma
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from scripts.drivers import FETCHED
from vkdelegate.runtime.native import library_path

ROOT = Path(__file__).resolve().parent.parent
LIMIT = 60_000_000

_PACKAGES = (
    "cffi",
    "flatbuffers",
    "xxhash",
    "zstandard",
    "transformers",
    "pytest",
    "pytest-xdist",
    "hypothesis",
)
# What these ask for beyond the above serves nothing that the report uses.
_ALONE = ("ncnn", "pnnx", "gguf")
# The machine has NumPy, and nothing is downloaded there.
_LEFT_OUT = ("numpy*", "hf_xet*", "bin")
# Most of the bytes are machine code, and shaders that are much alike.
_XZ = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 5, "dict_size": 32 << 20}]
_C_LIBRARY = re.compile(r"lib(c|m|dl|rt|pthread)\.so")


def _with_libraries(binaries: Iterable[Path], prefix: Path) -> None:
    """Copies programs and libraries, with all that they link but the C library."""
    for binary in binaries:
        listing = subprocess.run(["ldd", binary], capture_output=True, text=True, check=True).stdout
        for path in [binary, *map(Path, re.findall(r"=> (/\S+)", listing))]:
            copy = prefix / ("lib" if ".so" in path.name else "bin") / path.name
            if not (_C_LIBRARY.match(path.name) or copy.exists()):
                copy.parent.mkdir(parents=True, exist_ok=True)
                subprocess.run(["strip", "--strip-debug", path, "-o", copy], check=True)


def _vulkan(root: Path) -> None:
    """NVIDIA's driver also needs EGL and X11's libraries, which a server may lack."""
    cache = subprocess.run(["ldconfig", "-p"], capture_output=True, text=True, check=True).stdout
    system = dict(re.findall(r"(\S+) \(libc6,.*\) => (\S+)", cache))
    loaders = [Path(system[name]) for name in ("libvulkan.so.1", "libEGL.so.1", "libXext.so.6")]
    _with_libraries([FETCHED / "bin/glslang", *loaders], root / "tools")
    for library in list((root / "tools/lib").glob("libglslang*")):
        library.with_suffix("").symlink_to(library.name)


def _llama_cpp(root: Path) -> None:
    programs = [ROOT / "build/llama/bin" / name for name in ("llama-bench", "llama-quantize")]
    _with_libraries(programs, root / "build/llama")
    for name in ("libstdc++.so.6", "libgcc_s.so.1", "libvulkan.so.1"):  # those of `_vulkan` serve
        (root / "build/llama/lib" / name).unlink()


def _python_packages(root: Path, version: str) -> None:

    tags = ("manylinux_2_28", "manylinux_2_27", "manylinux2014", "manylinux1")
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
    command += ["--target", str(root / "site"), "--only-binary=:all:", "--python-version", version]
    command += [f"--platform={tag}_{platform.machine()}" for tag in tags]
    for names, flags in ((_PACKAGES, []), (_ALONE, ["--no-deps"])):
        pinned = [f"{name}=={importlib.metadata.version(name)}" for name in names]
        subprocess.run([*command, *flags, *pinned], check=True)
    for path in [path for pattern in _LEFT_OUT for path in (root / "site").glob(pattern)]:
        shutil.rmtree(path)
    # zstandard has all of zstd twice, for CPython and for PyPy, and each with debugging symbols.
    for library in (root / "site/zstandard").glob("_cffi*.so"):
        library.unlink()
    subprocess.run(["strip", "--strip-debug", *(root / "site/zstandard").glob("*.so")], check=True)


def _project(root: Path) -> None:
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(listing, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    for name in (name for name in names.split("\0") if (ROOT / name).is_file()):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, root / name)
    shutil.copytree(library_path().parent.parent, root / "vkdelegate", dirs_exist_ok=True)


def _pack(archive: Path, fill: Callable[[Path], None]) -> None:
    print(f"packing {archive.name}", flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        root, partial = Path(temporary, "root"), Path(temporary, "archive")
        fill(root)
        with lzma.open(partial, "w", filters=_XZ) as xz, tarfile.open(None, "w", xz) as tar:
            for path in sorted(root.iterdir()):
                tar.add(path, path.name)
        shutil.move(partial, archive)


def main() -> None:
    here = ".".join(platform.python_version_tuple()[:2])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=here, help=f"its version there (default: {here})")
    parser.add_argument("--output", type=Path, default=ROOT / "build/gpu-kit")
    options = parser.parse_args()
    kit, packages = options.output, f"python{options.python}"
    kit.mkdir(parents=True, exist_ok=True)
    parts: dict[str, Callable[[Path], None]] = {
        "vulkan": _vulkan,
        "llama.cpp": _llama_cpp,
        packages: lambda root: _python_packages(root, options.python),
        "vkdelegate": _project,
    }
    for other in set(kit.glob("python*.tar.xz")) - {kit / f"{packages}.tar.xz"}:
        other.unlink()
    for name, fill in parts.items():
        if not (archive := kit / f"{name}.tar.xz").exists() or fill is _project:
            _pack(archive, fill)
    shutil.copy(ROOT / "scripts/gpu_kit.mk", kit / "Makefile")
    nbytes = sum(path.stat().st_size for path in kit.glob("*.tar.xz"))
    print(f"{kit} has {nbytes / 1e6:.1f} MB. Copy it, and run `make gpu-report` in it there.")
    if nbytes > LIMIT:
        sys.exit(f"that is more than {LIMIT / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
