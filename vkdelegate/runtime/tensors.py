"""NumPy arrays and torch tensors as the C API's `vkd_tensor`."""

import functools
import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkdelegate.errors import InputError
from vkdelegate.runtime.native import dtype_names, ffi, library, new

Array = NDArray[Any]
_POINTER, _BYTES = ffi.typeof("void*"), ffi.typeof("char[]")


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _is_dense(tensor: Any) -> bool:
    return tensor.layout is sys.modules["torch"].strided and not tensor.is_nested


def to_bfloat16_bits(array: Array) -> Array:
    bits = array.view(np.uint32).astype(np.uint64)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16  # ties to even
    return np.where(np.isnan(array), 0x7FC0, rounded).astype(np.uint16)


def from_bfloat16_bits(bits: Array) -> Array:
    wide = bits.astype(np.uint32)
    wide <<= 16
    return wide.view(np.float32)


def describe(tensor: Any, value: Any, label: str, dtype: str | None = None) -> tuple[Any, Any]:
    """Points a `vkd_tensor` at an array or a tensor, whose dtype `dtype` may rename.

    Returns what must stay alive while the pointer is in use.
    """
    if isinstance(value, np.ndarray):
        if not value.dtype.isnative or not value.flags.aligned:
            value = value.astype(value.dtype.newbyteorder("="))
        if any(stride % max(value.itemsize, 1) for stride in value.strides):
            value = value.copy()
        name = value.dtype.name
        steps = [stride // max(value.itemsize, 1) for stride in value.strides]
    else:
        if value.is_meta or not _is_dense(value):
            raise InputError(f"{label} must be a dense tensor that holds data")
        if not value.is_cpu or value.is_conj() or value.is_neg():
            value = value.cpu().resolve_conj().resolve_neg()
        name, steps = str(value.dtype)[len("torch.") :], value.stride()
    name = dtype or name
    if name not in dtype_names():
        raise InputError(f"{label} has dtype {name}, which no program takes")
    if value.ndim > library().VKD_MAX_RANK:
        raise InputError(f"{label} has rank {value.ndim}, which no program takes")
    strides = ffi.new("int64_t[]", steps)
    tensor.dtype = dtype_names().index(name)
    tensor.rank = value.ndim
    tensor.shape = tuple(value.shape)
    tensor.strides = strides
    tensor.data = _pointer(value)
    return value, strides


class Slot:
    """A `vkd_tensor` that mostly gets values of one layout, for which only its address changes."""

    def __init__(self) -> None:
        self.tensor = new("vkd_tensor")
        self._layout: object = None
        self._strides: object = None

    def fill(self, value: Any, label: str, dtype: str | None = None) -> object:
        """As `describe`."""
        layout: object = None
        if isinstance(value, np.ndarray):
            if value.flags.aligned:
                layout = np.ndarray, value.dtype, value.shape, value.strides, dtype
        elif value.is_cpu and not (value.is_neg() or value.is_conj()) and _is_dense(value):
            layout = None, value.dtype, value.shape, value.stride(), dtype
        if layout is not None and layout == self._layout:
            self.refill(value)
            return value
        self._layout = None
        described, self._strides = describe(self.tensor, value, label, dtype)
        if described is value:
            self._layout = layout
        return described

    def refill(self, value: Any) -> None:
        """For a value that is laid out as the last one was."""
        self.tensor.data = _pointer(value)

    def clear(self) -> None:
        self._layout, self.tensor.data = None, ffi.NULL


def _pointer(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return ffi.cast(_POINTER, value.data_ptr())
    # NumPy's `ctypes` takes several times as long as the buffer protocol.
    plain = value.flags.c_contiguous
    return ffi.from_buffer(_BYTES, value) if plain else ffi.cast(_POINTER, value.ctypes.data)


def _as_bytes(value: Any) -> Array | None:
    """An array over a tensor's memory, to ask where that lies."""
    if isinstance(value, np.ndarray):
        return value
    if not is_torch(value) or not value.is_cpu or not _is_dense(value):
        return None
    size = value.element_size()
    interface = {
        "version": 3,
        "typestr": f"|V{size}",
        "shape": tuple(value.shape),
        "strides": tuple(stride * size for stride in value.stride()),
        "data": (value.data_ptr(), False),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface)) if value.numel() else None


def share_memory(first: Any, second: Any) -> bool:
    a, b = _as_bytes(first), _as_bytes(second)
    return a is not None and b is not None and np.shares_memory(a, b)


def why_not_writable(value: Any, others: Sequence[Any]) -> str | None:
    """Why writing a result back to an argument would not do what eager's mutation does."""
    if (array := _as_bytes(value)) is None:
        return None
    if not array.flags.writeable:
        return "is read-only"
    if any(
        size > 1 and not stride for size, stride in zip(array.shape, array.strides, strict=True)
    ):
        return "is expanded"
    if any(share_memory(value, other) for other in others):
        return "shares memory with another input"
    return None


def allocator(
    dtype: str, shape: Sequence[int], dim_order: Sequence[int], in_torch: bool
) -> Callable[[], Any]:
    """Makes empty tensors or arrays in the given layout. NumPy holds bfloat16 as its bits."""
    if in_torch:
        torch = sys.modules["torch"]
        kind = {"dtype": getattr(torch, dtype), "device": torch.device("cpu")}
        if tuple(dim_order) == tuple(range(len(shape))):
            return functools.partial(torch.empty, shape, **kind)
        return functools.partial(torch.empty_permuted, shape, dim_order, **kind)
    stored = [shape[axis] for axis in dim_order], np.dtype(dtype.replace("bfloat16", "uint16"))
    axes = [list(dim_order).index(axis) for axis in range(len(shape))]
    if axes == sorted(axes):
        return functools.partial(np.empty, *stored)
    return lambda: np.empty(*stored).transpose(axes)
