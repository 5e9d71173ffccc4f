"""The single layers, which the peers compile too."""

import re
from dataclasses import dataclass

_KINDS = ("product", "convolution", "depthwise", "attention", "int8", "int4")


@dataclass(frozen=True)
class Layer:
    """The sizes of a convolution, which is 3 x 3 and keeps its input's shape, are channels, height
    and width; of attention, heads, tokens and head size; and of the others, rows, depth and
    columns.
    """

    kind: str
    sizes: tuple[int, int, int]

    @staticmethod
    def is_named(name: str) -> bool:
        return name.partition("-")[0] in _KINDS

    @classmethod
    def parse(cls, name: str) -> "Layer":
        found = re.fullmatch(r"(\w+)-([1-9]\d*)x([1-9]\d*)x([1-9]\d*)", name)
        if not found or found[1] not in _KINDS:
            raise ValueError(f"'{name}' is no layer; write KIND-AxBxC, of {', '.join(_KINDS)}")
        return cls(found[1], (int(found[2]), int(found[3]), int(found[4])))

    @property
    def name(self) -> str:
        return f"{self.kind}-{'x'.join(map(str, self.sizes))}"

    @property
    def weights(self) -> str | None:
        """Their type, if they are quantized."""
        return self.kind if self.kind in ("int8", "int4") else None

    @property
    def multiply_adds(self) -> int:
        a, b, c = self.sizes
        return (
            a * b * c * {"convolution": 9 * a, "depthwise": 9, "attention": 2 * b}.get(self.kind, 1)
        )


LAYERS = (
    Layer("product", (512, 1024, 1024)),
    Layer("convolution", (256, 14, 14)),
    Layer("depthwise", (144, 56, 56)),
    Layer("attention", (8, 2048, 64)),
    *(Layer(kind, (rows, 2048, 2048)) for kind in ("int8", "int4") for rows in (1, 128)),
)
