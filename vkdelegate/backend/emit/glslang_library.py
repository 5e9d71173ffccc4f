"""glslang's C interface, where its program has the shared library beside it.

The program spends a fifth of a second on its table of built-ins for each shader; the library
makes that table once.
"""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

_COMPUTE, _VULKAN, _SPIRV, _NO_PROFILE = 5, 1, 1, 1
_SPIRV_AND_VULKAN_RULES = 1 << 3 | 1 << 4
# The minor version of SPIR-V that goes with each of Vulkan.
_SPIRV_MINOR = {1: 3, 2: 5, 3: 6}


class _Input(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ("language", "stage", "client", "client_version")),
        *((name, c_int) for name in ("target", "target_version")),
        ("code", c_char_p),
        *((name, c_int) for name in ("version", "profile", "forced", "compatible", "messages")),
        ("limits", c_void_p),
        ("include_callbacks", c_void_p * 4),
    )


_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "shader_create": (c_void_p, POINTER(_Input)),
    "shader_preprocess": (c_int, c_void_p, POINTER(_Input)),
    "shader_parse": (c_int, c_void_p, POINTER(_Input)),
    "shader_delete": (None, c_void_p),
    "program_create": (c_void_p,),
    "program_add_shader": (None, c_void_p, c_void_p),
    "program_link": (c_int, c_void_p, c_int),
    "program_SPIRV_generate_with_options": (None, c_void_p, c_int, c_void_p),
    "program_SPIRV_get_size": (c_size_t, c_void_p),
    "program_SPIRV_get_ptr": (c_void_p, c_void_p),
    "program_delete": (None, c_void_p),
}


class Library:
    def __init__(self, folder: Path) -> None:
        self._c = ctypes.CDLL(str(folder / "libglslang.so"))
        limits = ctypes.CDLL(str(folder / "libglslang-default-resource-limits.so"))
        limits.glslang_default_resource.restype = c_void_p
        self._limits = limits.glslang_default_resource()
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(self._c, f"glslang_{name}")
            function.restype, function.argtypes = result, arguments
        self._c.glslang_initialize_process()

    @contextlib.contextmanager
    def _made(self, kind: str, *arguments: Any) -> Iterator[int]:
        handle = getattr(self._c, f"glslang_{kind}_create")(*arguments)
        try:
            yield handle
        finally:
            getattr(self._c, f"glslang_{kind}_delete")(handle)

    def _preprocess(self, shader: int, given: _Input) -> bool:
        """Parsing preprocesses too, but older releases have no other way to give it the text."""
        if not hasattr(self._c, "glslang_shader_set_preprocessed_code"):
            return bool(self._c.glslang_shader_preprocess(shader, given))
        self._c.glslang_shader_set_preprocessed_code(c_void_p(shader), given.code)
        return True

    def compile(self, source: str, vulkan_minor: int) -> bytes | None:
        """None if glslang refuses the source."""
        c, rules = self._c, _SPIRV_AND_VULKAN_RULES
        versions = 1 << 22 | vulkan_minor << 12, _SPIRV, 1 << 16 | _SPIRV_MINOR[vulkan_minor] << 8
        given = _Input(0, _COMPUTE, _VULKAN, *versions, source.encode(), 100, _NO_PROFILE)
        given.messages, given.limits = rules, self._limits
        with self._made("shader", given) as shader, self._made("program") as program:
            if not (self._preprocess(shader, given) and c.glslang_shader_parse(shader, given)):
                return None
            c.glslang_program_add_shader(program, shader)
            if not c.glslang_program_link(program, rules):
                return None
            strip_debug_info = (c_bool * 128)(False, True)
            c.glslang_program_SPIRV_generate_with_options(program, _COMPUTE, strip_debug_info)
            words = c.glslang_program_SPIRV_get_size(program)
            return ctypes.string_at(c.glslang_program_SPIRV_get_ptr(program), 4 * words)


@functools.cache
def library_beside(program: str) -> Library | None:
    try:
        return Library(Path(program).resolve().parent.parent / "lib")
    except (OSError, AttributeError):
        return None
