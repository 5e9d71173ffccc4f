"""The container of a .vkd file: a header, the Program table, and the blobs."""

import mmap
import struct
from collections.abc import Hashable, Mapping
from typing import Any

import numpy.typing as npt
import xxhash

from vkdelegate.errors import LoadError
from vkdelegate.program import packs
from vkdelegate.program.borrowed import Borrowed
from vkdelegate.program.packs import Packed
from vkdelegate.program.tables import serialize, table, unpack

MAGIC = b"\x89VKD\r\n\x1a\n"
VERSION = 2
# Magic, version, bytes of the file, bytes of the program, checksum of the program.
HEADER = struct.Struct("<8sQQQQ")
_ALIGNMENT = 64


# So much of a model is copied, and later changes to it do not matter. The rest is borrowed.
_COPIED_BYTES = 32 << 20

Piece = bytes | Borrowed


class Blobs(dict[int, Piece | Packed]):
    """Data by key, which is its checksum too. Equal data is thus stored once."""

    _copied = 0

    def add_array(self, array: npt.NDArray[Any]) -> int:
        """As `add` for the elements in row-major order. A large model's are not copied."""
        blob = Borrowed(array, -array.nbytes % _ALIGNMENT)
        if blob.key not in self:
            fits = self._copied + len(blob) <= _COPIED_BYTES
            self._copied += len(blob) * fits
            self[blob.key] = b"".join(blob.read()) if fits else blob
        return blob.key

    def add(self, data: bytes) -> int:
        """Stores data as it is. Zeros pad it so that the next blob is aligned."""
        data += bytes(-len(data) % _ALIGNMENT)
        key = xxhash.xxh3_64_intdigest(data)
        self.setdefault(key, data)
        return key

    def add_packed(self, data: bytes, group: Hashable, *, is_spirv: bool = False) -> int:
        """Stores data compressed. Whoever reads a blob of a group decompresses the others too."""
        key = xxhash.xxh3_64_intdigest(data)
        self.setdefault(key, Packed(data, group, is_spirv))
        return key


def assemble(program: Any, blobs: Mapping[int, Piece | Packed]) -> list[Piece]:
    """The pieces of the file, in order. Fills in the program's lists of blobs and packs."""
    stored = {key: blob for key, blob in blobs.items() if not isinstance(blob, Packed)}
    program.packs = []
    for pack, frame in packs.compress({k: b for k, b in blobs.items() if isinstance(b, Packed)}):
        pack.blob = xxhash.xxh3_64_intdigest(frame)
        stored[pack.blob] = frame
        program.packs.append(pack)
    return lay_out(program, stored)


def lay_out(program: Any, blobs: Mapping[int, Piece]) -> list[Piece]:
    """As `assemble`, for a program that has its packs, whose frames are among the blobs."""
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
        self.program = unpack("Program", _checked(data[HEADER.size : HEADER.size + size], checksum))
        self._places, start = {}, HEADER.size + size
        for blob in self.program.blobs:
            self._places[blob.key] = start, blob.nbytes
            start += blob.nbytes
        if (self.version == 1) != (self.program.packs is None):
            raise LoadError("it is damaged: its header has a wrong format version")
        self._packs = {m.key: pack for pack in self.program.packs or () for m in pack.members}
        self._unpacked: dict[int, bytes] = {}

    def blob(self, key: int) -> bytes:
        if key not in self._packs:
            return self._stored(key)
        if key not in self._unpacked:
            pack = self._packs[key]
            self._unpacked |= packs.decompress(pack, self._stored(pack.blob))
        return _checked(self._unpacked[key], key)

    def delegate(self, partition: int) -> Any:
        return unpack("Delegate", self.blob(self.program.partitions[partition].blob))

    def _stored(self, key: int) -> bytes:
        if key not in self._places:
            raise LoadError("it is damaged: a blob is missing")
        start, nbytes = self._places[key]
        return _checked(self._data[start : start + nbytes], key)


def _checked(part: bytes, checksum: int) -> bytes:
    if xxhash.xxh3_64_intdigest(part) != checksum:
        raise LoadError("it is damaged: a checksum does not match")
    return part
