"""The base of indices and expressions."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

_instances: dict[Any, weakref.ref[Any]] = {}


class Interned(type):
    """Makes objects with equal positional fields one object.

    Expressions share their parts heavily. With this, comparing and hashing one never walks it.
    """

    def __call__(cls: type[T], *fields: Any) -> T:
        key = (cls, fields)
        instance: T | None = known() if (known := _instances.get(key)) else None
        if instance is None:
            instance = type.__call__(cls, *fields)
            _instances[key] = weakref.ref(instance, functools.partial(_instances.pop, key))
        return instance


def remembered(function: Function) -> Function:
    """For arithmetic on indices, which every layer of a model repeats."""
    return cast(Function, functools.lru_cache(maxsize=1 << 14)(function))
