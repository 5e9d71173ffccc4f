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
from pathlib import Path

from executorch.runtime import Runtime

from vkdelegate.errors import LoadError
from vkdelegate.program.built import built_library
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
    return built_library(
        "executorch", b"".join(inputs), lambda path: _compile([*arguments, "-o", str(path)]), _load
    )


def _compile(arguments: list[str]) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if sys.stderr.isatty():
        print("vkdelegate: compiling the ExecuTorch plugin, once", file=sys.stderr)
    try:
        answer = subprocess.run([*compiler, *arguments], capture_output=True, text=True)
    except OSError as error:
        raise LoadError(
            f"the ExecuTorch plugin needs a C++17 compiler, and '{compiler[0]}' cannot be run; "
            "install one, such as GCC or Clang, set CXX, or pass a built plugin to register_runtime"
        ) from error
    if answer.returncode != 0:
        raise LoadError(
            "the ExecuTorch plugin does not compile; it is tested with ExecuTorch 1.5.1\n"
            + answer.stderr[-2000:]
        )
