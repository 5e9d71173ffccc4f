"""Lets a model with recurrent layers take many tokens in one call.

For several tokens, such layers loop in Python, and some start from an empty state. So their code
for one token becomes the body of a `scan`. The linear layers before and after the recurrence stay
outside it, where the tokens share each load of a weight.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import Linear, Module
from torch.overrides import TorchFunctionMode

from vkdelegate.edge.control_flow import SCAN
from vkdelegate.edge.torch_private import pytree
from vkdelegate.integrations.transformers.cache import states_of


@dataclass(frozen=True)
class Mixer:
    """The module that uses the states of one layer of the cache."""

    module: Module
    layer: int
    first: list[Module]  # the linear layers that it calls before it uses a state
    last: Module  # the one that gives its result


class _Watching(TorchFunctionMode):
    """Notes the order in which a call enters modules and uses a cache's states."""

    def __init__(self, cache: Any) -> None:
        super().__init__()
        self._layers = {
            id(state): number
            for number, layer in enumerate(cache.layers)
            for state in states_of(layer).values()
        }
        self._stack: list[tuple[Module, list[Tensor]]] = []
        # Each linear layer as it is called, and each other module as it uses a state.
        self.events: list[Module] = []
        self.users: dict[int, set[Module]] = {}
        self.results: dict[Module, Any] = {}
        self.take_more: set[Module] = set()  # than one tensor

    def enter(self, module: Module, args: Any, kwargs: Any) -> None:
        self._stack.append((module, _tensors_in(args, kwargs)[1:]))
        self.events += [module] if isinstance(module, Linear) else []

    def leave(self, module: Module, _: Any, result: Any) -> None:
        self._stack.pop()
        self.results[module] = result

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for x in _tensors_in(args, kwargs):
            self.take_more |= {m for m, more in self._stack if any(x is each for each in more)}
            if id(x) in self._layers and self._stack:
                self.events.append(self._stack[-1][0])
                self.users.setdefault(self._layers[id(x)], set()).add(self._stack[-1][0])
        return func(*args, **(kwargs or {}))

    def mixer_of(self, layer: int) -> Mixer | None:
        users = self.users.get(layer, set())
        if len(users) != 1 or sum(users == each for each in self.users.values()) > 1:
            return None
        (module,) = users
        inner = {module, *module.children()}
        own = [each for each in self.events if each in inner]
        first, last = list(itertools.takewhile(lambda each: each is not module, own)), own[-1]
        is_plain = last is not module and self.results[last] is self.results[module]
        is_plain &= bool(first) and all(self.events.count(each) == 1 for each in (*first, last))
        return (
            Mixer(module, layer, first, last) if is_plain and not users & self.take_more else None
        )


def _tensors_in(*arguments: Any) -> list[Tensor]:
    return [x for x in pytree.tree_leaves(arguments) if isinstance(x, Tensor)]


def find_mixers(model: Module, cache: Any, decode: Callable[[], object]) -> list[Mixer]:
    """Watches `decode` add one token to `cache`. It finds none unless each recurrent layer has one
    module, which maps one tensor to another through linear layers at both ends."""
    watching = _Watching(cache)
    with contextlib.ExitStack() as hooks, watching:
        for module in model.modules():
            hooks.enter_context(module.register_forward_pre_hook(watching.enter, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(watching.leave))
        decode()
    found = [
        watching.mixer_of(number)
        for number, layer in enumerate(cache.layers)
        if any(kind == "recurrent_states" for kind, _ in states_of(layer))
    ]
    return [] if None in found else list(filter(None, found))


class _Done(Exception):
    """Ends a module's call early."""


@dataclass
class _Ending:
    """Stands in for a layer, and ends its owner's call after it. An exception that passed through
    the layer's own call would upset the tracer."""

    layer: Module

    def __getattr__(self, name: str) -> Any:
        return getattr(self.layer, name)

    def __call__(self, x: Tensor) -> None:
        self.layer(x)
        raise _Done


@contextlib.contextmanager
def _replacing(forwards: Mapping[Module, Callable[..., Any]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for module, forward in forwards.items():
            stack.enter_context(mock.patch.object(module, "forward", forward))
        yield


def _projections(mixer: Mixer, args: Any, kwargs: Any) -> list[Tensor]:
    """The results of its first layers, for all tokens."""
    results: list[Tensor] = []
    final = {name: _Ending(m) for name, m in mixer.module.named_children() if m is mixer.first[-1]}
    with contextlib.ExitStack() as stack, contextlib.suppress(_Done):
        stack.enter_context(mock.patch.dict(vars(mixer.module), final))
        for linear in mixer.first:
            stack.enter_context(linear.register_forward_hook(lambda *call: results.append(call[2])))
        mixer.module.forward(*args, **kwargs)
    return results


def _step(mixer: Mixer, weights: dict[str, Tensor], rows: Sequence[Tensor], given: Any) -> Any:
    """The input of its last layer, from one token's input and projections."""
    inputs = iter(rows[:1])
    args, kwargs = pytree.tree_map_only(Tensor, lambda _: next(inputs, None), given)
    known = {m: lambda _, row=row: row for m, row in zip(mixer.first, rows[1:], strict=True)}
    with _replacing({**known, mixer.last: lambda x: x}):
        return torch.func.functional_call(mixer.module, weights, args, kwargs)


def _scanned(mixer: Mixer, layer: Any, usual: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    module, states = mixer.module, states_of(layer)
    outside = {id(x) for linear in (*mixer.first, mixer.last) for x in linear.parameters()}
    named = (*module.named_parameters(), *module.named_buffers())
    weights = {name: x for name, x in named if id(x) not in outside}

    def body(*operands: Tensor) -> list[Tensor]:
        own = dict(zip(states, map(torch.clone, operands), strict=False))
        end = len(operands) - len(weights)
        shared = dict(zip(weights, operands[end:], strict=True))
        rows = [row.unsqueeze(1) for row in operands[len(own) : end]]
        with contextlib.ExitStack() as stack:
            count = torch.zeros((), dtype=torch.int64)
            stack.enter_context(mock.patch.object(layer, "cumulative_length_linear", count))
            for (kind, index), state in own.items():
                stack.enter_context(mock.patch.dict(getattr(layer, kind), {index: state}))
            result = _step(mixer, shared, rows, (args, kwargs))
        return [*own.values(), result.squeeze(1).clone(memory_format=torch.contiguous_format)]

    with _replacing({module: usual}):
        wholes = [_tensors_in(args, kwargs)[0], *_projections(mixer, args, kwargs)]
        sliced = [x.transpose(0, 1) for x in wholes]
        *after, stacked = SCAN(body, list(states.values()), sliced, tuple(weights.values()))
    for state, new in zip(states.values(), after, strict=True):
        state.copy_(new)
    return mixer.last(stacked.transpose(0, 1))


def scanning(mixers: Sequence[Mixer], cache: Any) -> contextlib.AbstractContextManager[None]:
    """Inside, each takes any number of tokens, and updates its states in `cache`."""
    return _replacing(
        {
            m.module: functools.partial(_scanned, m, cache.layers[m.layer], m.module.forward)
            for m in mixers
        }
    )
