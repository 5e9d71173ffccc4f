"""Owns one `vkd_module` and the callbacks that it holds."""

import logging
import os
import threading
from collections.abc import Callable
from typing import Any

from vkdelegate.errors import Error, LoadError, warn
from vkdelegate.runtime import host
from vkdelegate.runtime.native import check, ffi, library, new, text

logger = logging.getLogger("vkdelegate")


class Handle:
    def __init__(self, source: str | bytes, device: str | None, target: str | None) -> None:
        """`source` is a path, or a program's bytes."""
        lib = library()
        self._lock = threading.Lock()
        self._owner: int | None = None
        # The callbacks hold these lists and not the handle, so that dropping it frees the device.
        self._failures: list[BaseException] = []
        notices: list[str] = []
        alive: list[object] = []

        def log(_: object, level: int, message: Any) -> None:
            (notices.append if level == lib.VKD_LOG_WARNING else logger.error)(text(message))

        def run_host_operator(_: object, call: Any) -> None:
            alive[:] = host.run_operator(call)

        callbacks = (
            ffi.callback("void(void*, vkd_log_level, const char*)", log),
            self.callback("int(void*, const vkd_host_call*)", run_host_operator),
        )
        names = [ffi.NULL if n is None else ffi.new("char[]", n.encode()) for n in (device, target)]
        options, loaded = new("vkd_load_options"), ffi.new("vkd_module**")
        options.device, options.target = names
        options.log, options.run_host_operator = callbacks
        if isinstance(source, str):
            check(lib.vkd_load_file(os.fsencode(source), options, loaded), LoadError)
        else:
            check(lib.vkd_load_memory(source, len(source), options, loaded), LoadError)
        self.pointer = ffi.gc(loaded[0], lambda module, _=callbacks: lib.vkd_destroy(module))
        for notice in notices:
            warn(notice)

    def callback(self, signature: str, function: Callable[..., None]) -> Any:
        """A C callback that returns 0, or keeps the function's exception for `check`."""
        failures = self._failures

        def guarded(*args: Any) -> int:
            try:
                function(*args)
            except BaseException as error:
                failures.append(error)
                return 1
            return 0

        return ffi.callback(signature, guarded)

    def check(self, status: int) -> None:
        if not self._failures:
            return check(status)
        error = self._failures.pop()
        if not isinstance(error, Exception):
            raise error
        reason = " ".join(str(error).split())
        raise Error(f"{text(library().vkd_last_error())}: {reason}") from error

    def _acquire(self) -> None:
        if self._owner == threading.get_ident():
            raise Error("a host operator may not use the module that is running it")
        self._lock.acquire()
        self._owner = threading.get_ident()

    def __enter__(self) -> Any:
        """The module's pointer, for this thread alone."""
        self._acquire()
        if self.pointer is None:
            self.__exit__()
            raise Error("the module is closed; load it again")
        return self.pointer

    def __exit__(self, *_: object) -> None:
        self._owner = None
        self._lock.release()

    def close(self) -> None:
        self._acquire()
        try:
            if self.pointer is not None:
                ffi.release(self.pointer)
                self.pointer = None
        finally:
            self.__exit__()
