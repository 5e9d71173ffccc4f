"""Lets `torch.export` capture `torch.as_tensor` of a dynamic size, which it would else fix.

torchaudio's resampling computes its result's length so.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_SYMBOLIC = (torch.SymInt, torch.SymFloat)


def _as_tensor(data: Any, dtype: torch.dtype | None = None, device: Any = None) -> torch.Tensor:
    usual = torch.int64 if isinstance(data, torch.SymInt) else torch.get_default_dtype()
    return torch.scalar_tensor(data, dtype=dtype or usual, device=device)


class KeepingSizesInTensorsDynamic(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.as_tensor and args and isinstance(args[0], _SYMBOLIC):
            function = _as_tensor
        return function(*args, **(kwargs or {}))
