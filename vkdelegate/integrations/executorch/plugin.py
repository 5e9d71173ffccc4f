"""Loads the backend into ExecuTorch's Python runtime.

ExecuTorch has a C++ interface and no stable ABI, so the plugin is compiled against the installed
one, once. It is one small file, and all else goes through the C API.
"""

import ctypes
import importlib.resources
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import xxhash
from executorch.runtime import Runtime

from vkdelegate.errors import LoadError
from vkdelegate.program.files import cache_folder, replace_file
from vkdelegate.runtime import native

_NAME = "VkdelegateBackend"


def register_runtime(plugin: str | os.PathLike[str] | None = None) -> None:
    """Lets ExecuTorch run `.pte` files with our delegates. Calling it again does nothing.

    `plugin` is a library from CMake's `VKD_BUILD_EXECUTORCH`, for a machine without a compiler.
    """
    registry = Runtime.get().backend_registry
    if _NAME in registry.registered_backend_names:
        return
    if plugin is None:
        _load_own()
    else:
        _load(Path(plugin))
    if _NAME not in registry.registered_backend_names:
        raise LoadError(f"{plugin or 'the plugin'} did not register {_NAME} with this ExecuTorch")


def _load(path: Path) -> None:
    try:
        ctypes.CDLL(str(path.absolute()))
    except OSError as error:
        raise LoadError(f"cannot load the ExecuTorch plugin: {error}") from error


def _load_own() -> None:
    theirs = Path(str(importlib.resources.files("executorch") / "lib")).parent
    ours = native.library_path()
    source = ours.with_name("executorch_backend.cpp")
    libraries = [ours, *sorted(theirs.glob("lib/libexecutorch.*"))]
    c10 = theirs / "include/executorch/runtime/core/portable_type/c10"
    arguments = [
        *("-std=c++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden"),
        *("-DC10_USING_CUSTOM_GENERATED_MACROS", "-DET_EVENT_TRACER_ENABLED"),
        *(f"-I{folder}" for folder in (ours.parent, theirs / "include", c10)),
        *map(str, (source, *libraries)),
        *(f"-Wl,-rpath,{library.parent}" for library in libraries),
    ]
    inputs = [repr(arguments).encode(), *(path.read_bytes() for path in (source, *libraries[1:]))]
    kept = cache_folder() / "executorch" / f"{xxhash.xxh3_128_hexdigest(b''.join(inputs))}.so"
    if _is_whole(kept):
        return _load(kept)
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, kept.name)
        _compile([*arguments, "-o", str(built)])
        try:
            kept.parent.mkdir(parents=True, exist_ok=True)
            replace_file(kept, [code := built.read_bytes(), xxhash.xxh3_64_digest(code)])
        except OSError:  # a cache that is broken only costs time
            kept = built
        return _load(kept)


def _is_whole(path: Path) -> bool:
    """A kept library ends in its checksum, which the loader ignores."""
    stored = path.read_bytes() if os.access(path, os.R_OK) else b""
    return xxhash.xxh3_64_digest(stored[:-8]) == stored[-8:]


def _compile(arguments: list[str]) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if sys.stderr.isatty():
        print("vkdelegate: compiling the ExecuTorch plugin, once", file=sys.stderr)
    try:
        answer = subprocess.run([*compiler, *arguments], capture_output=True, text=True)
    except OSError as error:
        raise LoadError(
            f"the ExecuTorch plugin needs a C++17 compiler, and '{compiler[0]}' cannot be run; "
            "install one (Debian: g++), set CXX, or pass a built plugin to register_runtime"
        ) from error
    if answer.returncode != 0:
        raise LoadError(
            "the ExecuTorch plugin does not compile; it is tested with ExecuTorch 1.5.1\n"
            + answer.stderr[-2000:]
        )
