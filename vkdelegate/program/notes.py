"""What a partition keeps for people to read. Nothing that runs depends on it."""

import dataclasses
import json
import zlib
from collections.abc import Mapping, Sequence


@dataclasses.dataclass(frozen=True)
class Notes:
    # By target and then by dispatch, the operators that are fused into it.
    operators: Mapping[str, Sequence[Sequence[str]]]
    # GLSL, by the key of its SPIR-V.
    sources: Mapping[int, str]

    def pack(self) -> bytes:
        return json.dumps(vars(self)).encode()

    @classmethod
    def unpack(cls, blob: bytes) -> "Notes":
        # Format version 1 has no packs, and compresses this blob by itself.
        fields = json.loads(blob if blob.startswith(b"{") else zlib.decompress(blob))
        return cls(fields["operators"], {int(k): v for k, v in fields["sources"].items()})
