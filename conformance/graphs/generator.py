"""Makes the case of a seed."""

import random
import re
from dataclasses import replace
from typing import Any

import torch

from conformance.graphs.builder import DTYPES, FLOATS, Builder
from conformance.graphs.case import Case
from conformance.graphs.recipes import FAMILIES

# The first call is the one that is traced, and so has no size below 2.
_CALLS = 3


def _dynamic_sizes(chance: random.Random) -> list[tuple[int, ...]]:
    traced = chance.sample([6, 9, 10, 11, 13], chance.choice([1, 1, 2]))
    return [(n, chance.choice([4, 8, 15, 21, 40]), chance.choice([0, 1, 1, 2, 3])) for n in traced]


def _settings(chance: random.Random) -> Case:
    """A case with everything but a graph."""

    def some(**choices: tuple[float, Any]) -> dict[str, Any]:
        return {key: value for key, (share, value) in choices.items() if chance.random() < share}

    options = some(
        precision=(0.3, "fp16"),
        weights=(0.2, chance.choice(["int8", "int4"])),
        memory_planning=(0.2, "full_dynamic"),
        require_full=(0.1, True),
    )
    options |= some(activations=(0.4 * ("weights" in options), "int8"))
    headroom = chance.choice([0, 0, 3, 200, *[None] * 4 * ("memory_planning" in options)])
    # These take small tensors down the paths of large ones. Large ones would take millions of runs.
    changes = some(window_bytes=(0.1, 4096), most_operations=(0.1, 2000))
    return Case(
        headroom=headroom,
        options=options,
        target_changes=changes if headroom in (0, 3) else {},
        environment=some(
            VKD_DEBUG_MEMORY=(0.08, "1"), VKD_REUSE=(0.04, "0"), VKD_CHECK_BOUNDS=(0.3, "1")
        ),
    )


def generate(seed: int) -> Case:
    chance = random.Random(seed)
    case = _settings(chance)
    dynamic = _dynamic_sizes(chance) if chance.random() < 0.35 else []
    dtypes = [torch.float32] * 3 + [chance.choice(DTYPES)]
    if chance.random() < 0.35:
        dtypes = chance.sample([*DTYPES, *FLOATS[1:]], 2)
    calls = _CALLS if dynamic else 2
    builder = Builder(chance, calls, dynamic, dtypes, case.options, empties=chance.random() < 0.12)

    # A few families at a time meet each other far more often than all would.
    families = [*chance.sample(sorted(FAMILIES), 4), "views", "arithmetic", "pointwise"]
    if {"precision", "weights"} & case.options.keys():
        families.append(chance.choice(["products", "convolutions"]))
    length = chance.randint(3, 10)
    while len(builder.steps) < length:
        builder.attempt(*chance.choice(FAMILIES[chance.choice(families)]))

    used = {name for step in builder.steps for name in step.operands}
    outputs = [s.name for s in builder.steps if s.name not in used or chance.random() < 0.1]
    options = dict(case.options)
    named = [name for step in builder.steps for name in re.findall(r"^aten\.[\w.]+", step.code)]
    if named and "require_full" not in options and chance.random() < 0.15:
        options["skip_ops"] = [chance.choice(named)]
    parts = tuple(builder.leaves), tuple(builder.steps), tuple(outputs)
    case = replace(case, leaves=parts[0], steps=parts[1], outputs=parts[2])
    return replace(case, calls=calls, options=options).pruned()
