"""The container of a .vkd file: a header, the Program table, and the blobs."""

import struct
from collections.abc import Mapping
from typing import Any

import xxhash

from vkdelegate.program.tables import serialize, table

MAGIC = b"\x89VKD\r\n\x1a\n"
VERSION = 1
# Magic, version, bytes of the file, bytes of the program, checksum of the program.
HEADER = struct.Struct("<8sQQQQ")
_ALIGNMENT = 64


class Blobs(dict[int, bytes]):
    """Data by key, which is its checksum too. Equal data is thus stored once."""

    def add(self, data: bytes, *, exact: bool = False) -> int:
        """Stores data. Unless `exact`, zeros pad it so that the next blob is aligned."""
        if not exact:
            data += bytes(-len(data) % _ALIGNMENT)
        key = xxhash.xxh3_64_intdigest(data)
        self.setdefault(key, data)
        return key


def assemble(program: Any, blobs: Mapping[int, bytes]) -> list[bytes]:
    """The pieces of the file, in order. Fills in the program's list of blobs."""
    ordered = sorted(blobs.items(), key=lambda blob: len(blob[1]) % _ALIGNMENT != 0)
    program.blobs = [table("Blob", key=key, nbytes=len(data)) for key, data in ordered]
    body = serialize(program)
    body += bytes(-(HEADER.size + len(body)) % _ALIGNMENT)
    total = HEADER.size + len(body) + sum(map(len, blobs.values()))
    header = HEADER.pack(MAGIC, VERSION, total, len(body), xxhash.xxh3_64_intdigest(body))
    return [header, body, *(data for _, data in ordered)]
