"""The base of indices and expressions."""

import weakref
from typing import Any, TypeVar

T = TypeVar("T")

_instances: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()


class Interned(type):
    """Makes objects with equal positional fields one object.

    Expressions share their parts heavily. With this, comparing and hashing one never walks it.
    """

    def __call__(cls: type[T], *fields: Any) -> T:
        key = (cls, fields)
        if (instance := _instances.get(key)) is None:
            instance = _instances[key] = type.__call__(cls, *fields)
        return instance
