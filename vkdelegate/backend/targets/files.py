"""Targets as JSON files, with the names of `Target`'s arguments."""

import dataclasses
import functools
import json
import math
import os
import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vkdelegate.backend.targets import shorthand
from vkdelegate.backend.targets.target import Target
from vkdelegate.errors import ExportError
from vkdelegate.program.files import replace_file


def save_target(target: Target, path: Path) -> None:
    replace_file(path, [f"{json.dumps(dataclasses.asdict(target), indent=1)}\n".encode()])


def target_from(fields: Any) -> Target:
    """From the JSON value of `dataclasses.asdict`."""
    return _typed(fields, Target, "the target")


def load_target(path: str | os.PathLike[str]) -> Target:
    try:
        return target_from(json.loads(Path(path).read_bytes()))
    except (OSError, ValueError) as error:
        raise ExportError(f"cannot read the target file {os.fspath(path)}: {error}") from error


def _arguments_of(kind: type) -> dict[str, Any]:
    """The type of each argument of a dataclass."""

    def type_in(owner: Any, name: str) -> Any:
        return typing.get_type_hints(owner)[name]

    paths = shorthand.PATHS if kind is Target else {}
    short = {name: functools.reduce(type_in, path.split("."), kind) for name, path in paths.items()}
    return typing.get_type_hints(kind) | short


def _typed(value: Any, kind: Any, name: str) -> Any:
    """A JSON value as the type that a field is declared with."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        hints = _arguments_of(kind)
        if unknown := value.keys() - hints.keys():
            raise ValueError(f"{name} has no field '{min(unknown)}'; there are {', '.join(hints)}")
        try:
            return kind(
                **{key: _typed(each, hints[key], f"'{key}'") for key, each in value.items()}
            )
        except TypeError as error:
            raise ValueError(f"{name} is incomplete: {error}") from error
    if origin is Mapping and isinstance(value, dict):
        return {key: _typed(each, parts[1], f"'{key}'") for key, each in value.items()}
    if origin is tuple and isinstance(value, list) and (... in parts or len(value) == len(parts)):
        return tuple(_typed(each, parts[0], f"an entry of {name}") for each in value)
    if origin is types.UnionType:  # a type, or None
        return None if value is None else _typed(value, parts[0], name)
    if origin is typing.Literal and value in parts:
        return value
    if kind is float and type(value) in (int, float):
        if math.isfinite(value):
            return value
    elif type(value) is kind:
        return value
    raise ValueError(f"{name} cannot be {json.dumps(value)[:60]}")
