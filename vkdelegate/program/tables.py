"""Builds the schema's tables, which `runtime/schema/vkd.fbs` defines."""

from typing import Any

import flatbuffers

from vkdelegate import _schema as schema  # type: ignore[attr-defined]

__all__ = ["schema", "serialize", "table", "unpack"]


def table(kind: str, /, **fields: Any) -> Any:
    """The table called `kind`, with fields by their names in the schema."""
    result = getattr(schema, f"{kind}T")()
    for name, value in fields.items():
        head, *rest = name.split("_")
        attribute = head + "".join(word.title() for word in rest)
        if not hasattr(result, attribute):
            raise AttributeError(f"the table {kind} has no field {name}")
        setattr(result, attribute, value)
    return result


def serialize(root: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(root.Pack(builder))
    return bytes(builder.Output())


def unpack(kind: str, data: bytes) -> Any:
    """The inverse of `serialize`, for a root table called `kind`."""
    return getattr(schema, f"{kind}T").InitFromObj(getattr(schema, kind).GetRootAs(data))
