"""A module is called like the model, and answers like it."""

import collections
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import vkdelegate as vkd
from tests.harness import Net, assert_close, check, export, ids, r

LAST = torch.channels_last
Pair = collections.namedtuple("Pair", "low high")


class Nested(nn.Module):
    def forward(self, parts, unused=None, scale=1.0, *, extra):
        total = parts["a"] + parts["b"][0] * scale + extra
        return {"pair": Pair(total.min(), total.max()), "rest": [total, None, 3, "text"]}


def test_keywords_nesting_none_and_scalars():
    parts, extra = {"a": r(3), "b": (r(3), None)}, r(3)
    program = vkd.export(Nested(), (parts,), {"extra": extra, "scale": 2.0}, targets="portable")
    module, expected = vkd.load(program), Nested()(parts, scale=2.0, extra=extra)
    for got in (
        module(parts, scale=2.0, extra=extra),
        module(extra=extra, scale=2, parts=dict(reversed(parts.items()))),
        module(parts, None, 2.0, extra=extra),
    ):
        torch.testing.assert_close(got["pair"].high, expected["pair"].high)
        torch.testing.assert_close(got["rest"][0], expected["rest"][0])
        assert got["rest"][1:] == [None, 3, "text"]
    for args, kwargs, message in [
        (
            (parts,),
            {"scale": 3.0, "extra": extra},
            "'scale' is 3.0, but the export fixed it at 2.0",
        ),
        ((parts,), {"scale": 2.0}, "is missing 'extra'"),
        ((parts,), {"scale": 2.0, "extra": extra, "other": 1}, "got 'other'"),
        (({"a": r(3)},), {"scale": 2.0, "extra": extra}, r"has the keys \['a'\]"),
        ((parts,), {"scale": 2.0, "extra": [1, 2, 3]}, "'extra' is a list, expected a tensor"),
    ]:
        with pytest.raises(vkd.InputError, match=message):
            module(*args, **kwargs)


def test_any_layout_goes_in_and_eagers_comes_out():
    model = nn.Conv2d(3, 4, 3)
    module = vkd.load(export(model, (r(2, 3, 6, 7).to(memory_format=LAST),)))
    for x in (
        r(2, 3, 6, 7).requires_grad_(),
        r(7, 6, 3, 2).permute(3, 2, 1, 0),
        r(2, 3, 12, 9)[:, :, ::2, 1:8],
        r(3, 1, 7).expand(2, 3, 6, 7),
    ):
        torch.testing.assert_close(module(x), model(x))
    assert module(x).is_contiguous(memory_format=LAST)
    flipped = r(2, 3, 6, 7).numpy()[..., ::-1].astype(">f4")[::-1]
    expected = model(torch.tensor(flipped.astype("f4"))).detach().numpy()
    np.testing.assert_allclose(module(flipped), expected, atol=1e-5)


def test_outputs_belong_to_the_caller():
    def model(x, _):
        return (y := x + 1), y, y.clone(), x, torch.ones(2)

    check(model, (r(5), r(2)), (r(5), r(2)))
    module = vkd.load(export(model, (r(5), r(2))))
    results = module(x := r(5), r(2))
    assert len({tensor.data_ptr() for tensor in (x, *results)}) == 6


def test_tied_weights_are_stored_once():
    table, head = nn.Embedding(500, 64), nn.Linear(64, 500, bias=False)
    head.weight = table.weight
    model = Net(
        lambda s, i: s.head(s.table(i)) + s.table(i) @ s.table.weight.t(), table=table, head=head
    )
    check(model, (ids(500, 2, 3),))
    assert len(bytes(export(model, (ids(500, 2, 3),)))) < 1.5 * table.weight.nbytes


def test_a_model_output_comes_back_with_or_without_torch(tmp_path):
    config = transformers.BertConfig(
        vocab_size=50,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
    )
    model, tokens = transformers.BertModel(config).eval(), ids(50, 1, 6)
    vkd.export(model, (), {"input_ids": tokens}, targets="portable").save(tmp_path / "m.vkd")
    got, expected = vkd.load(tmp_path / "m.vkd")(input_ids=tokens), model(tokens)
    assert type(got) is type(expected)
    torch.testing.assert_close(got.pooler_output, expected.pooler_output)

    script = f"""
import sys, numpy, vkdelegate
out = vkdelegate.load({str(tmp_path / "m.vkd")!r})(numpy.array({tokens.tolist()}))
assert out.pooler_output is out[1] is out["pooler_output"] and "torch" not in sys.modules
print(out.pooler_output[0, 0])
"""
    printed = subprocess.check_output([sys.executable, "-c", script])
    assert float(printed) == pytest.approx(expected.pooler_output[0, 0].item(), abs=1e-5)


def test_bfloat16_travels_as_float32_in_numpy():
    module = vkd.load(export(lambda x: x * 2, (r(3).bfloat16(),)))
    x = r(3)
    np.testing.assert_array_equal(module(x.numpy()), (x.bfloat16() * 2).float().numpy())


@pytest.mark.parametrize(
    "layer", [nn.Dropout(), nn.BatchNorm1d(3), nn.InstanceNorm1d(3, track_running_stats=True)]
)
def test_training_mode_gets_a_clear_message(layer):
    with pytest.raises(vkd.ExportError, match=r"training mode.*model.eval\(\)"):
        vkd.export(layer.train(), (r(4, 3, 2),))


def test_a_stage_leaves_its_input_unchanged():
    edge = vkd.to_edge(torch.export.export(nn.Linear(3, 2), (r(3),)))
    assert edge.to_backend(vkd.VulkanPartitioner(targets="portable")).to_program().host_ops == []
    assert edge.to_program().host_ops == ["aten.linear.default"]


def test_threads_take_turns_on_a_module_until_it_is_closed():
    with vkd.load(export(lambda x: x * 2, (r(100),))) as module, ThreadPoolExecutor(4) as pool:
        inputs = list(r(60, 100))
        assert torch.equal(torch.stack(list(pool.map(module, inputs))), torch.stack(inputs) * 2)
    with pytest.raises(vkd.Error, match="closed"):
        module(r(100))


class Defaults(nn.Module):
    def forward(self, x, y, scale=2.0, mask=None):
        return x - y * scale


def test_arguments_that_were_left_out_stay_at_their_defaults():
    x, y = r(3), r(3)
    for example in ((x, y), (x, y, 2.0)):
        module = vkd.load(vkd.export(Defaults(), example, targets="portable"))
        assert_close([module(x, y), module(x, y, 2.0, mask=None)], [x - y * 2] * 2)
        with pytest.raises(vkd.InputError, match="'scale' is None, but the export fixed it at 2"):
            module(x, y, None)


def test_one_example_tensor_for_two_inputs():
    x, y = r(3), r(3)
    assert_close(vkd.load(vkd.export(Defaults(), (x, x), targets="portable"))(x, y), x - y * 2)
    with pytest.raises(vkd.ExportError, match="example for two inputs"):
        vkd.to_edge(torch.export.export(Defaults(), (x, x)))
