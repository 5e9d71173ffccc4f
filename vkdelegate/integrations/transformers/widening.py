"""Makes a float32 model of one whose weights have 16 bits, without converting those.

The model casts a weight each time that it reads one. A traced graph then has the cast, which the
backend sees through, and an eager run holds one weight at a time in float32.
"""

import contextlib
import copy
import functools
import os
from collections.abc import Iterator
from typing import Any, cast
from unittest import mock

import torch
import transformers
from torch.overrides import TorchFunctionMode

from vkdelegate.edge import torch_private
from vkdelegate.edge.torch_private import pytree

aten = torch.ops.aten

NARROW = (torch.bfloat16, torch.float16)


class Widened(torch.Tensor):
    """A float32 tensor whose values lie in `narrow_values` until an operator needs them."""

    narrow_values: torch.Tensor

    @staticmethod
    def __new__(cls, narrow: torch.Tensor) -> "Widened":
        made: Widened = torch_private.without_storage(cls, narrow, torch.float32)
        made.narrow_values = narrow.detach()
        return made

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is aten.embedding.default:
            return func(stored_values(args[0]), *args[1:], **(kwargs or {})).float()
        args, kwargs = pytree.tree_map_only(cls, lambda x: x.narrow_values.float(), (args, kwargs))
        return func(*args, **(kwargs or {}))


def stored_values(weight: torch.Tensor) -> torch.Tensor:
    """The tensor that an export finds as the constant."""
    return weight.narrow_values if isinstance(weight, Widened) else weight.detach()


def _read(name: str, module: torch.nn.Module) -> torch.Tensor:
    narrow = getattr(module, f"narrow_{name}")
    if torch.compiler.is_compiling():
        return cast(torch.Tensor, aten._to_copy.default(narrow, dtype=torch.float32))
    return Widened(narrow)


@functools.cache
def _widening(kind: type, names: tuple[str, ...]) -> type:
    """A subclass of the same name, since `transformers` looks its classes up by that."""
    members: dict[str, Any] = {name: property(functools.partial(_read, name)) for name in names}
    if issubclass(kind, transformers.PreTrainedModel):
        members |= {"dtype": torch.float32, "config_class": kind.config_class}
    members |= {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    return type(kind.__name__, (kind,), members)


class _Unconverted(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        converts = func is torch.Tensor.to and (kwargs or {}).get("dtype") is torch.float32
        if converts and args[0].dtype in NARROW:
            kwargs = {**kwargs, "dtype": args[0].dtype}
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def keeping_narrow_weights() -> Iterator[None]:
    """A model that is loaded in float32 gets each 16-bit weight as it lies in its mapped file.

    To load it in 16 bits would round its float32 weights, and the buffers that it computes.
    """
    # A mode holds only in its own thread.
    with mock.patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"), _Unconverted():
        yield


def widened(model: Any) -> Any:
    """A model that computes what `model.float()` does, and shares its matrices with `model`."""
    dtypes = {x.dtype for x in (*model.parameters(), *model.buffers())}
    if dtypes.isdisjoint(NARROW):
        return model
    shared: dict[int, Any] = {id(x): x.float() if x.dtype in NARROW else x for x in model.buffers()}
    for x in model.parameters():
        is_small = x.dtype in NARROW and x.dim() < 2
        shared[id(x)] = torch.nn.Parameter(x.detach().float(), False) if is_small else x
    wide = copy.deepcopy(model, shared)
    for module in wide.modules():
        own = module.named_parameters(recurse=False, remove_duplicate=False)
        matrices = {name: x for name, x in own if x.dtype in NARROW}
        for name, matrix in matrices.items():
            delattr(module, name)
            module.register_parameter(f"narrow_{name}", matrix)
        if is_model := isinstance(module, transformers.PreTrainedModel):
            module.config.dtype = torch.float32
        if matrices or is_model:
            module.__class__ = _widening(cast(type, type(module)), tuple(matrices))
    return wide
