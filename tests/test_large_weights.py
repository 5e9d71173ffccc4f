"""Weights beyond one allocation, in 16 bits, and of experts. The tests shrink the allocation."""

import copy

import pytest
import torch
import torch.nn.functional as F
import transformers as tf
from torch.export import Dim
from transformers.integrations import moe  # noqa: F401  (it defines the operator)

import vkdelegate as vkd
from tests import harness
from tests.harness import OWN_TARGET, Net, assert_close, check, ids, load, r, t
from vkdelegate.backend.ir import buffer, graph
from vkdelegate.backend.rewrites import split_weights
from vkdelegate.backend.rewrites.quantize import BITS, quantize
from vkdelegate.integrations.transformers import export, load_model
from vkdelegate.integrations.transformers.models import exportable

DRIVER, TARGET = OWN_TARGET[-1]
ROWS = {0: Dim("rows", min=1, max=9)}


@pytest.fixture
def small_allocations(monkeypatch):
    monkeypatch.setattr(graph, "LARGEST_BYTES", 64 << 10)
    monkeypatch.setattr(split_weights, "PIECE_BYTES", 48 << 10)


def rounded(weight, weights):
    if weights is None:
        return weight.float()
    coded = quantize(weight.reshape(-1, 1, weight.shape[-1]), BITS[weights])
    return coded.values(weight.shape)


def tied(s, words):
    x = F.embedding(words, s.table.float())
    return F.linear(x.tanh(), s.table.float(), s.bias), x @ s.table.float().t()


@pytest.mark.usefixtures("small_allocations")
@pytest.mark.parametrize(
    ("dtype", "weights", "share"),
    [(torch.bfloat16, None, 1), (torch.float32, "int8", 9 / 32), (torch.bfloat16, "int4", 5 / 32)],
)
def test_a_table_and_its_tied_head_beyond_one_allocation(dtype, weights, share):
    model = Net(tied, table=r(1001, 32).to(dtype), bias=r(1001))
    options = {"weights": weights, "targets": TARGET, "require_full": True}
    module = load(
        harness.export(model, (ids(1001, 3),), (ROWS,), **options), DRIVER, self_check=True
    )
    model.table = rounded(model.table, weights)
    for words in (t([0, 333, 334, 667, 668, 1000]), t([500])):
        assert_close(module(words), model(words), tolerance=1e-5)
    assert module.statistics().constant_bytes < 2.4 * share * model.table.nbytes + 8192
    for word in (-1, 1001):
        with pytest.raises(vkd.Error, match="out of range"):
            module(t([word]))


@pytest.mark.usefixtures("small_allocations")
def test_a_large_weight_may_have_a_user_on_the_host():
    model = Net(tied, table=r(1001, 32).bfloat16(), bias=r(1001))
    skipped = "aten.matmul.default"
    check(model, (ids(1001, 3),), on=OWN_TARGET[-1:], skip_ops=[skipped], host=[skipped])


def test_a_table_in_fp16_whose_parts_cannot_share_a_binding(monkeypatch):
    monkeypatch.setitem(vars(buffer.GUARANTEED), "window_bytes", 8192)
    model, words = Net(lambda s, at: F.embedding(at, s.table), table=r(512, 32)), ids(512, 5)
    program = harness.export(model, (words,), weights="int8", precision="fp16", require_full=True)
    assert_close(load(program)(words), rounded(model.table, "int8")[words], tolerance=1e-6)


def experts(weights):
    grouped = torch.ops.transformers.grouped_mm_fallback
    return Net(lambda s, x, ends: grouped(x, s.weights.float().mT, ends), weights=weights)


def assert_experts_are_right(model, weights, **options):
    """Some have no rows, and some rows have no expert."""
    depth, splits = model.weights.shape[2], {7: [2, 2, 6, 7], 1: [0, 0, 1, 1], 9: [3, 3, 3, 5]}
    calls = [(r(rows, depth), t(ends, dtype=torch.int32)) for rows, ends in splits.items()]
    options = {"targets": TARGET, "weights": weights, "require_full": True, **options}
    module = load(harness.export(model, calls[0], (ROWS, None), **options), DRIVER, self_check=True)
    model.weights = rounded(model.weights, weights)
    for inputs in calls:
        assert_close(module(*inputs), model(*inputs), tolerance=1e-5)
    return module


