"""A graph as plain data. Its steps are Python expressions, so it can be printed as a script."""

import enum
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

# A size that is dynamic is the tuple of its values in each call.
Extent = int | tuple[int, ...]


def in_call(extent: Extent, call: int) -> int:
    return extent if isinstance(extent, int) else extent[call]


class Role(enum.StrEnum):
    """Each is the first letter of such a leaf's name."""

    INPUT = "x"
    MUTATED = "m"  # an input that one step writes to, and then gives
    CONSTANT = "c"
    STATE = "s"  # a buffer that one step writes to


@dataclass(frozen=True)
class Leaf:
    """Whole numbers from `low` to below `high`, times `unit`, plus `offset`."""

    name: str
    shape: tuple[Extent, ...]
    dtype: str
    low: int
    high: Extent
    unit: float = 1
    offset: float = 0
    is_transposed: bool = False  # in memory, where its second axis is then the last

    @property
    def role(self) -> Role:
        return Role(self.name[0])

    @property
    def is_argument(self) -> bool:
        return self.role in (Role.INPUT, Role.MUTATED)

    def code(self, call: int) -> str:
        shape = tuple(in_call(extent, call) for extent in self.shape)
        seed = int(self.name[1:]) * 10 + call * self.is_argument
        high = max(in_call(self.high, call), self.low + 1)
        text = f"torch.randint({self.low}, {high}, {shape}, generator=seeded({seed}))"
        text += f".mul({self.unit})" * (self.unit != 1) + f".add({self.offset})" * bool(self.offset)
        text += f".to({self.dtype})"
        return text + ".movedim(1, -1).contiguous().movedim(-1, 1)" * self.is_transposed


class Rounding(enum.Enum):
    """What a device may do to a step's floats."""

    NEAREST = enum.auto()  # nothing, if the result can be represented
    LOOSE = enum.auto()  # errors of a few units in the last place
    LAYER = enum.auto()  # the same, in the precision that the options give to weights


@dataclass(frozen=True)
class Step:
    name: str
    code: str
    rounding: Rounding
    # An input like the result, for shrinking.
    stand_in: Leaf | None = None

    @property
    def operands(self) -> list[str]:
        return list(dict.fromkeys(re.findall(r"\b[xmcsv]\d+\b", self.code)))

    @property
    def mutated(self) -> list[str]:
        """The inputs that it writes to. Other steps may ask for their shapes."""
        return re.findall(r"\bm\d+\b(?!\.shape)", self.code)

    def reading(self, old: str, new: str) -> "Step":
        return replace(self, code=re.sub(rf"\b{old}\b", new, self.code))


@dataclass(frozen=True)
class Case:
    leaves: tuple[Leaf, ...] = ()
    steps: tuple[Step, ...] = ()
    outputs: tuple[str, ...] = ()
    calls: int = 1
    # How far a dynamic size's bound lies above its largest value; None for no bound.
    headroom: int | None = 0
    options: Mapping[str, Any] = field(default_factory=dict)  # of `vkd.export`
    target_changes: Mapping[str, Any] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def arguments(self) -> list[Leaf]:
        return [leaf for leaf in self.leaves if leaf.is_argument]

    @property
    def dynamic_sizes(self) -> list[tuple[int, ...]]:
        extents = (extent for leaf in self.arguments for extent in leaf.shape)
        return list(dict.fromkeys(extent for extent in extents if not isinstance(extent, int)))

    def at_sizes_of(self, call: int) -> "Case":
        """With one call, and no dynamic size."""

        def fixed(leaf: Leaf) -> Leaf:
            shape = tuple(in_call(extent, call) for extent in leaf.shape)
            return replace(leaf, shape=shape, high=in_call(leaf.high, call))

        steps = [
            replace(step, stand_in=fixed(step.stand_in)) if step.stand_in else step
            for step in self.steps
        ]
        return replace(self, leaves=tuple(map(fixed, self.leaves)), steps=tuple(steps), calls=1)

    def pruned(self) -> "Case":
        """Without what no output needs."""
        needed, steps = set(self.outputs), []
        for step in reversed(self.steps):
            if step.name in needed:
                steps.append(step)
                needed.update(step.operands)
        leaves = tuple(leaf for leaf in self.leaves if leaf.name in needed)
        return replace(self, leaves=leaves, steps=tuple(reversed(steps)))


@dataclass(frozen=True)
class Place:
    """Where a program runs. `manifest` is a software driver's; `device` is as for `vkd.load`."""

    target: str
    label: str = ""
    manifest: str | None = None
    device: str | None = None
    changes: str = ""  # to the target's fields, as keyword arguments

    @property
    def environment(self) -> dict[str, str]:
        return {"VK_ICD_FILENAMES": self.manifest} if self.manifest else {}

    def __str__(self) -> str:
        return f"{self.target} on {self.label}"


class Verdict(enum.StrEnum):
    DEVICE = "right on the device"
    HOST = "right with host operators"
    REFUSED = "refused"
    NOT_EXPORTABLE = "not captured by torch.export"
    WRONG = "wrong"
    CRASHED = "crashed"
    HUNG = "hung"

    @property
    def is_fault(self) -> bool:
        return self in (Verdict.WRONG, Verdict.CRASHED, Verdict.HUNG)


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    detail: str = ""
    place: Place | None = None  # of a fault that came after export
    # The absolute error that each output and argument may have in each call.
    tolerances: tuple[tuple[float, ...], ...] = ()
