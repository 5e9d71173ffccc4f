"""What a load builds, and what it leaves for a first use."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import (
    OWN_TARGET,
    Net,
    assert_close,
    check,
    export,
    exported,
    load,
    r,
    sources_of,
)
from tests.program_files import Unpacked
from tests.simulated_gpu import simulate


def built(module):
    return module.statistics().pipelines


def branching(x, flag):
    return torch.cond(flag, lambda x: x.sin(), lambda x: x.cumsum(0), (x.exp(),))


@pytest.mark.parametrize("precompile", [False, True])
def test_a_branch_is_built_when_it_is_first_taken(precompile):
    x, flags = r(9), [torch.tensor(each) for each in (True, True, False, True)]
    module = load(export(branching, (x, flags[0])), precompile=precompile)
    counts = [built(module)]
    for flag in flags:
        assert_close(module(x, flag), branching(x, flag))
        counts.append(built(module))
    assert counts == ([3] * 5 if precompile else [1, 2, 2, 3, 3])


def test_the_cache_on_disk_gains_what_later_launches_build(monkeypatch, tmp_path):
    monkeypatch.setenv("VKD_CACHE_DIR", str(tmp_path))
    program, versions = export(branching, (r(9), torch.tensor(True))), []
    for flag in (True, True, False, False, True):
        load(program)(r(9), torch.tensor(flag))
        (entry,) = (tmp_path / "pipelines").iterdir()
        versions.append(entry.stat().st_mtime_ns)
    assert [a != b for a, b in itertools.pairwise(versions)] == [False, True, False, False]


def test_a_method_is_built_when_it_is_first_called():
    x = r(9)
    methods = {"forward": exported(torch.sin, (x,)), "other": exported(torch.cos, (x,))}
    edge = vkd.to_edge(methods).to_backend(vkd.VulkanPartitioner(targets="portable"))
    module = load(edge.to_program())
    assert built(module) == 1
    assert_close(module.methods["other"](x), x.cos())
    assert built(module) == 2


def test_a_size_is_built_when_it_first_comes():
    model = nn.Linear(32, 32).requires_grad_(False)
    module = load(export(model, (r(4, 32),), ({0: Dim("rows", min=1, max=64)},)))
    counts = [built(module)]
    for rows in (1, 9, 30):
        assert_close(module(x := r(rows, 32)), model(x))
        counts.append(built(module))
    assert counts == [0, 1, 2, 2]


def test_a_gpu_checks_all_at_its_first_load_and_then_builds_what_is_used(monkeypatch, tmp_path):
    monkeypatch.setenv("VKD_CACHE_DIR", str(tmp_path))
    simulate(monkeypatch, "discrete")
    x, flag = r(9), torch.tensor(False)
    program = export(branching, (x, flag))
    first, later = vkd.load(program), vkd.load(program)
    assert (first.self_check, built(first)) == ("passed", 3)
    assert (later.self_check, built(later)) == ("passed earlier", 1)
    assert_close(later(x, flag), branching(x, flag))


@pytest.mark.parametrize(("driver", "target"), OWN_TARGET)
def test_layers_of_other_sizes_share_their_prepacking(driver, target):
    def layers(*widths):
        return nn.Sequential(*(nn.Linear(a, b, bias=False) for a, b in itertools.pairwise(widths)))

    program = check(layers(192, 384, 576, 192, 768), (r(24, 192),), on=[(driver, target)])
    (variant,) = Unpacked(bytes(program)).delegate.variants
    shaders = [each.shader for resident in variant.residents for each in resident.prepacks]
    assert (len(shaders), len(set(shaders))) == (4, 1)


def test_joined_and_upsampled_channels_are_loaded_in_fours():
    def run(s, x):
        joined = torch.cat([F.relu(s.up(x)), s.other(x.repeat(1, 1, 2, 2))], 1)
        return s.last(joined).permute(0, 2, 3, 1).contiguous()

    parts = {"up": nn.ConvTranspose2d(8, 12, 2, 2), "other": nn.Conv2d(8, 4, 1)}
    model, x = Net(run, **parts, last=nn.Conv2d(16, 4, 1)), r(1, 8, 5, 6)
    program = check(model, (x.contiguous(memory_format=torch.channels_last),), on=OWN_TARGET[-1:])
    assert not [source for source in sources_of(program) if "= pick(" in source]
