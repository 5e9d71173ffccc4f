"""The options of `load`, as the C API's `vkd_load_options`."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from vkdelegate.errors import LoadError
from vkdelegate.runtime.native import library


@dataclass(frozen=True)
class LoadOptions:
    self_check: bool | None = None
    tune: bool = False
    tune_seconds: float | None = None
    max_submission_ms: float | None = None
    progress: Callable[[float], object] | None = None
    precompile: bool = False

    def fill(self, options: Any) -> None:
        """Sets all but the callback."""
        if self.progress is not None and not callable(self.progress):
            raise LoadError(f"progress is a {type(self.progress).__name__}, expected a function")
        if self.self_check is not None:
            options.self_check = library().VKD_ON if self.self_check else library().VKD_OFF
        options.precompile = bool(self.precompile)
        options.tune = bool(self.tune) or self.tune_seconds is not None
        options.tune_budget_ms = math.ceil(1000 * _amount("tune_seconds", self.tune_seconds))
        options.max_submission_ms = _amount("max_submission_ms", self.max_submission_ms)


def _amount(name: str, value: object) -> float:
    if value is None:
        return 0
    if not isinstance(value, numbers.Real) or not float(value) > 0:
        raise LoadError(f"{name} is {value!r}, expected a number above 0")
    return min(float(value), 1e9)
