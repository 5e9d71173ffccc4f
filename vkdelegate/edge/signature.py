"""How a method is called and how it answers, in the form that docs/format.md describes."""

import inspect
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from vkdelegate.edge import sizes
from vkdelegate.edge.torch_private import pytree
from vkdelegate.errors import ExportError

Tree = dict[str, Any]


def travels(value: Any) -> bool:
    """Whether an input or output passes through the runtime, rather than being fixed."""
    return isinstance(value, torch.Tensor) or bool(sizes.symbols_of(value))


def is_plain(value: Any) -> bool:
    """Whether JSON gives the value back as it is."""
    try:
        return repr(json.loads(json.dumps(value))) == repr(value)
    except (TypeError, ValueError):
        return False


def _leaves(values: Sequence[Any]) -> Iterator[Tree]:
    index = itertools.count()
    for value in values:
        if travels(value):
            kind = "tensor" if isinstance(value, torch.Tensor) else "number"
            yield {"kind": kind, "index": next(index)}
        elif is_plain(fixed := sizes.expression(value)):
            yield {"kind": "constant", "value": fixed}
        else:
            raise ExportError(f"an input or output of type {type(value).__name__} cannot be stored")


def _class_keys(spec: Any) -> list[Any]:
    """The field names of a registered class, or else positions."""
    context, count = spec.context, spec.num_children
    if isinstance(context, list) and context and isinstance(context[0], list):
        context = context[0]  # a dataclass lists its fields that are None after the others
    named = isinstance(context, list) and len(context) == count
    return list(context) if named and is_plain(list(context)) else list(range(count))


def _tree(spec: Any, leaves: Iterator[Tree]) -> Tree:
    if spec.is_leaf():
        return next(leaves)
    tree: Tree = {"children": [_tree(child, leaves) for child in spec.children()]}
    if spec.type in (tuple, list):
        return {"kind": spec.type.__name__, **tree}
    if pytree.is_namedtuple_class(spec.context):
        keys = list(spec.context._fields)
        return {"kind": "namedtuple", "name": spec.context.__name__, "keys": keys, **tree}
    if pytree.is_structseq_class(spec.type):
        keys = list(spec.type.__match_args__)
        return {"kind": "namedtuple", "name": spec.type.__name__, "keys": keys, **tree}
    if spec.type is dict:
        if not is_plain(spec.context):
            raise ExportError(f"a dict's keys must be strings or numbers, not {spec.context}")
        return {"kind": "dict", "keys": spec.context, **tree}
    name = pytree.SUPPORTED_SERIALIZED_TYPES[spec.type].serialized_type_name
    if name != pytree.NO_SERIALIZED_TYPE_NAME_FOUND and is_plain(spec.context):
        tree["context"] = spec.context
    return {"kind": "class", "name": name, "keys": _class_keys(spec), **tree}


def keys_of(tree: Tree, path: tuple[Any, ...] = (), is_named: bool = False) -> dict[int, str]:
    """The way to each leaf that lies in something with keys, by the leaf's index."""
    if "children" not in tree:
        return {tree["index"]: ".".join(map(str, path))} if is_named and "index" in tree else {}
    pairs = zip(tree.get("keys") or itertools.count(), tree["children"], strict=False)
    found = (keys_of(child, (*path, key), is_named or "keys" in tree) for key, child in pairs)
    return {index: key for each in found for index, key in each.items()}


def learn_from(function: Callable[..., Any], signature: dict[str, Any]) -> None:
    """Adds what an exported program forgets: the order of keyword arguments, and the defaults."""
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    if names[: len(signature["positional"])] == signature["positional"]:
        signature["positional"] = names
    signature["defaults"] = {p.name: p.default for p in parameters if is_plain(p.default)}


def signature_of(
    program: ExportedProgram, inputs: Sequence[Any], outputs: Sequence[Any]
) -> dict[str, Any]:
    """`inputs` and `outputs` are the fake values of the user's flat ones."""
    call = program.module_call_graph[0].signature
    assert call is not None
    args, kwargs = _tree(call.in_spec, _leaves(inputs))["children"]
    count = len(args["children"])
    names = [name for name in call.forward_arg_names or () if name not in kwargs["keys"]]
    positional = names if len(names) == count else [f"arg{i}" for i in range(count)]
    trees = [*args["children"], *kwargs["children"]]
    return {
        "parameters": dict(zip([*positional, *kwargs["keys"]], trees, strict=True)),
        "positional": positional,
        "defaults": {},
        "result": _tree(call.out_spec, _leaves(outputs)),
    }


def flat_signature(inputs: Mapping[str, Any], outputs: Sequence[Any]) -> dict[str, Any]:
    """Of a method that takes these fake values one by one, and gives a tuple."""
    return {
        "parameters": dict(zip(inputs, _leaves(list(inputs.values())), strict=True)),
        "positional": list(inputs),
        "defaults": {},
        "result": {"kind": "tuple", "children": list(_leaves(outputs))},
    }
