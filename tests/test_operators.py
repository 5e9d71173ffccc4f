"""Each row is exported as one model, and must run wholly on the device."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import vkdelegate as vkd
from tests.harness import Net, check, export, ids, load, r, t, trained


def each(*functions):
    return lambda *inputs: [function(*inputs) for function in functions]


def side_by_side(*layers):
    return Net(lambda s, x: [layer(x) for layer in s.layers], layers=nn.ModuleList(layers))


def assign(x, y):
    x = x.clone()
    x[1:4:2], x[0] = y, 7.0
    return x


attend = F.scaled_dot_product_attention

ROWS = {
    "arithmetic": lambda: (
        lambda x, y: (
            x + y,
            torch.sub(x, y, alpha=2),
            3 - x,
            x * y,
            x / y,
            -x,
            x.abs(),
            x.sign(),
            x.reciprocal(),
            torch.maximum(x, y),
            torch.minimum(x, y),
            x.clamp(-0.5, 0.5),
            x.clamp(min=y),
            x**2,
            x**-3,
        ),
        (r(3, 5), r(5)),
    ),
    "activations": lambda: (
        each(
            F.relu,
            F.relu6,
            F.leaky_relu,
            F.sigmoid,
            F.silu,
            F.hardsigmoid,
            F.hardswish,
            F.gelu,
            F.softplus,
            F.elu,
            F.hardtanh,
            F.mish,
            F.selu,
        ),
        (r(4, 8) * 5,),
    ),
    "rounding": lambda: (
        each(
            torch.floor,
            torch.ceil,
            torch.trunc,
            torch.round,
            torch.Tensor.long,
            torch.Tensor.int,
            torch.Tensor.bool,
        ),
        (t([-2.5, -0.5, 0.0, 0.5, 1.5, 2.7, 1e9]),),
    ),
    "comparisons": lambda: (
        lambda x, i: (
            x == i,
            x != 1,
            x < i,
            x <= 0.5,
            i > 0.5,
            i >= 2**33,
            (x > 0) & (i > 0),
            (x > 0) ^ (i > 0),
            ~(x > 0),
            torch.logical_or(x, i),
        ),
        (t([1.0, 0, -2, 3, 0.5]), t([1, 0, 2**33, -3, 7])),
    ),
    "promotion": lambda: (
        lambda x, i, j, b: (
            x + i,
            i / j,
            i * 0.5,
            i + j,
            b + b,
            b * x,
            b + 1,
            i.sqrt(),
            torch.where(b, i, x),
            i & j,
            ~i,
        ),
        (r(6), ids(9, 6), ids(9, 6).int() + 1, r(6) > 0),
    ),
    "rank_zero_and_empty": lambda: (
        lambda a, x, e: (
            a + 1,
            a * x,
            x.sum(),
            a.softmax(0),
            torch.cat([e, x]),
            e.sum(0),
            e + 1,
            e.t() @ e,
        ),
        (t(2.0), r(2, 4), r(0, 4)),
    ),
    "broadcast": lambda: (lambda a, b: a * b, (r(2, 1, 5, 1), r(3, 1, 4))),
    "views": lambda: (
        lambda x: (
            x.permute(0, 3, 1, 2).reshape(4, -1) * 2,
            x[:, 1:, ::2, -3:],
            x[1, :, -1],
            x.flip(1, 3),
            x.unsqueeze(1).expand(-1, 2, -1, -1, -1),
            x.repeat(2, 1, 1, 2),
            *x.split(2, 3),
            *x.unbind(0),
            x.unfold(3, 2, 2),
            x.diagonal(1, 2, 3),
            x.roll(1, 2),
        ),
        (r(2, 3, 4, 5),),
    ),
    "joining": lambda: (
        lambda x, y, b: (
            torch.cat([x, y, x + 1]),
            torch.stack([y, y * 2], 2),
            torch.cat([b, b[:2], b]),
            assign(x, y),
            F.pad(x, (1, 2, -1, 3), value=4.0),
        ),
        (r(5, 3), r(2, 3), r(3) > 0),
    ),
    "many_operands": lambda: (lambda *xs: (torch.cat(xs), sum(xs)), tuple(r(3) for _ in range(14))),
    "factories": lambda: (
        lambda x: (
            x + torch.arange(6000.0),
            torch.full_like(x, -3),
            x + torch.ones(2, 6000),
            x.view(60, 100).tril(3),
            x.long() + torch.arange(12000, 0, -2),
        ),
        (r(6000),),
    ),
    "indexing": lambda: (
        lambda x, i, j: (
            x.index_select(1, i),
            x.gather(1, j),
            x[j - 1],
            x[:, i, i],
            x[j[..., :1], :, i],
            F.embedding(j, x[0]),
        ),
        (r(3, 4, 5), t([3, 0, 2]), ids(3, 2, 2, 3)),
    ),
    "padding_and_resizing": lambda: (
        lambda x: (
            F.pad(x, (1, 2, 2, 0), "reflect"),
            F.pad(x, (1, 2, 0, 3), "replicate"),
            F.pad(x, (-1, 1, 2, 1), "circular"),
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, (7, 9), mode="bilinear"),
            F.pixel_shuffle(x, 2),
        ),
        (r(1, 4, 4, 5),),
    ),
    "reductions": lambda: (
        lambda x, i: (
            x.sum(1),
            x.mean((0, 2)),
            x.amax((1, 3), keepdim=True),
            x.min(),
            x.prod(3),
            x.var(2),
            x.std(),
            (x > 1).any(1),
            (x > -2).all(),
            (x > 0).sum(),
            i.sum(0),
            i.amax(1),
        ),
        (r(2, 3, 4, 5), ids(2**40, 3, 4)),
    ),
    "first_of_equal_extremes": lambda: (
        lambda x: (x.argmax(), x.argmin(1), *x.max(0)),
        (ids(3, 5, 6).float(),),
    ),
    "softmax": lambda: (
        lambda x: (x.softmax(-1), x.softmax(0), x.log_softmax(1), (x - 200).softmax(-1)),
        (r(3, 5, 12),),
    ),
    "norms": lambda: (
        side_by_side(
            nn.LayerNorm(7),
            nn.LayerNorm((6, 7), elementwise_affine=False),
            nn.RMSNorm(7),
            nn.GroupNorm(2, 6),
            trained(nn.BatchNorm1d(6)),
            nn.InstanceNorm1d(6),
        ),
        (r(2, 6, 7) + 3,),
    ),
    "pools": lambda: (
        side_by_side(
            nn.MaxPool2d(3, 2, 1),
            nn.MaxPool2d(2, ceil_mode=True, return_indices=True),
            nn.MaxPool2d(8, 1),
            nn.AvgPool2d(3, 2, 1, ceil_mode=True),
            nn.AvgPool2d(3, 1, 1, count_include_pad=False),
            nn.AdaptiveAvgPool2d((3, 1)),
        ),
        (r(2, 4, 9, 11),),
    ),
    "pools_in_1d_and_3d": lambda: (
        lambda x: (
            F.avg_pool1d(x[0, 0], 3, 2, 1),
            F.max_pool1d(x[0, 0], 2, dilation=2),
            F.max_pool3d(x, 2),
            F.avg_pool3d(x, 2),
        ),
        (r(1, 2, 4, 5, 7),),
    ),
    "matmul_shapes": lambda: (
        lambda a, b, v: (
            a @ b,
            a @ v,
            v @ b,
            v @ v,
            a[:1] @ b[:, None],
            torch.addmm(b[0, 0], a[0], b[0], alpha=2),
        ),
        (r(3, 5, 6), r(3, 6, 7), r(6)),
    ),
    "conv_1d": lambda: (
        side_by_side(
            nn.Conv1d(4, 6, 3, 2, 1),
            nn.ConvTranspose1d(4, 6, 3, 2, 1, 1),
            nn.Conv1d(4, 4, 4, padding="same"),
        ),
        (r(2, 4, 10),),
    ),
    "conv_3d_and_transposed": lambda: (
        lambda x, w, v: (
            F.conv3d(x, w, padding=1),
            F.conv_transpose2d(x[0], v, stride=2, groups=2),
            F.conv2d(x[0, 0], v),
        ),
        (r(1, 2, 4, 5, 6), r(3, 2, 2, 3, 2), r(4, 4, 3, 2)),
    ),
    "depthwise": lambda: (
        side_by_side(
            nn.Conv2d(8, 8, 3, 1, 1, groups=8),
            nn.Conv2d(8, 8, 3, 2, dilation=3, groups=8),
            nn.Conv2d(8, 16, 3, groups=8),
        ),
        (r(2, 8, 9, 10),),
    ),
    "attention": lambda: (
        lambda q, k, m: (
            attend(q, k, k, m),
            attend(q, k, k, m.float(), scale=0.3),
            attend(q, k[:, :2], k[:, :2], is_causal=True, enable_gqa=True),
        ),
        (r(2, 4, 5, 8), r(2, 4, 7, 8), (r(5, 7) > 0) & (torch.arange(5) > 0)[:, None]),
    ),
}


@pytest.mark.parametrize("name", ROWS)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_matches_eager(name):
    check(*ROWS[name]())


def test_core_aten_forms_are_lowered_too():
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.MaxPool2d(2), nn.LayerNorm(3), nn.Linear(3, 5), nn.Softmax(1)
    ).eval()
    x = r(2, 3, 8, 8)
    edge = vkd.to_edge(torch.export.export(model, (x,)).run_decompositions())
    program = edge.to_backend(vkd.VulkanPartitioner(require_full=True)).to_program()
    torch.testing.assert_close(vkd.load(program)(x), model(x))


@pytest.mark.parametrize("bad", [10, -1, 2**32])
def test_index_out_of_range_fails_even_if_its_row_is_dropped(driver, bad):
    table = nn.Embedding(10, 4)
    module = load(export(Net(lambda s, i: s.table(i)[0], table=table), (t([0, 9]),)), driver)
    with pytest.raises(vkd.InputError, match="index is out of range"):
        module(t([0, bad]))
    assert torch.equal(module(t([3, 0])), table.weight[3])


def test_integer_division_by_zero_fails(driver):
    module = load(export(lambda a, b: a // b, (t([1, 2]), t([1, 1]))), driver)
    with pytest.raises(vkd.InputError, match="division by zero"):
        module(t([1, 2]), t([1, 0]))
