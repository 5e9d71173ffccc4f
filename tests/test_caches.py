"""Key-value caches that are narrow or rings, heads that are wide, and cutting a sequence back."""

import pytest
import torch
import torch.nn.functional as F
import transformers as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.export import Dim

import vkdelegate as vkd
from tests import harness
from tests.harness import INF, NAN, OWN_TARGET, VERSATILE, Net, assert_close, check, ids, load, r, t
from tests.simulated_gpu import simulate
from tests.test_architectures import BASE, CONFIGS, WORDS
from vkdelegate.edge.cache_rows import PACK, ROTATE, UNPACK, row_length
from vkdelegate.errors import ExportError
from vkdelegate.integrations.transformers import export
from vkdelegate.integrations.transformers.methods import Decoder

DRIVER, TARGET = OWN_TARGET[-1]
NARROW = [torch.float16, torch.int8]
# Between them, these have every kernel of attention but that in cooperative matrices.
KERNELS = [(DRIVER, TARGET), (DRIVER, "portable"), (VERSATILE, "mali"), (VERSATILE, "desktop")]
# Of a row's largest magnitude: half a step of float16, and of int8 under a scale of 8 bits.
ROUNDING = {torch.float16: 2**-11, torch.int8: 0.5 / 127 * (1 + 2**-7)}


def round_trip(dtype, keys, values):
    def both(keys, values):
        rows = PACK(keys, values, dtype)
        return [UNPACK(rows, keys.shape[-1], values.shape[-1], which) for which in (False, True)]

    program = harness.export(both, (keys, values), require_full=True)
    return load(program, self_check=True)(keys, values), both(keys, values)


@pytest.mark.parametrize("dtype", NARROW)
def test_a_narrow_row_has_the_range_of_float32(dtype):
    sizes = t([0, 1e-30, 1e-7, 1, 7e4, 1e20, 3e37])[:, None]
    given = r(7, 6) * sizes, r(7, 12) * sizes.flip(0)
    for results in round_trip(dtype, *given):
        for got, want in zip(results, given, strict=True):
            assert ((got - want).abs() <= ROUNDING[dtype] * want.abs().amax(1, True)).all()


@pytest.mark.parametrize("dtype", NARROW)
def test_what_is_not_finite_shows_and_spares_the_rest(dtype):
    keys, values = t([[1, INF, 2, 3], [NAN, 1, 2, 3], [0, 1, 2, 127]]), torch.full((3, 4), 127.0)
    want = keys.clone()
    if dtype is torch.int8:
        want[:2] = NAN
    for results in round_trip(dtype, keys, values):
        assert_close(results, [want, values], tolerance=0)


def cached_attention(dtype, width, slots, window=None):
    """The keys and values are small integers, which each format holds exactly."""

    def attend(s, query, keys, values):
        positions = s.length + torch.arange(query.shape[2])
        new = torch.cat([keys, values], 3) if dtype is torch.float32 else PACK(keys, values, dtype)
        rows, seen = s.rows.index_copy_(2, positions % slots, new), torch.arange(slots)
        if window:
            oldest = (s.length - window + 1).clamp(min=0)
            rows, seen = ROTATE(rows, oldest % slots), seen + oldest
        mask = (seen <= positions[:, None]) & (seen > positions[:, None] - (window or slots))
        if dtype is torch.float32:
            keys, values = rows.chunk(2, 3)
        else:
            keys, values = (UNPACK(rows, width, width, which) for which in (False, True))
        s.length += query.shape[2]
        return F.scaled_dot_product_attention(query, keys, values, mask, enable_gqa=True)

    row = 2 * width if dtype is torch.float32 else row_length(width, width)
    return Net(attend, rows=torch.zeros(1, 2, slots, row, dtype=dtype), length=t(0))


def tokens_for(width, count):
    keys, values = (ids(200, 1, 2, count, width) - 100.0 for _ in range(2))
    keys[..., 0] = values[..., 1] = 127
    return r(1, 4, count, width) / 64, keys, values * 2.0 ** (ids(4, count, 1) + 12)


SHAPES = ({2: Dim("n", min=1, max=12)},) * 3


@pytest.mark.parametrize(
    ("dtype", "width", "window"),
    [
        (torch.float16, 16, None),
        (torch.int8, 16, 9),
        (torch.float32, 264, 9),
    ],
)
def test_attention_on_a_cache(dtype, width, window):
    calls = [tokens_for(width, count) for count in (3, 1, 12, 1, 12, 7, 1)]
    model = cached_attention(dtype, width, 20 if window else 40, window)
    check(model, *calls, on=KERNELS, shapes=SHAPES)


