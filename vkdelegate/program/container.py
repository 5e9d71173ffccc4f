"""The container of a .vkd file: a header, the Program table, and the blobs."""

import mmap
import struct
from collections.abc import Mapping
from typing import Any

import xxhash

from vkdelegate.errors import LoadError
from vkdelegate.program.tables import serialize, table, unpack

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


class Reader:
    """A file's tables, for tools. Each part is checked against its checksum when it is read."""

    def __init__(self, data: bytes | mmap.mmap) -> None:
        if len(data) < HEADER.size or data[: len(MAGIC)] != MAGIC:
            raise LoadError("it is not a .vkd file")
        _, self.version, self.nbytes, size, checksum = HEADER.unpack_from(data)
        if self.version > VERSION:
            raise LoadError(f"it has format {self.version}; upgrade vkdelegate to read it")
        if self.nbytes != len(data):
            raise LoadError(f"it is damaged: it has {len(data)} bytes, expected {self.nbytes}")
        self._data = data
        self.program = unpack("Program", self._checked(HEADER.size, size, checksum))
        self._places, start = {}, HEADER.size + size
        for blob in self.program.blobs:
            self._places[blob.key] = start, blob.nbytes
            start += blob.nbytes

    def blob(self, key: int) -> bytes:
        return self._checked(*self._places[key], key)

    def delegate(self, partition: int) -> Any:
        return unpack("Delegate", self.blob(self.program.partitions[partition].blob))

    def _checked(self, start: int, nbytes: int, checksum: int) -> bytes:
        part = self._data[start : start + nbytes]
        if xxhash.xxh3_64_intdigest(part) != checksum:
            raise LoadError("it is damaged: a checksum does not match")
        return part
