"""Estimates the instruction slots of a whole dispatch. No listing says how often its loops turn."""

from benchmarks.compilers.assembly import Listing, total

# What a step of a reduction reads.
_STEP_BYTES = 16
# A nested loop that would need more turns to match the inner loop's work is a rare path.
_MOST_STEPS = 64


def _outside_loops(listing: Listing, invocations: int) -> float:
    assert listing.whole
    once = listing.whole.slots - sum(loop.own.slots for loop in listing.loops)
    return once * invocations / listing.copies


def product_slots(
    listing: Listing, invocations: int, multiply_adds: float, run: int = 0, nests: bool = True
) -> float:
    """The inner loop turns until the multiply-adds are done.

    If it `nests`, as attention does, loops inside it that multiply do as much as it does itself.
    Each level of the loops around it is taken to turn equally often, unless the inner loop is known
    to end after a `run` of so many turns. Any other loop counts once.
    """
    if (inner := listing.inner) is None:
        return other_slots(listing, invocations, 0)
    inside = [loop for loop in listing.loops if nests and inner.holds(loop)]
    around = sorted((loop for loop in listing.loops if loop.holds(inner)), key=lambda it: it.first)
    nested = total(loop.own for loop in inside if loop.own.multiply_adds)
    steps = max(1, inner.own.multiply_adds / nested.multiply_adds) if nested.multiply_adds else 1
    steps = steps if steps <= _MOST_STEPS else 1
    turn = total(
        [inner.own, nested * steps, *(it.own for it in inside if not it.own.multiply_adds)]
    )
    passes = invocations / listing.copies
    assert listing.whole
    outside = listing.whole.multiply_adds - sum(it.own.multiply_adds for it in listing.loops)
    peeled = outside >= turn.multiply_adds  # the last turn is written out behind the loop
    turns = max(not peeled, multiply_adds / turn.multiply_adds / passes - peeled)
    slots = turn.slots * turns
    for level, loop in enumerate(around, 1):
        is_known = run and level == len(around)
        slots += loop.own.slots * (
            turns / run if is_known else turns ** (level / (len(around) + 1))
        )
    slots += sum(it.own.slots for it in listing.loops if it not in (inner, *inside, *around))
    return slots * passes + _outside_loops(listing, invocations)


def other_slots(listing: Listing, invocations: int, largest_operand: int) -> float:
    """Each loop that loads goes once through the largest operand, whose size is in bytes."""
    turns = max(1, largest_operand / _STEP_BYTES / invocations)
    looping = sum(loop.own.slots * (turns if loop.own.loads else 1) for loop in listing.loops)
    return looping * invocations / listing.copies + _outside_loops(listing, invocations)
