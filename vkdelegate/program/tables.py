"""Builds the schema's tables, which `runtime/schema/vkd.fbs` defines."""

import functools
from collections.abc import Hashable
from typing import Any

import flatbuffers

from vkdelegate import _schema as schema  # type: ignore[attr-defined]

__all__ = ["SharedTables", "schema", "serialize", "table", "unpack"]


@functools.cache
def _attribute(name: str) -> str:
    head, *rest = name.split("_")
    return head + "".join(word.title() for word in rest)


def table(kind: str, /, **fields: Any) -> Any:
    """The table called `kind`, with fields by their names in the schema."""
    result = getattr(schema, f"{kind}T")()
    for name, value in fields.items():
        attribute = _attribute(name)
        if not hasattr(result, attribute):
            raise AttributeError(f"the table {kind} has no field {name}")
        setattr(result, attribute, value)
    return result


class _Builder(flatbuffers.Builder):
    """Writes equal strings once, and each `_Shared` table."""

    def __init__(self) -> None:
        super().__init__()
        self.written: dict[object, int] = {}

    def CreateString(self, text: str | bytes) -> int:
        if text not in self.written:
            self.written[text] = super().CreateString(text)
        return self.written[text]


class _Shared:
    def __init__(self, content: Any) -> None:
        self._content = content

    def Pack(self, builder: _Builder) -> int:
        if self not in builder.written:
            builder.written[self] = self._content.Pack(builder)
        return builder.written[self]


class SharedTables:
    """Makes tables that are written once however often they are used.

    Their fields are whole numbers, or tuples of these tables. They must be small: the runtime's
    verifier visits a table at each use, and allows a buffer no more visits than it has bytes.
    """

    def __init__(self) -> None:
        self._made: dict[object, _Shared] = {}

    def __call__(self, kind: str, /, **fields: Hashable) -> Any:
        key = kind, *fields.items()
        if key not in self._made:
            self._made[key] = _Shared(table(kind, **fields))
        return self._made[key]


def serialize(root: Any) -> bytes:
    builder = _Builder()
    builder.Finish(root.Pack(builder))
    return bytes(builder.Output())


def unpack(kind: str, data: bytes) -> Any:
    """The inverse of `serialize`, for a root table called `kind`."""
    return getattr(schema, f"{kind}T").InitFromObj(getattr(schema, kind).GetRootAs(data))
