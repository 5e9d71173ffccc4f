"""`torch.compile(model, backend="vkdelegate")`."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import vkdelegate as vkd
from tests.harness import Net, assert_close, r, trained
from vkdelegate.integrations import torch_compile


@pytest.fixture(autouse=True)
def modules(monkeypatch):
    """Those that were loaded. Each must have run on the device."""
    loaded = []

    def load(*arguments):
        loaded.append(vkd.load(*arguments))
        return loaded[-1]

    torch.compiler.reset()
    monkeypatch.setattr(torch_compile, "load", load)
    yield loaded
    assert all(module.statistics().dispatches > 0 for module in loaded)


def compiled(model, dynamic=None, **options):
    options = {"require_full": True, "targets": "portable", **options}
    return torch.compile(model, backend="vkdelegate", dynamic=dynamic, options=options)


def agree(fast, model, *inputs):
    with torch.no_grad():
        assert_close(fast(*inputs), model(*inputs))


def test_with_no_options_it_takes_the_devices_own_target_and_packs_the_weights(modules):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), trained(nn.BatchNorm2d(8)), nn.ReLU()).eval()
    fast = torch.compile(model, backend="vkdelegate")
    for _ in range(3):
        agree(fast, model, r(2, 3, 8, 8))
    (module,) = modules
    assert module.target != "portable"
    assert len(module.methods["forward"].inputs) == 1


def test_dynamic_shapes_take_one_export_and_attention_stays_whole(modules):
    def forward(s, x):
        q, k, v = (layer(x).unflatten(2, (2, 4)).transpose(1, 2) for layer in s.layers)
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)

    model = Net(forward, layers=nn.ModuleList(nn.Linear(8, 8) for _ in range(3)))
    fast = compiled(model, dynamic=True)
    for size in ((3, 5), (2, 70), (7, 2)):
        agree(fast, model, r(*size, 8))
    assert len(modules) == 1


def test_a_graph_break_keeps_mutations_and_aliases(modules):
    def function(x, total):
        total += x.sum()
        y = x.sin()
        row, column = x[1:].t(), y[:, 1]
        torch._dynamo.graph_break()
        row.mul_(2)
        column.zero_()
        return y + x if total > 0 else y - x, row

    for sign in (1, -1):
        ours, theirs = ([r(3, 4) * 0 + sign, torch.zeros(())] for _ in range(2))
        got, expected = compiled(function)(*ours), function(*theirs)
        assert_close((got, ours), (expected, theirs))
        assert got[1].stride() == expected[1].stride()
        assert got[1].data_ptr() == ours[0][1:].data_ptr()
    assert len(modules) >= 3


def fused_step(layer):
    for parameter in layer.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.Adam(layer.parameters(), lr=1, fused=True).step()


CHANGES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "load_state_dict": lambda layer: layer.load_state_dict(nn.Linear(70, 70).state_dict()),
    "new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(r(70, 70))),
    "new data": lambda layer: setattr(layer.weight, "data", r(70, 70)),
    "fused optimizer": fused_step,
    "through data": lambda layer: layer.weight.data.add_(1),
    "through NumPy": lambda layer: layer.weight.detach().numpy().__setitem__((2, 1), 9.0),
}


@pytest.mark.parametrize(
    ("check", "change"),
    [("values", name) for name in CHANGES] + [("versions", name) for name in list(CHANGES)[:5]],
)
def test_changed_weights_never_give_stale_results(check, change, modules):
    model, x = nn.Linear(70, 70), r(3, 70)
    fast = compiled(model, check_weights=check)
    agree(fast, model, x)
    with torch.no_grad():
        CHANGES[change](model)
    agree(fast, model, x)
    agree(fast, model, x)
    assert len(modules) == 2


def test_a_weight_that_keeps_changing_becomes_an_input(modules):
    model, x = nn.Linear(4, 4), r(3, 4)
    fast = compiled(model)

    def steps(count):
        for _ in range(count):
            agree(fast, model, x)
            model.bias.data += 1

    with pytest.warns(UserWarning, match="1 weight.* keep changing"):
        steps(8)
    assert [len(module.methods["forward"].inputs) for module in modules] == [1, 1, 2]


def test_modules_of_one_class_keep_their_own_weights(modules):
    layers, x = [nn.Linear(4, 4) for _ in range(3)], r(3, 4)
    for layer in layers:
        layer.bias = layers[0].bias
    fast = compiled(lambda layer, x: layer(x))
    for layer in layers * 3:
        agree(fast, lambda layer, x: layer(x), layer, x)
    assert [len(module.methods["forward"].inputs) for module in modules] == [1, 1, 1]


def test_a_tensor_attribute_of_the_same_bytes_in_another_shape():
    model, x = Net(lambda s, x: x * s.mask.sum(1).max() + s.one, one=r(1, 4)[:, 2]), r(3)
    fast = compiled(model)
    for shape in ((2, 5), (3, 4), (2, 6), (4, 3)):
        model.mask = torch.ones(shape)
        agree(fast, model, x)


@pytest.mark.parametrize("norm_first", [False, True])
def test_pytorchs_fused_transformer_layers_reach_the_device(norm_first, modules):
    def forward(s, x, padding, order):
        masks = {"src_key_padding_mask": padding} if norm_first else {"src_mask": order}
        y = s.layer(s.layer(x), **masks)
        return s.attention(y, y, y, key_padding_mask=padding, average_attn_weights=norm_first)

    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(
        8, 2, 12, 0, activation, batch_first=True, norm_first=norm_first
    )
    model = Net(
        forward, layer=layer, attention=nn.MultiheadAttention(8, 2, batch_first=True)
    ).eval()
    padding, order = torch.arange(5) > torch.tensor([[4], [2]]), torch.ones(5, 5).triu(1).bool()
    agree(compiled(model), model, r(2, 5, 8), padding, order)
    assert modules


def test_a_mutated_buffer_stays_the_models_own(modules):
    model = Net(lambda s, x: s.total.add_(x) * s.scale, total=r(3), scale=r(3))
    eager, fast = copy.deepcopy(model), compiled(model)
    for x in r(4, 3):
        assert_close((fast(x), model.total), (eager(x), eager.total))
    assert len(modules) == 1


def test_with_gradients_enabled_it_runs_and_a_backward_pass_says_why_not(modules):
    model, x = nn.Linear(4, 4), r(3, 4)
    result = compiled(model)(x)
    assert_close(result.detach(), model(x).detach())
    assert len(modules[0].methods["forward"].inputs) == 1
    with pytest.raises(vkd.Error, match="for inference"):
        (result.mul_(2).sum() + model.bias.sum()).backward()
    hidden = model.bias * 1
    compiled(lambda h: h.mul_(3).argmax())(hidden)
    assert_close(hidden.detach(), model.bias.detach() * 3)
    with pytest.raises(vkd.Error, match="for inference"):
        hidden.sum().backward()
    with torch.inference_mode():
        assert_close(compiled(model)(x), model(x))


def test_numbers_that_change_stop_costing_exports(modules):
    def function(x, count, scale):
        return (x[:count] * (scale * 2)).tanh() + count

    fast = compiled(function)
    for count, scale in ((2, 0.5), (3, 1.5), (4, -2.0), (2, 0.25), (3, 7.0)):
        agree(fast, function, r(5, 5), count, scale)
    assert len(modules) == 2


def test_an_operator_on_the_host_and_autocast(modules):
    def function(x):
        with torch.autocast("cpu"):
            product = x @ x
        return torch.linalg.matrix_exp(x.tanh()).abs(), product

    x = torch.randint(4, (3, 3)).float()
    with pytest.warns(UserWarning, match="stay on the host"):
        agree(compiled(function, require_full=False), function, x)
    assert modules


@pytest.mark.parametrize("option", ["precison", "precision", "check_weights"])
def test_a_bad_option_is_named(option):
    with pytest.raises(Exception, match=f"ExportError: .*{option}"):
        compiled(torch.sin, **{option: "fp8"})(r(2))


@pytest.mark.parametrize("dynamic", [False, True])
def test_interpolate_is_not_taken_apart(dynamic):
    def resize(x, image):
        floats = [
            F.interpolate(x, scale_factor=(1.2, 2.2), mode=m) for m in ("nearest", "bilinear")
        ]
        return *floats, F.interpolate(image, (5, 9), mode="bicubic")

    image = torch.randint(256, (1, 3, 8, 7), dtype=torch.uint8)
    torch._dynamo.mark_static(image)
    agree(compiled(resize, dynamic), resize, r(1, 2, 4, 4), image)
