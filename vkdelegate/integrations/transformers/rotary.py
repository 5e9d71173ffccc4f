"""Rotary embeddings, whose frequencies may depend on the whole sequence's length, as LongRoPE's do.

A model sees that length only in the positions of one call. So a program keeps it as state, and the
cache is filled again when the sequence passes a length at which the frequencies change.
"""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationMixin

from vkdelegate.edge.scalars import REQUIRE


def takes_positions(model: Any) -> bool:
    """Whether `generate` gives it plain positions to rotate by. Without those, some models count
    from 0 in each call."""
    name = "_prepare_position_ids_for_generation"
    is_plain = getattr(type(model), name, None) is getattr(GenerationMixin, name, None)
    rotates = any(hasattr(module, "rope_type") for module in model.modules())
    return is_plain and rotates and "position_ids" in inspect.signature(model.forward).parameters


def _thresholds(module: Any) -> list[int]:
    kinds = getattr(module, "rope_type", None)
    if not isinstance(kinds, str | dict):
        return []
    given = module.config.rope_parameters
    each = [given] if isinstance(kinds, str) else [given[layer] for layer in kinds]
    return [p["original_max_position_embeddings"] for p in each if p["rope_type"] == "longrope"]


def thresholds_of(model: torch.nn.Module, capacity: int) -> list[int]:
    """The lengths past which the frequencies change, as far as a sequence can pass them."""
    return sorted({n for module in model.modules() for n in _thresholds(module) if n < capacity})


@contextlib.contextmanager
def without_dynamic_scaling(model: torch.nn.Module, capacity: int) -> Iterator[None]:
    """It branches in Python, and starts only past the length that the model was made for."""
    with contextlib.ExitStack() as stack:
        module: Any
        for module in model.modules():
            is_dynamic = getattr(module, "rope_type", None) == "dynamic"
            if is_dynamic and capacity <= module.original_max_seq_len:
                stack.callback(setattr, module, "rope_type", module.rope_type)
                module.rope_type = "default"
        yield


class Horizon(torch.nn.Module):
    """The length that the keys in the cache were rotated for, and their tokens."""

    planned: Tensor
    tokens: Tensor

    def __init__(self, thresholds: list[int], capacity: int) -> None:
        super().__init__()
        self.thresholds = thresholds
        self.register_buffer("planned", torch.zeros((), dtype=torch.int64))
        self.register_buffer("tokens", torch.zeros(capacity, dtype=torch.int64))

    def plan(self, used: Tensor, count: Tensor) -> Tensor:
        """For `count` more tokens. It gives how many must be fed again: none, or if they outgrow
        the plan, all that are `used`."""
        stale = torch.where(self._changes_between(self.planned, used + count), used, 0)
        self.planned.copy_(self.planned.maximum(used + count))
        return stale

    def first_tokens(self, count: Tensor) -> Tensor:
        return self.tokens[torch.arange(len(self.tokens)) < count]

    def rewind(self, count: Tensor) -> Tensor:
        """Gives `count`, or 0 if so short a sequence has other frequencies than the keys have."""
        kept = torch.where(self._changes_between(count, self.planned), 0, count)
        self.planned.copy_(kept)
        return kept

    def _changes_between(self, shorter: Tensor, longer: Tensor) -> Tensor:
        ends = torch.tensor(self.thresholds)
        return ((shorter <= ends) & (longer > ends)).any()

    def require_planned(self, used: Any, count: Any) -> None:
        """On numbers alone, so that a refusal comes before any state is written."""
        planned = self.planned.item()
        for end in self.thresholds:
            REQUIRE(
                (planned > end) | (used + count <= end) | (used == 0),
                "these tokens would change the rotary scaling; call the method 'plan' first",
            )

    @contextlib.contextmanager
    def appending(self, model: torch.nn.Module, ids: Tensor, positions: Tensor) -> Iterator[None]:
        """Inside, each rotary embedding also sees the last position that is planned."""
        self.planned.copy_(self.planned.maximum(positions[-1] + 1))
        self.tokens.index_copy_(0, positions, ids[0])

        def extended(own: Tensor) -> Tensor:
            return torch.cat([own, (self.planned - 1).expand(*own.shape[:-1], 1)], -1)

        def before(_: Any, args: Any, kwargs: Any) -> Any:
            if "position_ids" in kwargs:
                return args, {**kwargs, "position_ids": extended(kwargs["position_ids"])}
            return (args[0], extended(args[1]), *args[2:]), kwargs

        def after(_: Any, __: Any, results: Any) -> Any:
            return tuple(each[..., :-1, :] for each in results)

        with contextlib.ExitStack() as hooks:
            for module in filter(_thresholds, model.modules()):
                hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
                hooks.enter_context(module.register_forward_hook(after))
            yield
