"""Times ResNet-50, and MiniLM with a dynamic length, through ExecuTorch and `torch.compile`.

Each takes turns with the same model in our own runtime, on the first device of the driver that
VK_ICD_FILENAMES names. It fails unless ExecuTorch's program is one delegate, and all are right.
"""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from executorch.exir import to_edge, to_edge_transform_and_lower
from executorch.runtime import Runtime

import vkdelegate as vkd
from benchmarks import models
from vkdelegate.integrations.executorch import VulkanPartitioner, register_runtime
from vkdelegate.integrations.own_target import own_target

_ROUNDS, _TOLERANCE = 30, 1e-4

_Run = Callable[..., Any]


def _through_executorch(lowered: Any) -> _Run:
    manager = lowered.to_executorch()
    (plan,) = manager.executorch_program.execution_plan
    kernels = [op.name for op in plan.operators if op.name.startswith("aten::")]
    if len(plan.delegates) != 1 or set(kernels) - {"aten::sym_size"}:
        sys.exit(f"{len(plan.delegates)} delegates, and on the CPU {kernels}")
    program = Runtime.get().load_program(manager.buffer)
    method = program.load_method("forward")
    return lambda *inputs, _=program: method.execute(inputs)


def _runners(model: torch.nn.Module, example: Sequence[Any], shapes: Any) -> dict[str, _Run]:
    program = torch.export.export(model, tuple(example), dynamic_shapes=shapes)
    target = own_target(0)
    ours = vkd.to_edge(program).to_backend(vkd.VulkanPartitioner(targets=target)).to_program()
    partitioner = VulkanPartitioner(targets=[target], require_full=True)
    options: dict[str, Any] = {"device": 0, "require_full": True}
    dynamic = shapes is not None
    return {
        "vkd.load": vkd.load(ours, device=0),
        "to_backend": _through_executorch(to_edge(program).to_backend(partitioner)),
        "to_edge_transform_and_lower": _through_executorch(
            to_edge_transform_and_lower(program, partitioner=[partitioner])
        ),
        "torch.compile": torch.compile(
            model, backend="vkdelegate", dynamic=dynamic, options=options
        ),
    }


def _compare(name: str, workload: models.Workload, shapes: Any, others: Sequence[Any]) -> None:
    runners = _runners(workload.model, workload.inputs, shapes)
    for inputs in (workload.inputs, *others):
        expected = workload.model(*inputs)[0]
        for label, run in runners.items():
            if not (run(*inputs)[0] - expected).abs().max() <= _TOLERANCE * expected.abs().max():
                sys.exit(f"{name} through {label} is wrong")
    seconds: dict[str, list[float]] = {label: [] for label in runners}
    for _ in range(_ROUNDS):
        for label, run in runners.items():
            start = time.perf_counter()
            run(*workload.inputs)
            seconds[label].append(time.perf_counter() - start)
    for label, times in seconds.items():
        ratio = statistics.median(a / b for a, b in zip(times, seconds["vkd.load"], strict=True))
        print(f"{name}, {label}: {statistics.median(times) * 1e3:.1f} ms, {ratio:.2f}x", flush=True)


@torch.no_grad()
def main() -> None:
    register_runtime()
    length = {1: torch.export.Dim("length", min=2, max=512)}
    _compare("MiniLM", models.minilm(), (length, length), [models.tokens(1, n) for n in (7, 300)])
    _compare("ResNet-50", models.resnet50(), None, [])


if __name__ == "__main__":
    main()
