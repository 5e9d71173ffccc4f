import warnings

import pytest
import torch
from torch import nn

import vkdelegate as vkd
from tests.harness import OWN_TARGET, Net, check, export, r, run_runner
from vkdelegate.runtime.host import find_operator

TANH = torch.ops.aten.tanh.default


@torch.library.custom_op("vkd_test::shift", mutates_args=())
def shift(x: torch.Tensor, by: float, names: list[int]) -> torch.Tensor:
    if x.isnan().any():
        raise ValueError("shift dislikes NaN")
    return x + by * len(names)


shift.register_fake(lambda x, by, names: torch.empty_like(x))


@torch.library.custom_op("vkd_test::double_", mutates_args=["x"])
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


def test_a_users_own_operators_run_between_partitions():
    def model(x):
        y = shift(x.exp(), 0.5, [1, 2]) * x
        double_(y)
        return y + 1

    check(model, (r(5),), host=["vkd_test.shift.default", "vkd_test.double_.default"])


def test_an_operator_that_cannot_reach_the_device_stays_whole():
    def model(x):
        return (
            torch.linalg.matrix_exp(x @ x.t() + torch.eye(3)).sort(1).values.double().exp().float()
            + 1
        )

    program = export(model, (r(3, 3),))
    host = [
        "linalg_matrix_exp.default",
        "_to_copy.default",
        "exp.default",
        "_to_copy.default",
    ]
    check(model, (r(3, 3),), host=[f"aten.{name}" for name in host], on=OWN_TARGET[:1])
    assert "float64 tensors stay on the host" in program.summary()


def test_partitions_are_as_few_as_the_order_allows():
    def model(x):
        a, b = (x + 1).tanh(), (x * 2).tanh()
        return (a * b + x.exp()).tanh() + a

    program = check(model, (r(6),), host=[str(TANH)] * 3, skip_ops=[torch.ops.aten.tanh])
    assert "3 partition(s), 3 host operator(s)" in program.summary()


def test_a_skipped_layer_keeps_its_weights_and_layout():
    model = nn.Sequential(nn.ReLU(), nn.Conv2d(3, 4, 3), nn.Flatten(), nn.ReLU())
    x = r(2, 3, 5, 6).to(memory_format=torch.channels_last)
    check(model, (x,), host=["aten.conv2d.default"], skip_ops=["aten.conv2d"])


def test_work_on_constants_alone_never_stays_on_the_host():
    check(Net(lambda s, x: x + s.table.double().cumsum(0).float(), table=r(5)), (r(5),))


def test_random_numbers_on_the_host_are_drawn_in_eagers_order():
    def model(x):
        return torch.rand_like((x + 1).exp()) + x, torch.rand(3)

    module = vkd.load(export(model, (x := r(3),), skip_ops=["aten.rand", "aten.rand_like"]))
    torch.manual_seed(1)
    got = module(x)
    torch.manual_seed(1)
    torch.testing.assert_close(got, model(x))


class TanhTwice(nn.Module):
    def forward(self, x):
        return x.tanh().tanh() + 1


def test_export_warns_once_and_the_summary_says_why_and_where():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        program = vkd.export(TanhTwice(), (r(3),), skip_ops=[TANH], targets="portable")
    assert [w.filename for w in caught if "on the host" in str(w.message)] == [__file__]
    where = f"{__file__}:{TanhTwice.forward.__code__.co_firstlineno + 1}: return x.tanh()"
    assert f"aten.tanh.default: it is in skip_ops ({where}" in program.summary()


def test_require_full_raises_with_the_list():
    with pytest.raises(vkd.ExportError, match=r"(\n  aten.tanh.default: it is in skip_ops .*){2}"):
        export(TanhTwice(), (r(3),), skip_ops=[TANH], require_full=True)


def test_a_skip_that_matches_nothing_warns():
    with pytest.warns(UserWarning, match=r"aten\.sin\.default matches no operator"):
        export(TanhTwice(), (r(3),), skip_ops=[torch.ops.aten.sin.default])


def test_a_failing_operator_is_named_and_the_module_goes_on():
    module = vkd.load(export(lambda x: shift(x * 2, 1.0, [0]), (r(2),)))
    with pytest.raises(
        vkd.Error, match=r"vkd_test\.shift\.default failed on the host: shift dislikes"
    ):
        module(torch.full((2,), torch.nan))
    assert module(torch.ones(2)).tolist() == [3, 3]


def test_the_runner_refuses_host_operators_by_name(tmp_path):
    export(TanhTwice(), (r(3),), skip_ops=[TANH]).save(tmp_path / "m.vkd")
    process, _ = run_runner(tmp_path, tmp_path / "m.vkd", inputs=[r(3).numpy()])
    assert process.returncode == 1
    assert "aten.tanh.default" in process.stderr


@pytest.mark.parametrize(
    "name", ["aten.from_file.default", "aten._print.default", "os.system", "aten.name.upper"]
)
def test_only_tensor_operators_can_be_named(name):
    with pytest.raises(vkd.LoadError):
        find_operator(name)
