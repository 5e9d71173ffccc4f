"""How a method's flat inputs and outputs nest. docs/format.md describes the stored form."""

import collections
import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from vkdelegate.errors import InputError

Tree = dict[str, Any]


class Record(dict[Any, Any]):
    """Stands in for an output class that this process has not registered with PyTorch."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | slice) and not (isinstance(key, int) and key in self.keys()):
            return tuple(self.values())[key]
        return super().__getitem__(key)


def _registered(name: str) -> tuple[Any, Any] | None:
    """PyTorch's ways to serialize and to rebuild a class, if this process has them."""
    pytree = sys.modules.get("torch.utils._pytree")
    if pytree is None or (kind := pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.get(name)) is None:
        return None
    return pytree.SUPPORTED_SERIALIZED_TYPES[kind], pytree.SUPPORTED_NODES[kind]


@functools.cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields, rename=True)


def unflatten(tree: Tree, leaves: Sequence[Any]) -> Any:
    kind = tree["kind"]
    if kind == "constant":
        return tree["value"]
    if kind in ("tensor", "number"):
        return leaves[tree["index"]]
    children = [unflatten(child, leaves) for child in tree["children"]]
    if kind == "tuple":
        return tuple(children)
    if kind == "list":
        return children
    if kind == "namedtuple":
        return _named_tuple(tree["name"], tuple(tree["keys"]))(*children)
    if kind == "class" and "context" in tree and (known := _registered(tree["name"])):
        serialized, node = known
        if serialized.from_dumpable_context is None:
            return node.unflatten_fn(children, tree["context"])
    pairs = zip(tree["keys"], children, strict=True)
    return dict(pairs) if kind == "dict" else Record(pairs)


def _parts(tree: Tree, value: Any, path: str) -> list[Any]:
    keys = tree.get("keys", range(len(tree["children"])))
    if tree["kind"] in ("tuple", "list", "namedtuple"):
        if not isinstance(value, tuple | list) or len(value) != len(keys):
            raise InputError(f"input '{path}' must be a sequence of {len(keys)} items")
        return list(value)
    if isinstance(value, Mapping):
        if set(value) != set(keys):
            raise InputError(f"input '{path}' has the keys {list(value)}, expected {list(keys)}")
        return [value[key] for key in keys]
    if tree["kind"] == "class":
        if all(hasattr(value, str(key)) for key in keys):
            return [getattr(value, key) for key in keys]
        if (known := _registered(tree["name"])) and isinstance(value, known[1].type):
            parts = list(known[1].flatten_fn(value)[0])
            if len(parts) == len(keys):
                return parts
    raise InputError(f"input '{path}' is a {type(value).__name__}, expected the keys {list(keys)}")


def flatten(tree: Tree, value: Any, path: str, leaves: list[Any]) -> None:
    """Puts the parts of `value` in their places in `leaves`."""
    kind = tree["kind"]
    if kind in ("tensor", "number"):
        leaves[tree["index"]] = value
    elif kind == "constant":
        fixed = tree["value"]
        plain = value is None or isinstance(value, int | float | str)
        if not plain or (value != fixed and repr(value) != repr(fixed)):
            came = repr(value) if plain else f"a {type(value).__name__}"
            raise InputError(f"input '{path}' is {came}, but the export fixed it at {fixed!r}")
    else:
        keys = tree.get("keys", range(len(tree["children"])))
        for key, child, part in zip(keys, tree["children"], _parts(tree, value, path), strict=True):
            flatten(child, part, f"{path}[{key!r}]", leaves)


def leaves_of(tree: Tree) -> list[Tree]:
    if "children" not in tree:
        return [tree]
    return [leaf for child in tree["children"] for leaf in leaves_of(child)]
