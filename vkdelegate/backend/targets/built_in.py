"""The built-in targets, their sets, and what the argument `targets` stands for."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from vkdelegate.backend.targets import gpus
from vkdelegate.backend.targets.files import load_target
from vkdelegate.backend.targets.software import SOFTWARE
from vkdelegate.backend.targets.target import Target
from vkdelegate.errors import ExportError

# A target, the name of a built-in one or of a set, or the path of a target file.
Wanted = Target | str | os.PathLike[str]

PORTABLE, MATRICES = Target("portable"), gpus.MATRICES

# Each is in the order in which the runtime tries them.
_PHONES = gpus.ADRENO_6, gpus.ADRENO_7, gpus.MALI, gpus.POWERVR, gpus.VIDEOCORE, gpus.APPLE
_PCS = gpus.INTEL, gpus.INTEL_DISCRETE, gpus.AMD_INTEGRATED, gpus.AMD, gpus.NVIDIA, gpus.DESKTOP
BUILT_IN = (*SOFTWARE, *_PHONES, *_PCS, gpus.MOBILE, PORTABLE)
_SETS = {
    # Samsung's Xclipse is AMD's design, and laptops have Adreno and Apple's GPUs too.
    "phones": (*_PHONES, gpus.AMD_INTEGRATED, gpus.MOBILE, PORTABLE),
    "pcs": (gpus.ADRENO_7, gpus.APPLE, *_PCS, gpus.MOBILE, PORTABLE),
    "software": (*SOFTWARE, PORTABLE),
}
# With precision="fp16", these come first in a set that has PCs.
_WITH_MATRICES = gpus.AMD_MATRICES, MATRICES


def _with_dots(target: Target) -> Target:
    able = replace(target.capabilities, integer_dots=True)
    is_fast = {"integerDotProduct4x8BitPackedSignedAccelerated": (1, 1)}
    # All of that family have the instruction, though Mesa does not report it.
    suits = {**target.suits, **({} if target is gpus.ADRENO_7 else is_fast)}
    return replace(target, name=f"{target.name}-int8", suits=suits, capabilities=able)


# With activations="int8", each comes before the target whose name it has here.
_WITH_DOTS = {each.name: _with_dots(each) for each in BUILT_IN if each.tuning.tiled.integer_tiles}
BY_NAME = {each.name: each for each in (*BUILT_IN, *_WITH_MATRICES, *_WITH_DOTS.values())}


def _names_a_file(text: str) -> bool:
    return text.lower().endswith(".json") or os.path.isfile(text)


def _named(entry: Wanted | None, halves: bool) -> Iterator[Target]:
    if entry is None or (isinstance(entry, str) and entry in _SETS):
        members = BUILT_IN if entry is None else _SETS[entry]
        yield from _WITH_MATRICES * (halves and gpus.DESKTOP in members)
        yield from members
    elif isinstance(entry, Target):
        yield entry
    elif isinstance(entry, str) and entry in BY_NAME:
        yield BY_NAME[entry]
    elif isinstance(entry, os.PathLike) or (isinstance(entry, str) and _names_a_file(entry)):
        yield load_target(entry)
    else:
        raise ExportError(
            f"there is no target {entry!r}; the built-in ones are {', '.join(BY_NAME)}, and the "
            f"sets {', '.join(_SETS)}"
        )


def resolve_targets(
    wanted: Iterable[Wanted] | Wanted | None, halves: bool = False, integers: bool = False
) -> list[Target]:
    """The targets in the given order, except that `portable` is always last. Where sets are joined,
    the targets with matrices come first, and those for unknown devices follow the families.

    `halves` and `integers` say that the export has precision="fp16" and activations="int8".
    """
    is_one = wanted is None or isinstance(wanted, str | Target | os.PathLike)
    entries: list[Any] = [wanted] if is_one else list(wanted)  # type: ignore[arg-type]
    named: dict[str, Target] = {}
    for target in (target for entry in entries for target in _named(entry, halves)):
        if named.setdefault(target.name, target) != target:
            raise ExportError(f"two different targets are called '{target.name}'")
    if not named:
        raise ExportError("targets is empty; leave it out to get the default set")
    has_sets = any(isinstance(entry, str) and entry in _SETS for entry in entries)
    first = [target.name for target in _WITH_MATRICES] * has_sets
    last = [gpus.DESKTOP.name, gpus.MOBILE.name] * has_sets + [PORTABLE.name]
    places = {name: place for place, name in enumerate([*first, "", *last])}
    ordered = sorted(named.values(), key=lambda t: places.get(t.name, places[""]))
    return with_dots(ordered) if integers else ordered


def with_dots(plain: Iterable[Target]) -> list[Target]:
    """Each built-in target comes after its form with integer dot products, if it has one."""
    targets: dict[str, Target] = {}
    for target in plain:
        if target.name in _WITH_DOTS and BY_NAME[target.name] == target:
            targets.setdefault(_WITH_DOTS[target.name].name, _WITH_DOTS[target.name])
        targets.setdefault(target.name, target)
    return list(targets.values())
