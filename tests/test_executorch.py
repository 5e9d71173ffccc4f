"""Programs that ExecuTorch lowers with our partitioner, and runs with our plugin."""

import copy
import os
import subprocess
import sys
import warnings
from pathlib import Path

import executorch.runtime
import pytest
import torch
import torch.nn.functional as F
import transformers
from executorch.exir import ExecutorchBackendConfig, to_edge, to_edge_transform_and_lower
from executorch.exir.dialects._ops import ops as edge_ops
from executorch.exir.passes import MemoryPlanningPass
from torch import nn
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import vkdelegate as vkd
from tests.harness import Net, as_module, assert_close, exported, fresh, ids, r, t, trained
from vkdelegate.integrations.executorch import VulkanPartitioner, register_runtime
from vkdelegate.tools.inspection import contents

ROOT = Path(__file__).parent.parent
WAYS = {
    "to_backend": lambda program, partitioner: to_edge(program).to_backend(partitioner),
    "transform_and_lower": lambda program, partitioner: to_edge_transform_and_lower(
        program, partitioner=[partitioner]
    ),
}
both_ways = pytest.mark.parametrize("way", WAYS)


@pytest.fixture(autouse=True)
def quiet_validation(capfd):
    """The plugin's log goes to stderr."""
    register_runtime()
    yield
    assert "validation:" not in capfd.readouterr().err


class Lowered:
    def __init__(self, program, way="transform_and_lower", *args, **options):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*left to ExecuTorch")
            partitioner = VulkanPartitioner(*args, **{"targets": ["portable"], **options})
            self.manager = WAYS[way](program, partitioner).to_executorch()
        plan = self.manager.executorch_program.execution_plan[0]
        self.delegates = [each.id for each in plan.delegates]
        self.on_cpu = {each.name for each in plan.operators if each.name.startswith("aten::")}
        self.on_cpu -= {"aten::sym_size"}

    def load(self):
        self.program = executorch.runtime.Runtime.get().load_program(self.manager.buffer)
        return self.program.load_method("forward")

    def kernels(self):
        data = self.manager.executorch_program.backend_delegate_data
        plans = [contents.read(each.data).methods[0].plans[0] for each in data]
        return [kernel for plan in plans for stage in plan.stages for kernel in stage.kernels]


def check(model, *calls, shapes=None, delegates=1, on_cpu=(), way="transform_and_lower", **options):
    eager = copy.deepcopy(as_module(model))
    lowered = Lowered(exported(model, calls[0], shapes), way, **options)
    assert lowered.delegates == ["VkdelegateBackend"] * delegates
    assert lowered.on_cpu == set(on_cpu)
    method = lowered.load()
    for inputs in calls:
        with torch.no_grad():
            assert_close(method.execute(inputs), tree_leaves(eager(*fresh(inputs))))
    return lowered


@both_ways
def test_a_convolutional_network_is_one_delegate_with_its_norms_folded(way):
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3), trained(nn.BatchNorm2d(8)), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(72, 5)),
    )
    lowered = check(model, (r(2, 3, 8, 8),), (r(2, 3, 8, 8),), way=way)
    assert not any("batch_norm" in name for k in lowered.kernels() for name in k.operators)


@both_ways
def test_a_transformer_takes_every_length_and_its_attention_stays_whole(way):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    length = {1: Dim("length", min=1, max=40)}
    calls = [(ids(50, 1, n), (torch.arange(n) < 9).long()[None]) for n in (12, 40, 3, 1)]
    lowered = check(transformers.BertModel(config), *calls, shapes=(length, length), way=way)
    operators = " ".join(name for kernel in lowered.kernels() for name in kernel.operators)
    assert "scaled_dot_product_attention" in operators
    assert "addmm" not in operators


@both_ways
def test_state_stays_on_the_device_and_starts_as_exported(way):
    def forward(s, x, at):
        s.cache.index_copy_(0, at, x)
        return s.cache.sum(0) * s.count.add_(1)

    model = Net(forward, cache=r(4, 3), count=t([5.0]))
    check(model, *[(r(1, 3), t([n])) for n in (0, 2, 0)], way=way)


@pytest.mark.parametrize("keep_state", [True, False])
def test_state_that_others_see_is_left_to_executorch(keep_state):
    def forward(s, x):
        return s.total.add_(x), s.total.tanh() + s.total

    model = Net(forward, total=r(3) if keep_state else torch.zeros(3))
    skipped = {"operator_blocklist": [edge_ops.edge.aten.tanh.default], "keep_state": keep_state}
    on_cpu = ["aten::tanh", "aten::copy_"]
    check(model, (r(3),), (r(3),), (r(3),), delegates=2, on_cpu=on_cpu, **skipped)


