"""Makes a case that fails smaller, for as long as it keeps failing."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from conformance.graphs.case import Case


def _fewer_outputs(case: Case) -> Iterator[Case]:
    if len(case.outputs) > 1:
        yield from (replace(case, outputs=(name,)) for name in case.outputs)
    if len(case.outputs) > 2:
        for dropped in case.outputs:
            yield replace(case, outputs=tuple(name for name in case.outputs if name != dropped))
    yield from (replace(case, outputs=(s.name,)) for s in case.steps if s.name not in case.outputs)


def _fewer_steps(case: Case) -> Iterator[Case]:
    """A result becomes an input."""
    for cut in reversed(case.steps):
        if cut.name not in case.outputs and (leaf := cut.stand_in):
            steps = tuple(step.reading(cut.name, leaf.name) for step in case.steps)
            yield replace(case, leaves=(*case.leaves, leaf), steps=steps)


def _plainer(case: Case) -> Iterator[Case]:
    if case.calls > 1:
        for call in range(case.calls if case.dynamic_sizes else 1):
            yield case.at_sizes_of(call)
    for group in ("environment", "target_changes", "options"):
        settings = getattr(case, group)
        for key in settings:
            yield replace(case, **{group: {k: v for k, v in settings.items() if k != key}})  # type: ignore[arg-type]
    if any(leaf.is_transposed for leaf in case.leaves):
        yield replace(case, leaves=tuple(replace(x, is_transposed=False) for x in case.leaves))


def shrink(case: Case, still_fails: Callable[[Case], bool], most_tries: int) -> Case:
    tried = [case]
    while True:
        smaller = itertools.chain(_fewer_outputs(case), _fewer_steps(case), _plainer(case))
        for candidate in (each.pruned() for each in smaller):
            if len(tried) > most_tries:
                return case
            if candidate not in tried:
                tried.append(candidate)
                if still_fails(candidate):
                    case = candidate
                    break
        else:
            return case