@pytest.mark.parametrize(
    ("dtype", "width", "window"), [(torch.float16, 256, 8181), (torch.int8, 64, None)]
)
def test_no_target_copies_the_cache_or_stores_the_scores(dtype, width, window):
    model, slots = cached_attention(dtype, width, 8192, window), 8192
    targets = ["portable", "software", "mali", "nvidia"]
    program = harness.export(
        model, tokens_for(width, 2), SHAPES, targets=targets, require_full=True, self_check=False
    )
    # Those are the bytes of the scores, and fewer than the keys have.
    assert program.arena_bytes < 4 * 12 * slots * 4


@pytest.mark.parametrize("dtype", [torch.float16, torch.int8, torch.bool])
@pytest.mark.parametrize("width", [8, 6])
def test_rows_of_a_state_with_small_elements(dtype, width):
    def write(s, at, new):
        s.rows.index_copy_(0, at, new)
        return s.rows[:9].float()

    model = Net(write, rows=torch.zeros(4096, width, dtype=dtype))
    calls = [(t(at), (ids(3, 2, width) - 1).to(dtype)) for at in ([5, 2], [3, 5])]
    program = check(model, *calls)
    assert width % 4 or program.arena_bytes < model.rows.nbytes / 16


def exported(config, **options):
    model = tf.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    options = {"max_length": 64, "max_chunk": 6, "targets": TARGET, **options}
    return model, export(model, require_full=True, **options)


def loaded(config, **options):
    model, program = exported(config, **options)
    return model, load(program, DRIVER, self_check=True)


def feed(module, tokens, chunk=6):
    return [module(each[None]) for each in tokens.split(chunk)][-1]


def eager(model, tokens):
    return model(tokens[None], use_cache=False).logits[:, -1]


def rewind(module, count):
    return int(module.methods["rewind"](t(count)))


WINDOWED = {
    "all layers": lambda: tf.MistralConfig(**BASE, sliding_window=5),
    "some layers, which others share": lambda: tf.Gemma4TextConfig(
        **BASE | {"num_hidden_layers": 4},
        sliding_window=5,
        layer_types=["sliding_attention", "full_attention"] * 2,
        num_kv_shared_layers=2,
        global_head_dim=8,
        hidden_size_per_layer_input=0,
    ),
}


@pytest.fixture(scope="module", params=WINDOWED)
def windowed(request):
    return loaded(WINDOWED[request.param]())


@settings(max_examples=10)
@given(steps=st.lists(st.integers(-8, 6).filter(bool) | st.integers(1, 6), max_size=10))
def test_a_ring_takes_any_chunks_and_goes_back_by_one(windowed, steps):
    """A step below 0 cuts so many tokens off."""
    (model, module), tokens, reach = windowed, ids(WORDS, 0), 0
    assert rewind(module, 0) == 0
    for step in [6, *steps]:
        if step > 0:
            tokens = torch.cat([tokens, ids(WORDS, step)])[:64]
            assert_close(module(tokens[None, -step:]), eager(model, tokens))
        else:
            wanted = max(len(tokens) + step, 0)
            is_held = reach <= 10 or wanted >= reach - 6
            tokens = tokens[: rewind(module, wanted)]
            assert len(tokens) == (wanted if is_held else 0)
        reach = max(reach, len(tokens)) if len(tokens) else 0


def test_a_ring_does_not_grow_with_the_length():
    used = []
    for length in (64, 32768):
        with load(exported(WINDOWED["all layers"](), max_length=length)[1], DRIVER) as module:
            used.append(module.statistics().memory_bytes)
    assert used[0] == used[1]


def test_a_window_that_the_layers_ignore_is_no_ring():
    model, module = loaded(tf.LlamaConfig(**BASE, sliding_window=4))
    tokens = ids(WORDS, 20)
    assert_close(feed(module, tokens), eager(model, tokens))


@pytest.mark.parametrize(
    ("options", "row_bytes", "tolerance"),
    [({"precision": "fp16"}, 136, 1e-2), ({"cache": "int8"}, 68, 4e-2)],
)
def test_a_model_with_a_narrow_cache(options, row_bytes, tolerance):
    """Its values are far beyond float16's range."""
    config = tf.LlamaConfig(**BASE | {"head_dim": 32}, max_position_embeddings=4096)
    model = tf.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    attention, tokens = model.model.layers[0].self_attn, ids(WORDS, 13)
    attention.v_proj.weight *= 2**20
    attention.o_proj.weight /= 2**20
    program = export(model, max_length=4096, max_chunk=2, targets=TARGET, **options)
    assert not program.host_ops
    with load(program, DRIVER, self_check=True) as module:
        assert_close(feed(module, tokens, 2), eager(model, tokens), tolerance=tolerance)
        assert 0 < module.statistics().memory_bytes - 2 * 4096 * row_bytes < 400_000


def test_an_unknown_format_is_refused():
    with pytest.raises(ExportError, match="cache is 'int4', expected one of fp32, fp16, int8"):
        exported(tf.LlamaConfig(**BASE), cache="int4")


