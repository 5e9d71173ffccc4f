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


@functools.cache
def library() -> Any:
    path = library_path()
    header = path.with_name("vkdelegate.h").read_text()
    header = re.sub(r"#ifdef __cplusplus.*?#endif", "", header, flags=re.DOTALL)
    ffi.cdef(re.sub(r"^#.*|VKD_API", "", header, flags=re.MULTILINE))
    try:
        return ffi.dlopen(str(path))
    except OSError as error:
        raise LoadError(
            f"cannot load the runtime library; build it on this system: {error}"
        ) from error


def text(pointer: Any) -> str:
    return str(ffi.string(pointer).decode(errors="replace"))


def new(struct: str) -> Any:
    """A zeroed struct of the API with its size set."""
    pointer = ffi.new(f"{struct}*")
    pointer.struct_size = ffi.sizeof(struct)
    return pointer


def check(status: int, otherwise: type[Error] = Error) -> None:
    if status:
        lib = library()
        kind = InputError if status == lib.VKD_INVALID_INPUT else otherwise
        raise kind(text(lib.vkd_last_error()))


@functools.cache
def dtype_names() -> tuple[str, ...]:
    """PyTorch's name for each `vkd_dtype`."""
    names: list[str] = []
    while name := library().vkd_dtype_name(len(names)):
        names.append(text(name))
    return tuple(names)
