"""What a user does about an operator that stays on the host, or a model that is not captured."""

import subprocess
from pathlib import Path

import pytest
import torch
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import DRIVERS, USUAL, as_module, assert_close, check, export, r
from vkdelegate.runtime import native


@torch.library.custom_op("ways_out::blend", mutates_args=())
def blend(x: torch.Tensor, y: torch.Tensor, share: float = 0.25) -> list[torch.Tensor]:
    return [x.lerp(y, share), x - y]


blend.register_fake(lambda x, y, share=0.25: [torch.empty_like(x), torch.empty_like(x)])


def blended(x):
    return blend(x.exp(), x, share=0.5)[0] + blend(x, x * x)[1]


@pytest.mark.parametrize("name", [blend, torch.ops.ways_out.blend, "ways_out::blend"])
def test_a_decomposition_puts_a_custom_operator_on_the_device(name):
    given = {name: lambda x, y, share=0.25: [x + (y - x) * share, x - y]}
    check(blended, (r(5),), (r(9),), shapes=({0: Dim("n", max=9)},), decompositions=given)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, y, share=0: [x[:1], y], "gives other dtypes or shapes"),
        (lambda x: x, "cannot be traced: TypeError"),
        (lambda x, y, share=0: [torch.rand_like(x)] * 2, "may not read a tensor's value"),
    ],
)
def test_a_wrong_decomposition_is_named(function, message):
    with pytest.raises(vkd.ExportError, match=rf"ways_out.blend.default \(.*\) {message}"):
        export(blended, (r(5),), decompositions={blend: function})


@pytest.mark.parametrize(
    ("function", "advice"),
    [(blended, "in decompositions="), (lambda x: x.double().sin(), "compute it in float32")],
)
def test_a_host_operator_comes_with_advice(function, advice):
    assert advice in export(function, (r(5),)).summary()


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: x + 1 if x.sum() > 0 else x, "torch.where or torch.cond"),
        (lambda x: x * torch.equal(x, x + 1), "Compute it as a tensor"),
        (lambda x: torch.from_numpy(x.numpy()), "Rewrite that step in PyTorch"),
        (lambda x: x * len(x), "use Dim.AUTO"),
        (lambda x: object(), "inputs and outputs must be tensors"),
    ],
)
def test_a_failed_capture_says_what_to_do_and_prints_no_graph(function, advice, capfd):
    with pytest.raises(vkd.ExportError, match=f"What to do: .*{advice}") as refusal:
        vkd.export(as_module(function), (r(5),), dynamic_shapes=(({0: Dim("n", max=9)},),))
    assert len(str(refusal.value).splitlines()) < 15
    assert "def forward" not in capfd.readouterr().err


@pytest.mark.parametrize("size", [Dim("n", min=1, max=9), Dim.DYNAMIC(max=9)])
def test_an_example_of_size_one_is_named_as_the_cause(size):
    with pytest.raises(vkd.ExportError, match=r"What to do: .*at least 2"):
        vkd.export(torch.nn.ReLU(), (r(1, 3),), dynamic_shapes=({0: size},))


def test_a_minimum_that_pytorch_ignores_warns():
    shapes = ({0: Dim.AUTO(min=1, max=9)},)
    with pytest.warns(UserWarning, match="use a named Dim"):
        program = vkd.export(torch.nn.ReLU(), (r(2, 3),), dynamic_shapes=shapes)
    with pytest.raises(vkd.InputError, match="2 to 9"):
        vkd.load(program)(r(1, 3))


def test_a_misspelt_option_gets_a_list_that_has_the_right_one():
    with pytest.raises(vkd.ExportError, match=r"no option 'memory_planing'.*memory_planning"):
        vkd.export(torch.nn.ReLU(), (r(3),), memory_planing="full_dynamic")


@torch.library.custom_op("demo::log_gamma", mutates_args=())
def log_gamma(x: torch.Tensor) -> torch.Tensor:
    return x.lgamma()


log_gamma.register_fake(torch.empty_like)


def test_the_c_example_computes_a_host_operator(tmp_path):
    def model(x):
        return log_gamma((x * 1.5).view(2, 2).T).flatten() + x

    x, library = torch.arange(1.0, 5), native.library_path()
    export(model, (x,)).save(tmp_path / "model.vkd")
    source = Path(__file__).parent.parent / "examples/c/host_operator.c"
    flags = [f"-I{library.parent}", f"-Wl,-rpath,{library.parent}", library, "-lm"]
    subprocess.run(["cc", source, *flags, "-o", tmp_path / "example"], check=True)
    command = [tmp_path / "example", tmp_path / "model.vkd"]
    printed = subprocess.check_output(command, env={"VK_ICD_FILENAMES": DRIVERS[USUAL]})
    assert_close(torch.tensor(list(map(float, printed.split()))), model(x))
