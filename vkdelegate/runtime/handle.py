"""Owns one `vkd_module` and the callbacks that it holds."""

import logging
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from vkdelegate.errors import Error, LoadError, warn
from vkdelegate.runtime import host
from vkdelegate.runtime.native import check, ffi, library, new, text
from vkdelegate.runtime.options import LoadOptions

logger = logging.getLogger("vkdelegate")
_DEFAULTS = LoadOptions()
_HANDLES: "weakref.WeakSet[Handle]" = weakref.WeakSet()


class Handle:
    """Take `lock`, and then ask for `pointer()`.

    The lock is a plain one, since Ctrl-C can land inside a context manager that is written in
    Python, and leave it held.
    """

    def __init__(
        self,
        source: str | bytes,
        device: str | None,
        target: str | None,
        settings: LoadOptions = _DEFAULTS,
    ) -> None:
        """`source` is a path, or a program's bytes."""
        lib = library()
        self.lock = threading.RLock()
        self.is_running = False
        # The callbacks hold these lists and not the handle, so that dropping it frees the device.
        failures: list[BaseException] = []
        notices: list[str] | None = []
        alive: list[object] = []
        self._failures = failures

        def log(_: object, level: int, message: Any) -> None:
            if level != lib.VKD_LOG_WARNING:
                logger.error(text(message))
            else:
                (logger.warning if notices is None else notices.append)(text(message))

        def run_host_operator(_: object, call: Any) -> int:
            alive[:] = host.run_operator(call)
            return 0

        def report(_: object, fraction: float) -> int:
            if settings.progress:
                settings.progress(fraction)
            return len(failures)

        # Python handles a pending signal on entering any function, and Ctrl-C's handler raises.
        self.should_stop = self.callback("int(void*)", lambda _: len(failures))
        callbacks = (
            self.callback("void(void*, vkd_log_level, const char*)", log),
            self.callback("int(void*, const vkd_host_call*)", run_host_operator),
        )
        names = [ffi.NULL if n is None else ffi.new("char[]", _c_text(n)) for n in (device, target)]
        options, loaded = new("vkd_load_options"), ffi.new("vkd_module**")
        on_progress = self.callback("int(void*, double)", report)
        settings.fill(options)
        options.device, options.target = names
        options.log, options.run_host_operator = callbacks
        options.on_progress = on_progress
        try:
            if isinstance(source, str):
                status = lib.vkd_load_file(_c_text(source), options, loaded)
            else:
                status = lib.vkd_load_memory(source, len(source), options, loaded)
        finally:
            self._pointer = ffi.gc(loaded[0], lambda module, _=callbacks: lib.vkd_destroy(module))
        self.check(status, LoadError)
        _HANDLES.add(self)
        noted, notices = notices or [], None
        for notice in noted:
            warn(notice)

    def callback(self, signature: str, function: Callable[..., int | None]) -> Any:
        """A C callback. If the function raises, it returns 1 and `check` has the exception."""
        failures = self._failures
        error = None if signature.startswith("void") else 1
        return ffi.callback(signature, function, error, lambda _, e, trace: failures.append(e))

    def check(self, status: int, otherwise: type[Error] = Error, last_error: Any = None) -> None:
        if not self._failures:
            return check(status, otherwise, last_error)
        error, lib = self._failures[0], library()
        self._failures.clear()
        if status in (lib.VKD_OK, lib.VKD_CANCELLED) or not isinstance(error, Exception):
            raise error
        reason = " ".join(str(error).split())
        raise otherwise(f"{text(lib.vkd_last_error())}: {reason}") from error

    def pointer(self) -> Any:
        if self.is_running:
            raise Error("a host operator may not use the module that is running it")
        if self._pointer is None:
            raise Error("the module is closed; load it again")
        return self._pointer

    def __reduce__(self) -> NoReturn:
        raise Error(
            "a loaded module holds a device, and can be neither pickled nor deep-copied; pass on "
            "its file or its Program, and load that"
        )

    def close(self) -> None:
        with self.lock:
            if self._pointer is not None:
                pointer, self._pointer = self.pointer(), None
                ffi.release(pointer)


def _c_text(value: str) -> bytes:
    if "\0" in value:
        raise LoadError(f"{value!r} cannot be a name, since it has a null character")
    return os.fsencode(value)


def _unlock_all() -> None:
    """A child lacks the threads that held these. It must get as far as the runtime's refusal."""
    for handle in _HANDLES:
        handle.lock, handle.is_running = threading.RLock(), False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_all)
