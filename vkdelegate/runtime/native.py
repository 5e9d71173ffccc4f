"""The C API, bound with cffi from its own header."""

import functools
import re
from pathlib import Path
from typing import Any

import cffi

import vkdelegate
from vkdelegate.errors import Error, InputError, LoadError

ffi = cffi.FFI()


def library_path() -> Path:
    """The runtime. Its header and the other built files lie beside it."""
    # An editable install keeps those apart from the sources.
    for root in vkdelegate.__path__:
        for path in Path(root, "native").glob("*vkdelegate.*"):
            if path.suffix in (".so", ".dylib", ".dll"):
                return path
    raise LoadError("the runtime library is not built; run `pip install .` in the checkout")


def _open(path: Path, header: str) -> Any:
    declarations = path.with_name(header).read_text()
    declarations = re.sub(r"#ifdef __cplusplus.*?#endif", "", declarations, flags=re.DOTALL)
    try:
        opened = ffi.dlopen(str(path))
    except OSError as error:
        raise LoadError(
            f"cannot load the runtime library; build it on this system: {error}"
        ) from error
    ffi.cdef(re.sub(r"^#.*|VKD_(TEXT_)?API", "", declarations, flags=re.MULTILINE))
    return opened


@functools.cache
def library() -> Any:
    return _open(library_path(), "vkdelegate.h")


@functools.cache
def text_library() -> Any:
    core = library_path()
    if not (path := core.with_stem(f"{core.stem}_text")).exists():
        raise LoadError(
            "the text library is not built; install vkdelegate again where PCRE2, utf8proc, "
            "nlohmann's JSON, SpeexDSP, libsndfile, stb and libexif have their headers"
        )
    library()
    return _open(path, "vkdelegate_text.h")


def text(pointer: Any) -> str:
    return str(ffi.string(pointer).decode(errors="replace"))


def new(struct: str) -> Any:
    """A zeroed struct of the API with its size set."""
    pointer = ffi.new(f"{struct}*")
    pointer.struct_size = ffi.sizeof(struct)
    return pointer


def check(status: int, otherwise: type[Error] = Error, last_error: Any = None) -> None:
    """`last_error` is that of another library than the core."""
    if status:
        lib = library()
        kind = InputError if status == lib.VKD_INVALID_INPUT else otherwise
        raise kind(text((last_error or lib.vkd_last_error)()))


@functools.cache
def dtype_names() -> tuple[str, ...]:
    """PyTorch's name for each `vkd_dtype`."""
    names: list[str] = []
    while name := library().vkd_dtype_name(len(names)):
        names.append(text(name))
    return tuple(names)
