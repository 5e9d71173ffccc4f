"""glslang as a library, through `runtime/glslang/shim.c`.

The program spends a fifth of a second on its table of built-ins for each shader; the library
makes that table once. A wheel has the shim with glslang linked in. For a glslang that is installed
with its shared library and headers, the shim is compiled at first use.
"""

import ctypes
import functools
import subprocess
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

from vkdelegate.program.built import built_library
from vkdelegate.runtime.native import library_path

_Sink = ctypes.CFUNCTYPE(None, c_void_p, c_size_t)
_NAMES = ("glslang", "glslang-default-resource-limits")


def _opened(path: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(path))


def _shim_for(folder: Path) -> ctypes.CDLL:
    source, suffix = library_path().with_name("shim.c"), library_path().suffix
    libraries = [(folder / f"lib{name}{suffix}").resolve(strict=True) for name in _NAMES]
    flags = ["-shared", "-fPIC", f"-I{folder.parent / 'include'}", f"-Wl,-rpath,{folder}"]

    def build(output: Path) -> None:
        command = ["cc", *flags, str(source), *map(str, libraries), "-o", str(output)]
        subprocess.run(command, check=True, capture_output=True)

    stamps = repr([(path, path.stat().st_mtime_ns) for path in libraries]).encode()
    return built_library("glslang", stamps + source.read_bytes(), build, _opened)


class Library:
    def __init__(self, folder: Path) -> None:
        """`folder` has glslang's shared libraries, or is itself a shim."""
        self.path, self._c = folder, _shim_for(folder) if folder.is_dir() else _opened(folder)
        self._c.vkd_glslang_start.restype = c_char_p
        self._c.vkd_glslang_compile.argtypes = c_char_p, c_int, _Sink
        self.version: str = self._c.vkd_glslang_start().decode()

    def run(self, source: str, vulkan_minor: int) -> tuple[bool, bytes]:
        """Whether glslang takes the source, and then its SPIR-V, or else the log."""
        given: list[bytes] = []
        sink = _Sink(lambda data, nbytes: given.append(ctypes.string_at(data, nbytes)))
        return bool(self._c.vkd_glslang_compile(source.encode(), vulkan_minor, sink)), given[0]

    def compile(self, source: str, vulkan_minor: int) -> bytes | None:
        """None if glslang refuses the source."""
        is_taken, code = self.run(source, vulkan_minor)
        return code if is_taken else None


@functools.cache
def bundled_library() -> Library | None:
    path = library_path().with_stem("libvkd_glslang")
    return Library(path) if path.exists() else None


@functools.cache
def library_beside(program: str) -> Library | None:
    try:
        return Library(Path(program).resolve().parent.parent / "lib")
    except (OSError, subprocess.CalledProcessError):
        return None