def test_state_that_only_the_cpu_sees_starts_as_exported():
    model = Net(lambda s, x: x.sin() + s.count.add_(s.count).float(), count=t([3.0]).double())
    check(model, (r(2),), (r(2),), on_cpu=["aten::add", "aten::copy_"])


def test_methods_can_share_a_buffer_that_one_only_reads():
    cache = torch.zeros(3)
    methods = {
        "write": exported(Net(lambda s, x: s.cache.add_(x) * 2, cache=cache), (r(3),)),
        "read": exported(Net(lambda s, x: s.cache + x, cache=cache), (r(3),)),
    }
    with pytest.warns(UserWarning, match="own copy of the mutable buffer 'cache'"):
        to_edge(methods).to_backend(VulkanPartitioner(targets="portable"))
    lowered = to_edge(methods).to_backend(VulkanPartitioner(targets="portable", keep_state=False))
    config = ExecutorchBackendConfig(
        memory_planning_pass=MemoryPlanningPass(share_mutable_buffers=True),
        emit_mutable_buffer_names=True,
    )
    for plan in lowered.to_executorch(config).executorch_program.execution_plan:
        places = [getattr(value.val, "allocation_info", None) for value in plan.values]
        assert plan.delegates
        assert 2 in [place.memory_id for place in places if place]  # the shared memory


@both_ways
def test_an_operator_on_the_cpu_in_the_middle_with_a_weight_on_both_sides(way):
    def forward(s, x):
        hidden = s.shared(s.first(x)).double().cos().float()
        return s.shared(s.last(hidden))

    layers = {name: nn.Linear(8, 8) for name in ("first", "shared", "last")}
    lowered = check(Net(forward, **layers), (r(3, 8),), delegates=2, on_cpu=["aten::cos"], way=way)
    for data in lowered.manager.executorch_program.backend_delegate_data:
        assert len(contents.read(data.data).methods[0].inputs) == 1


def test_a_partition_that_sees_only_derived_sizes():
    def forward(s, x):
        return s.second(s.first(x).tanh()).flatten(2).tanh().softmax(2)

    model = Net(forward, first=nn.Conv2d(2, 4, 3, 2, 1), second=nn.Conv2d(4, 4, 3, 2, 1))
    shapes = ({2: Dim.DYNAMIC(min=8, max=40), 3: Dim.DYNAMIC(min=8, max=40)},)
    calls = [(r(1, 2, *size),) for size in ((20, 24), (40, 40), (9, 13))]
    options = {"skip_ops": ["aten.tanh"], "delegates": 3, "on_cpu": ["aten::tanh"]}
    check(model, *calls, shapes=shapes, **options)


def test_sizes_arrive_as_integers_and_from_data():
    def forward(x, count):
        n = count.item()
        torch._check(n >= 1)
        torch._check(n <= 4)
        return x[:n].sum(0) * x.shape[0]

    calls = [(r(rows, 3), t(n)) for rows, n in ((6, 2), (9, 4), (4, 1))]
    shapes = ({0: Dim("rows", min=4, max=9)}, None)
    check(forward, *calls, shapes=shapes, on_cpu=["aten::_local_scalar_dense"])


