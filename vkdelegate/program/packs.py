"""Compresses the blobs that are no constants, in packs of those that are needed together."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import zstandard

from vkdelegate.errors import LoadError
from vkdelegate.program import spirv
from vkdelegate.program.tables import schema, table

# Higher levels take several times as long, to save a twentieth.
_LEVEL = 9
# A pack ends at about this size, beyond which zstd would not look back.
_USUAL_BYTES = 4 << 20
MOST_BYTES = 1 << 30


@dataclass(frozen=True)
class Packed:
    """A blob that the file holds compressed, beside others of the same `group`."""

    data: bytes
    group: Hashable
    is_spirv: bool = False


def compress(blobs: Mapping[int, Packed]) -> Iterator[tuple[Any, bytes]]:
    """Each pack's table, which lacks the key of its blob, and that blob."""
    groups: dict[tuple[Hashable, bool], list[int]] = {}
    for key, blob in blobs.items():
        groups.setdefault((blob.group, blob.is_spirv), []).append(key)
    compressor = zstandard.ZstdCompressor(_LEVEL)
    for (_, is_spirv), keys in groups.items():
        coding = schema.Coding.Spirv if is_spirv else schema.Coding.Plain
        members, content = [], bytearray()
        for key in keys:
            data = blobs[key].data
            coded = spirv.encode(data) if is_spirv else data
            members.append(table("Member", key=key, nbytes=len(data), coded_bytes=len(coded)))
            content += coded
            if len(content) >= _USUAL_BYTES or key == keys[-1]:
                yield table("Pack", coding=coding, members=members), compressor.compress(content)
                members, content = [], bytearray()


def decompress(pack: Any, frame: bytes) -> dict[int, bytes]:
    """The blobs of a pack, by key."""
    nbytes = sum(member.codedBytes for member in pack.members)
    if nbytes > MOST_BYTES:
        raise LoadError(f"it has {nbytes} bytes in one pack, and the limit is {MOST_BYTES}")
    try:
        if zstandard.frame_content_size(frame) != nbytes:
            raise LoadError("it is damaged: a pack does not have the size of its blobs")
        content = zstandard.ZstdDecompressor().decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise LoadError(f"it is damaged: a pack cannot be decompressed ({error})") from error
    blobs, start = {}, 0
    for member in pack.members:
        coded = content[start : start + member.codedBytes]
        blobs[member.key] = spirv.decode(coded) if pack.coding == schema.Coding.Spirv else coded
        start += member.codedBytes
    return blobs