@pytest.mark.parametrize(
    ("weights", "depth", "bits", "precision"),
    [("int8", 128, 8.25, "fp32"), ("int4", 128, 5, "fp16"), ("int4", 127, 8.32, "fp32")],
)
def test_experts_stay_quantized(weights, depth, bits, precision):
    model = experts(r(4, 96, depth))
    module = assert_experts_are_right(model, weights, precision=precision)
    assert module.statistics().constant_bytes < 1.05 * model.weights.numel() * bits / 8


@pytest.mark.usefixtures("small_allocations")
@pytest.mark.parametrize("weights", [None, "int4"])
def test_experts_beyond_one_allocation(weights):
    assert_experts_are_right(experts(r(4, 101, 64).bfloat16()), weights)


def test_quantized_experts_beyond_one_binding():
    narrow = vkd.Target("narrow", window_bytes=8192)
    assert_experts_are_right(experts(r(4, 101, 64)), "int4", targets=[narrow])


BASE = {"vocab_size": 96, "hidden_size": 48, "intermediate_size": 64, "head_dim": 16}
BASE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 1}
BASE |= {"initializer_range": 0.2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
CONFIGS = {
    # It scales its embeddings by a root that bfloat16 would round.
    "gemma": lambda: tf.Gemma3TextConfig(**BASE, layer_types=["full_attention"]),
    "experts": lambda: tf.Qwen3MoeConfig(
        **BASE, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16
    ),
    "gpt2": lambda: tf.GPT2Config(vocab_size=96, n_embd=48, n_layer=1, n_head=2, eos_token_id=0),
}
TOKENS = t([[5, 6, 70, 8]])


def built(name, dtype):
    return tf.AutoModelForCausalLM.from_config(CONFIGS[name]()).to(dtype).eval()


def logits(model, **options):
    options |= {"max_length": 8, "targets": TARGET, "require_full": True}
    return load(export(model, **options), DRIVER, self_check=True)(TOKENS)


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("experts", torch.bfloat16, {"weights": "int4"}),
        ("gpt2", torch.float16, {"precision": "fp16"}),
    ],
)
def test_a_model_in_16_bits_gives_what_it_does_in_float32(name, dtype, options):
    model = built(name, dtype)
    before = {key: (type(x), x.dtype) for key, x in model.state_dict().items()}
    assert_close(
        logits(model, **options), logits(copy.deepcopy(model).float(), **options), "", 1e-6
    )
    assert before == {key: (type(x), x.dtype) for key, x in model.state_dict().items()}
    assert model.dtype is dtype


def test_a_folder_in_16_bits_is_neither_converted_nor_rounded(tmp_path):
    model = built("gemma", torch.bfloat16)
    model.model.layers[0].mlp.up_proj.weight.data = r(64, 48) / 5
    model.save_pretrained(tmp_path)
    wide = exportable(tmp_path, vkd.VulkanPartitioner(), None, None)
    dtypes = [x.dtype for x in wide.parameters() if x.dim() == 2]
    assert (dtypes.count(torch.bfloat16), dtypes.count(torch.float32)) == (7, 1)
    expected = load_model(tmp_path)(TOKENS).logits[:, -1].detach()
    assert_close(logits(tmp_path), expected, tolerance=1e-5)


def test_a_weight_in_16_bits_is_stored_so_and_packed_at_load():
    model = Net(lambda s, x: F.linear(x, s.weight.float()), weight=r(512, 512).bfloat16())
    program = check(model, (r(3, 512),), on=OWN_TARGET[-1:], tolerance=1e-5)
    assert len(bytes(program)) < 1.2 * model.weight.nbytes
    assert program.arena_bytes < model.weight.nbytes / 8


def test_a_model_in_float64_is_refused():
    with pytest.raises(vkd.ExportError, match=r"torch\.float64, expected float32"):
        export(built("gpt2", torch.float64))
