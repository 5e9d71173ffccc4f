import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from vkdelegate.passes.allocation import Lifetime, pack, peak_bytes, share_slots

lifetimes = st.lists(
    st.builds(
        lambda nbytes, first, length: Lifetime(nbytes, first, first + length),
        st.integers(0, 5000),
        st.integers(0, 20),
        st.integers(0, 6),
    ),
    max_size=25,
)


def together(blocks):
    for (i, a), (j, b) in itertools.combinations(enumerate(blocks), 2):
        if a.first <= b.last and b.first <= a.last:
            yield i, j


@settings(max_examples=300)
@given(lifetimes, st.sampled_from([4096, 8192, 1 << 30]))
def test_blocks_that_live_together_never_overlap(blocks, limit):
    packing = pack(blocks, limit)
    for block, (arena, offset) in zip(blocks, packing.places, strict=True):
        assert offset % 256 == 0
        assert offset + block.nbytes <= packing.arenas[arena]
        assert offset == 0 or offset + block.nbytes <= limit
    for i, j in together(blocks):
        (arena, a), (other, b) = packing.places[i], packing.places[j]
        assert arena != other or min(a + blocks[i].nbytes, b + blocks[j].nbytes) <= max(a, b)


@settings(max_examples=300)
@given(lifetimes)
def test_the_plan_is_close_to_the_lower_bound(blocks):
    alive = [sum(b.padded for b in blocks if b.first <= time <= b.last) for time in range(30)]
    assert peak_bytes(blocks) == max(alive)
    assert max(alive) <= sum(pack(blocks).arenas) <= 1.25 * max(alive)


@given(lifetimes)
def test_blocks_that_live_together_never_share_a_slot(blocks):
    slots = share_slots(blocks)
    assert all(slots[i] != slots[j] for i, j in together(blocks))


def test_a_chain_needs_two_slots():
    assert set(share_slots([Lifetime(100, time, time + 1) for time in range(9)])) == {0, 1}
