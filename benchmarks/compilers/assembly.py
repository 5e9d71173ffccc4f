"""Counts the instructions in a compiler's listing, and finds its loops.

Counts are static, so both sides of a branch count. A paired fp16 instruction is two multiply-adds,
and an int8 dot product four. Adreno issues fp16 multiply-adds at twice the rate, so each is half a
slot.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from benchmarks.compilers.gpus import ADRENO, AMD, INTEL, MALI, NVIDIA, Family


@dataclass(frozen=True)
class _Syntax:
    multiply_add: str
    load: str  # from any memory
    spill: str
    label: str | None  # without labels, a branch gives its distance
    branch: str


_SYNTAX = {
    ADRENO.driver: _Syntax(
        r"\bmad\.f(?:32|16)|\bdp[24]acc",
        r"\b(isam|ldg|ldib|ldl|ldp|ldc|sam)\b",
        r"\b(ldp|stp)\b",
        r"(l\d+):",
        r"#(l\d+)",
    ),
    AMD.driver: _Syntax(
        r"v_(?:dual_|pk_)?(?:fma|mac|mad)\w*_f(?:32|16)|v_fma_mix|v_dot|v_wmma",
        r"^(t?buffer_load|global_load|ds_read|ds_load|scratch_load|image_load|s_buffer_load)",
        r"scratch_",
        r"(BB\d+):",
        r"branch\w* (BB\d+)",
    ),
    NVIDIA.driver: _Syntax(
        r"= (?:ffma|hfma2|idp4|[hi]mma)",
        r"= (ld|ldc|ldsm|tld)\b",
        r"\.local",
        r"block\S* \d+ (L\d+)",
        r"bra \S+ (L\d+)",
    ),
    INTEL.driver: _Syntax(
        r"\bmad(?:\.sat)? \(.*:h?f\b|\bdp4a",
        r"send.*(read|load| ld)",
        r"spill|fill|scratch|bti\(25[35]\)|ss\[",
        r"(L\d+):",
        r"while .* (L\d+)",
    ),
    MALI.driver: _Syntax(
        r"^FMA\.|^IDP", r"^(LD_|LOAD|TEX)", r"thread_local_pointer", None, r"BRANCHZ.*offset:(-\d+)"
    ),
}
# Each driver's name for a statistic. The units are the driver's own.
_REGISTERS = (
    "Registers used",
    "VGPRs",
    "Number of GPRs",
    "Max live registers",
    "GPRs",
    "Temp count",
)
_SPILLS = ("STP Count", "Spilled VGPRs", "Spills", "Spills to memory", "TMU Spills", "Spill count")
_OCCUPANCY = (
    "Max Waves Per Core",
    "Subgroups per SIMD",
    "Max warps/SM",
    "Threads",
    "Thread Count",
    "Max dispatch width",
)


@dataclass(frozen=True)
class Count:
    slots: float = 0
    multiply_adds: float = 0
    loads: float = 0
    spill_accesses: float = 0

    def __mul__(self, times: float) -> "Count":
        return Count(*(value * times for value in vars(self).values()))


def total(counts: Iterable[Count]) -> Count:
    return Count(*map(sum, zip(*(vars(count).values() for count in counts), strict=True)))


@dataclass(frozen=True)
class Loop:
    first: int
    last: int
    own: Count  # without the loops inside it

    def holds(self, other: "Loop") -> bool:
        return self.first < other.first and other.last <= self.last


@dataclass(frozen=True)
class Listing:
    registers: int | None
    occupancy: int | None
    spills: int | None
    # None for an instruction set that is not read here.
    whole: Count | None = None
    loops: Sequence[Loop] = ()
    # How many instructions of the listing it takes to do one thing in every invocation.
    copies: int = 1

    @property
    def inner(self) -> Loop | None:
        """The loop with the most multiply-adds, if it has over a tenth of them."""
        best = max(self.loops, key=lambda loop: loop.own.multiply_adds, default=None)
        if best and self.whole and best.own.multiply_adds * 10 > self.whole.multiply_adds:
            return best
        return None

    @property
    def spill_accesses(self) -> int:
        """In one turn of each loop."""
        return int(sum(loop.own.spill_accesses for loop in self.loops))


def read_listing(text: str, family: Family, subgroup: int | None = None) -> Listing:
    """`text` is what statistics_layer.cpp wrote; `subgroup` the size that the shader requires."""
    head, *parts = text.split("\n=== ")
    given = dict(line.split("\t") for line in head.splitlines() if "\t" in line)
    figures = [
        next((int(given[name]) for name in names if name in given), None)
        for names in (_REGISTERS, _OCCUPANCY, _SPILLS)
    ]
    registers, occupancy, spills = figures
    if (syntax := _SYNTAX.get(family.driver)) is None:
        return Listing(registers, occupancy, spills)
    assembly = next(part for part in parts if "ssembly" in part.partition("\n")[0])
    code, ends = _instructions(assembly, syntax)
    counts = [_count(line, syntax, subgroup) for line in code]
    loops = []
    for first, last in ends.items():
        inside = [(a, b) for a, b in ends.items() if first < a and b <= last]
        own = (counts[i] for i in range(first, last + 1) if not any(a <= i <= b for a, b in inside))
        loops.append(Loop(first, last, total(own)))
    # Intel's instructions are at most 16 wide.
    copies = 2 if family is INTEL and occupancy == 32 else 1
    return Listing(registers, occupancy, spills, total(counts), loops, copies)


def _instructions(assembly: str, syntax: _Syntax) -> tuple[list[str], dict[int, int]]:
    """And for each one that a branch goes back to, the last that does."""
    code: list[str] = []
    labels: dict[str, int] = {}
    ends = {}
    for line in map(str.strip, assembly.splitlines()[1:]):
        if syntax.label and (found := re.match(syntax.label, line)):
            labels[found[1]] = len(code)
        elif line and line[0] not in ";}":
            if found := re.search(syntax.branch, line):
                start = labels.get(found[1]) if syntax.label else len(code) + 1 + int(found[1])
                if start is not None:
                    ends[start] = len(code)
            code.append(line)
    return code, ends


def _count(line: str, syntax: _Syntax, subgroup: int | None) -> Count:
    # Adreno folds repetitions and pauses into an instruction.
    repeats = 1 + sum(map(int, re.findall(r"\(rpt(\d)\)", line)))
    pauses = sum(map(int, re.findall(r"\(nop(\d)\)", line)))
    found = len(re.findall(syntax.multiply_add, line))
    return Count(
        repeats / (2 if "mad.f16" in line else 1) + pauses,
        found and found * repeats * _width(line, subgroup),
        bool(re.search(syntax.load, line)),
        bool(re.search(syntax.spill, line)),
    )


def _width(line: str, subgroup: int | None) -> float:
    """The multiply-adds that an instruction does for one invocation."""
    if matrix := re.search(r"mma\.m(\d+)n(\d+)k(\d+)", line):
        return math.prod(map(int, matrix.groups())) / 32
    if matrix := re.search(r"v_wmma\w*_(\d+)x(\d+)x(\d+)", line):
        return math.prod(map(int, matrix.groups())) / (subgroup or 64)
    return (
        4
        if re.search("dp4|dot4|IDP", line)
        else 2
        if re.search("v2f16|v_pk_|hfma2|dot2", line)
        else 1
    )


def is_readable(family: Family) -> bool:
    """Whether its instructions are counted. Else there are only the driver's statistics."""
    return family.driver in _SYNTAX
