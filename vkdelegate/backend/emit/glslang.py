"""Compiles GLSL to SPIR-V with glslang: in parallel, and through a cache on disk."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import xxhash

from vkdelegate.backend.emit.glslang_library import bundled_library, library_beside
from vkdelegate.backend.emit.pruning import without_unused_functions
from vkdelegate.errors import ExportError, for_this_system
from vkdelegate.program import spirv
from vkdelegate.program.files import cache_folder, replace_file
from vkdelegate.progress import progress

_FLAGS = ("-V", "-g0")
_DIGEST_BYTES = 16


class CompileError(ExportError):
    """glslang refused a shader."""


@functools.cache
def _version_of(program: str) -> str:
    try:
        answer = subprocess.run([program, "--version"], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise ExportError(f"cannot run glslang at '{program}': {error}") from error
    return answer.stdout.partition("\n")[0].strip()


class Glslang:
    """The compiler that `VKD_GLSLANG` names, or else the package's own, or one on the PATH."""

    def __init__(self) -> None:
        chosen, self._cache = os.environ.get("VKD_GLSLANG"), cache_folder() / "spirv"
        self._library = self._bundled = None if chosen else bundled_library()
        if self._bundled:
            self.program, self.version = str(self._bundled.path), f"glslang {self._bundled.version}"
            return
        names = [chosen] if chosen else ["glslang", "glslangValidator"]
        program = next(filter(None, map(shutil.which, names)), None)
        if program is None:
            package = for_this_system(
                "Debian: apt install glslang-tools", "brew install glslang", "vcpkg: glslang[tools]"
            )
            raise ExportError(
                f"the shader compiler {names[0]} was not found; install it ({package}; "
                "conda-forge: glslang; or the Vulkan SDK), or set VKD_GLSLANG to its path"
            )
        self.program, self.version = program, _version_of(program)
        self._library = library_beside(program)

    def compile_all(self, sources: Iterable[str]) -> dict[str, bytes]:
        distinct = list(dict.fromkeys(sources))
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            results = progress(pool.map(self.compile, distinct), "compiling shaders", len(distinct))
            return dict(zip(distinct, results, strict=True))
        finally:
            pool.shutdown(cancel_futures=True)

    def compile(self, source: str) -> bytes:
        """For Vulkan 1.1, unless the source has a line such as `#pragma vulkan(1.2)`."""
        key = xxhash.xxh3_128_digest("\n".join([self.version, *_FLAGS, source]).encode())
        entry = self._cache / f"{key.hex()}.entry"
        # An entry is its code behind a checksum of the key and the code, so another shader's entry
        # is refused too. A cache that is broken only costs time.
        with contextlib.suppress(OSError):
            stored = entry.read_bytes() if entry.is_file() else b""
            if xxhash.xxh3_128_digest(key + stored[_DIGEST_BYTES:]) == stored[:_DIGEST_BYTES]:
                return stored[_DIGEST_BYTES:]
        code = self._run(source)
        if "#pragma preserve_specials(16)" in source:
            code = spirv.preserving_halves(code)
        with contextlib.suppress(OSError):
            self._cache.mkdir(parents=True, exist_ok=True)
            replace_file(entry, [xxhash.xxh3_128_digest(key + code), code], durable=False)
        return code

    def _run(self, source: str) -> bytes:
        version = re.search(r"^#pragma vulkan\(1\.(.)\)", source, re.MULTILINE)
        minor = int(version[1]) if version else 1
        if self._library and (
            code := self._library.compile(without_unused_functions(source), minor)
        ):
            return code
        # The whole source, so that an error has the number of its line.
        if self._bundled:
            is_taken, output = self._bundled.run(source, minor)
            if not is_taken:
                raise CompileError(_explain(output.decode(errors="replace"), source))
            return output
        flags = [*_FLAGS, "--target-env", f"vulkan1.{minor}"]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "shader.comp").write_text(source)
            command = [os.path.abspath(self.program), *flags, "shader.comp", "-o", "shader.spv"]
            answer = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if answer.returncode != 0:
                raise CompileError(_explain(answer.stdout + answer.stderr, source))
            return Path(folder, "shader.spv").read_bytes()


def _explain(log: str, source: str) -> str:
    if (error := re.search(r"ERROR: \S+:(\d+): (.*)", log)) is None:
        return f"glslang failed: {' '.join(log.split())}"
    number, lines = int(error[1]), source.splitlines()
    line = lines[min(max(number, 1), len(lines)) - 1].strip()
    return f"glslang refused a shader: {error[2].strip()}\n  line {number}: {line}"
