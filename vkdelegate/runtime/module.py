"""A program loaded on a device."""

import io
import numbers
import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, BinaryIO, Self, SupportsBytes

from vkdelegate.errors import Error, InputError, LoadError
from vkdelegate.runtime.devices import Device
from vkdelegate.runtime.handle import Handle
from vkdelegate.runtime.method import DispatchTime, Method
from vkdelegate.runtime.native import check, ffi, library, new, text
from vkdelegate.runtime.options import LoadOptions


@dataclass(frozen=True)
class Statistics:
    """What a module holds and has done. `vkd_module_info` in the C header defines each field."""

    constant_bytes: int
    memory_bytes: int
    allocations: int
    recordings: int
    dispatches: int
    submissions: int = 0
    copied_bytes: int = 0
    tuned_kernels: int = 0
    pipelines: int = 0


class _Methods(dict[str, Method]):
    def __missing__(self, name: str) -> Method:
        raise Error(f"the program has no method '{name}'; it has {', '.join(self)}")


class Module:
    """Called like the model, and answers like the model. Made by `load`."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        info = self._info()
        self.device = Device.from_info(info.device)
        self.target = text(info.target)
        # "passed", "passed earlier" or "unchecked".
        self.self_check = ("unchecked", "passed", "passed earlier")[info.self_check]
        methods = [Method(handle, index) for index in range(info.method_count)]
        self.methods: dict[str, Method] = _Methods((method.name, method) for method in methods)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.methods["forward"](*args, **kwargs)

    def profile(self, /, *args: Any, **kwargs: Any) -> list[DispatchTime]:
        """Makes one call of `forward`, and gives the time of each of its dispatches."""
        return self.methods["forward"].profile(*args, **kwargs)

    def reset(self) -> None:
        """Puts mutable buffers back to their exported values, and random numbers to their seed."""
        with self._handle.lock:
            self._handle.check(library().vkd_reset(self._handle.pointer()))

    def seed(self, seed: int) -> None:
        """Makes the random numbers of the calls that follow repeatable."""
        if not isinstance(seed, numbers.Integral) or not -(1 << 63) <= int(seed) < 1 << 64:
            raise InputError(f"a seed is an integer of 64 bits, not {seed!r}")
        with self._handle.lock:
            self._handle.check(library().vkd_seed(self._handle.pointer(), int(seed) % (1 << 64)))

    def close(self) -> None:
        """Frees the device's memory."""
        self._handle.close()

    def device_properties(self, *names: str) -> dict[str, int]:
        """What a target's conditions see of the device."""
        values, value = {}, ffi.new("int64_t*")
        with self._handle.lock:
            pointer = self._handle.pointer()
            for name in names:
                check(library().vkd_get_device_property(pointer, name.encode(), value))
                values[name] = value[0]
        return values

    def attachment(self, name: str) -> bytes | None:
        """What `to_program` was given under that name."""
        data, nbytes = ffi.new("void**"), ffi.new("size_t*")
        with self._handle.lock:
            check(library().vkd_get_attachment(self._handle.pointer(), name.encode(), data, nbytes))
            return bytes(ffi.buffer(data[0], nbytes[0])) if data[0] else None

    def statistics(self) -> Statistics:
        info = self._info()
        return Statistics(*(getattr(info, field.name) for field in fields(Statistics)))

    def _info(self) -> Any:
        with self._handle.lock:
            info = new("vkd_module_info")
            check(library().vkd_get_module_info(self._handle.pointer(), info))
        return info

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<vkdelegate.Module on {self.device}, target {self.target}>"


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview | SupportsBytes | BinaryIO,
    device: int | str | Device | None = None,
    *,
    target: str | None = None,
    self_check: bool | None = None,
    tune: bool = False,
    tune_seconds: float | None = None,
    max_submission_ms: float | None = None,
    progress: Callable[[float], object] | None = None,
    precompile: bool = False,
) -> Module:
    """Loads a path, a program's bytes, a `Program` or a binary file object.

    `device` is an index or part of a name; without it, `VKD_DEVICE` or else the best device is
    taken. `target` forces a target, as `VKD_TARGET` does.

    `self_check` says whether a first load checks the target's results on the device; without it,
    `VKD_SELF_CHECK` does, or else all but software drivers are checked. `tune` times the file's
    alternatives for up to `tune_seconds`, by default 60, and later loads take the winners too.
    `max_submission_ms` cuts runs into submissions of about that time. `progress` is called with
    fractions from 0 to 1, and cancels the load by raising. `precompile` builds every pipeline now,
    where one for another method, a branch or a dynamic size would wait for its first use.
    """
    data: str | bytes
    if isinstance(source, str | os.PathLike):
        data = os.fsdecode(source)
    elif isinstance(source, bytes | bytearray | memoryview | SupportsBytes):
        data = bytes(source)
    elif hasattr(source, "read") and not isinstance(source, io.TextIOBase):
        try:
            data = bytes(source.read())
        except (OSError, ValueError) as error:
            raise LoadError(f"cannot read the file object: {error}") from error
    else:
        raise LoadError(
            f"load() takes a path, bytes or a Program, or a binary file object, not a "
            f"{type(source).__name__}"
        )
    if isinstance(device, Device):
        device = device.index
    options = LoadOptions(self_check, tune, tune_seconds, max_submission_ms, progress, precompile)
    return Module(Handle(data, None if device is None else str(device), target, options))