def test_dim_orders_and_dtypes_cross_the_boundary():
    def forward(x, n, flag):
        last = (x * 2).contiguous(memory_format=torch.channels_last)
        return last, x.contiguous() + 1, n * 3, ~flag, x.half()

    x = r(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    check(forward, (x, t([1 << 40, -7]), t([True, False])))


def test_branches_are_delegated_with_their_weights_as_inputs():
    def forward(s, x, flag):
        return torch.cond(flag, lambda x: s.layer(x).relu(), lambda x: x.sin() + 1, (x,))

    calls = [(r(2, 4), t(flag)) for flag in (True, False)]
    check(Net(forward, layer=nn.Linear(4, 4)), *calls, delegates=2)


@both_ways
def test_the_users_program_keeps_its_constants(way):
    model = Net(lambda s, x: x + s.table)
    model.register_buffer("table", r(3), persistent=False)
    program = exported(model, (r(3),))
    assert Lowered(program, way).delegates
    assert list(program.constants) == ["table"]


def test_a_failing_call_is_an_error_and_the_next_one_works(capfd):
    model = nn.Embedding(5, 4)
    method = Lowered(exported(model, (t([1]),))).load()
    with pytest.raises(RuntimeError):
        method.execute((t([5]),))
    assert "index is out of range" in capfd.readouterr().err
    assert_close(method.execute((t([4]),)), [model.weight[4:].detach()])


def test_a_load_without_a_device_is_an_error(monkeypatch, capfd):
    lowered = Lowered(exported(nn.ReLU(), (r(2),)))
    monkeypatch.setenv("VKD_DEVICE", "no such device")
    with pytest.raises(RuntimeError):
        lowered.load()
    assert "no Vulkan device matches" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "on_cpu"),
    [
        (({}, [torch.ops.aten.relu.default]), {"relu"}),
        (({}, None, [edge_ops.edge.aten.relu.default, "aten::gt"]), {"permute_copy", "addmm"}),
        (({}, None, None, ["ReLU"]), {"relu"}),
        (({}, None, None, None, ["Linear"]), {"relu", "gt"}),
        (({"skip_bool_tensors": True, "require_dynamic_shapes": True},), {"gt"}),
    ],
)
def test_executorchs_own_arguments_choose_operators(arguments, on_cpu):
    model, x = Net(lambda s, x: s.b(s.a(x)) > 0.1, a=nn.Linear(4, 4), b=nn.ReLU()), r(3, 4)
    lowered = Lowered(exported(model, (x,)), "transform_and_lower", *arguments)
    assert lowered.delegates
    assert lowered.on_cpu == {f"aten::{name}" for name in on_cpu}
    assert_close(lowered.load().execute((x,)), [model(x)])


def test_each_compile_option_is_mapped_or_warned_about():
    for option in ("texture_limits", "downcast_64_bit", "skip_memory_planning", "misspelled"):
        with pytest.warns(UserWarning, match=f"'{option}' has no effect: "):
            VulkanPartitioner({option: True})
    program = exported(nn.Linear(256, 256), (r(2, 256),))
    full, half = (Lowered(program, "to_backend", {"force_fp16": on}) for on in (False, True))
    assert len(half.manager.buffer) < 0.6 * len(full.manager.buffer)


def test_what_stays_on_the_cpu_is_named_with_its_reason():
    program = exported(lambda x: F.relu(x).double().cos(), (r(2),))
    with pytest.warns(UserWarning, match="aten.cos.default: float64 tensors stay on the host"):
        to_edge(program).to_backend(VulkanPartitioner(targets="portable"))
    with pytest.raises(vkd.ExportError, match=r"(?s)require_full.*harness\.py"):
        to_edge(program).to_backend(VulkanPartitioner(require_full=True))


RUN = """
import sys, torch
from executorch.runtime import Runtime
from vkdelegate.integrations.executorch import register_runtime
register_runtime(*sys.argv[2:])
program = Runtime.get().load_program(sys.argv[1])
assert program.load_method("forward").execute([torch.tensor([-1.0, 2.0])])[0].tolist() == [0, 2]
"""


def run_in_a_new_process(tmp_path, *plugin, **environment):
    (tmp_path / "m.pte").write_bytes(Lowered(exported(nn.ReLU(), (r(2),))).manager.buffer)
    command = [sys.executable, "-c", RUN, tmp_path / "m.pte", *plugin]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.install
def test_cmake_builds_the_same_plugin_for_a_machine_without_a_compiler(tmp_path):
    bare = {"CXX": "no-compiler", "VKD_CACHE_DIR": str(tmp_path)}
    assert "needs a C++17 compiler" in run_in_a_new_process(tmp_path, **bare).stderr
    prefix, build = Path(executorch.runtime.__file__).parent.parent, tmp_path / "build"
    flags = ["-DVKD_BUILD_EXECUTORCH=ON", "-DVKD_WARNINGS_AS_ERRORS=ON", "-GNinja"]
    subprocess.run(
        ["cmake", ROOT, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", *flags], check=True
    )
    subprocess.run(["cmake", "--build", build, "--target", "vkdelegate_executorch"], check=True)
    process = run_in_a_new_process(tmp_path, *build.rglob("libvkdelegate_executorch.so"), **bare)
    assert process.returncode == 0, process.stderr


def test_interpolate_is_not_taken_apart():
    def resize(x):
        modes = "nearest", "bilinear", "bicubic"
        return [F.interpolate(x, scale_factor=(1.2, 2.2), mode=mode) for mode in modes]

    check(resize, (r(1, 2, 4, 4),))