def test_a_model_that_takes_empty_slots_for_tokens_is_refused():
    layers = {"num_layers": 1, "attention_types": [[["local"], 1]], "window_size": 8}
    with pytest.raises(ExportError, match="logits change when its cache has room for 64 tokens"):
        exported(tf.GPTNeoConfig(vocab_size=WORDS, hidden_size=32, num_heads=2, **layers))


def test_recurrent_states_take_chunks_and_go_back_only_to_the_start():
    """This model also counts positions from 0 in each call, unless it is given them."""
    states = {"mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 8}
    config = tf.BambaConfig(**BASE | {"num_hidden_layers": 2}, **states, attn_layer_indices=[1])
    (model, module), tokens = loaded(config), ids(WORDS, 12)
    feed(module, tokens[:11])
    assert [rewind(module, 19), rewind(module, 11)] == [11, 11]
    before = module.statistics().submissions
    assert_close(feed(module, tokens[11:]), eager(model, tokens))
    assert module.statistics().submissions == before + 1
    assert rewind(module, 11) == 0
    assert_close(feed(module, tokens[2:]), eager(model, tokens[2:]))


def test_a_recurrent_layer_of_another_build_takes_one_token_at_a_time():
    model = tf.AutoModelForCausalLM.from_config(CONFIGS["state space"]()).eval()
    assert Decoder(model, 16, 8).max_chunk == 8
    mixer = model.backbone.layers[0].mixer
    mixer.out_proj = torch.nn.Sequential(mixer.out_proj, torch.nn.Tanh())
    assert Decoder(model, 16, 8).max_chunk == 1


def test_long_rope_goes_back_as_far_as_its_frequencies_stay():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    config = tf.Phi3Config(**BASE, original_max_position_embeddings=12, rope_parameters=rope)
    (model, module), tokens = loaded(config), ids(WORDS, 20)
    for length, wanted, left in [(20, 13, 13), (15, 12, 0), (10, 7, 7), (9, -1, 0), (4, 4, 4)]:
        used = 64 - int(module.methods["limits"]()[0])
        again = module.methods["plan"](t(length - used))
        logits = feed(module, torch.cat([again, tokens[used:length]]))
        assert_close(logits, eager(model, tokens[:length]))
        assert rewind(module, wanted) == left


def test_an_encoder_decoder_keeps_its_narrow_source_when_it_goes_back():
    config = tf.T5Config(vocab_size=WORDS, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    model = tf.T5ForConditionalGeneration(config).eval().requires_grad_(False)
    sizes = {"max_length": 16, "max_source_length": 20}
    module = load(export(model, **sizes, cache="fp16", targets=TARGET, require_full=True), DRIVER)
    source, tokens = ids(WORDS, 1, 9), ids(WORDS, 5)
    want = model(source, decoder_input_ids=tokens[None]).logits[:, -1]
    module.methods["encode"](source)
    feed(module, torch.cat([tokens[:3], ids(WORDS, 4)]))
    for kept in (3, 0):
        assert rewind(module, kept) == kept
        assert_close(feed(module, tokens[kept:]), want, tolerance=2e-3)


@pytest.fixture(scope="module")
def large_cache():
    """Too large for memory that the host shares."""
    config = tf.LlamaConfig(**BASE, max_position_embeddings=16384)
    return exported(config, max_length=16384, targets="portable")


def test_a_plain_cache_goes_back_to_any_token(large_cache):
    (model, program), tokens = large_cache, ids(WORDS, 12)
    with load(program) as module:
        feed(module, tokens)
        for wanted, left in [(99, 12), (13, 13), (3, 3), (0, 0), (-2, 0)]:
            assert rewind(module, wanted) == left
            tokens = torch.cat([tokens[:left], ids(WORDS, 2)])
            assert_close(feed(module, tokens[left:]), eager(model, tokens))


@pytest.mark.parametrize("gpu", [None, "discrete"])
def test_a_token_is_one_submission(large_cache, gpu, monkeypatch):
    (model, program), tokens = large_cache, ids(WORDS, 9)
    if gpu:
        simulate(monkeypatch, gpu)
    with vkd.load(program, 0) if gpu else load(program) as module:
        feed(module, tokens[:4])
        feed(module, tokens[4:6], 1)
        before = module.statistics()
        assert_close(feed(module, tokens[6:], 1), eager(model, tokens))
        after = module.statistics()
    assert after.submissions - before.submissions == 3
    assert after.recordings == before.recordings


def test_the_host_knows_the_length_after_whatever_changes_it():
    (model, module), tokens = loaded(tf.LlamaConfig(**BASE), max_length=8), ids(WORDS, 8)
    for start_again in (module.reset, lambda: rewind(module, 0), module.reset):
        start_again()
        feed(module, tokens[:6])
        for _ in range(2):
            with pytest.raises(vkd.InputError, match="overfill the cache of 8"):
                feed(module, tokens[5:])
        assert_close(feed(module, tokens[6:]), eager(model, tokens))
