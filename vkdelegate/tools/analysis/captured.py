"""An exported program, as the commands call it: with one array per input."""

import copy
import importlib
import logging
import operator
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

import vkdelegate as vkd
from vkdelegate.edge import constants, graphs, ranges, signature
from vkdelegate.edge.torch_private import pytree
from vkdelegate.errors import needing
from vkdelegate.passes.dynamic_shapes import planning_for


def read_archive(path: str) -> ExportedProgram:
    causes: list[BaseException] = []

    def keep(record: logging.LogRecord) -> bool:
        """PyTorch logs the cause with its traceback, and raises an error that points at the log."""
        if record.exc_info and (cause := record.exc_info[1]):
            causes.append(cause)
        return False

    logger = logging.getLogger("torch.export")
    logger.addFilter(keep)
    try:
        with open(path, "rb") as file:
            return torch.export.load(file)
    except Exception as error:
        reason = " ".join(str([*causes, error][0]).split())
        if not _defines_a_transformers_class(reason):
            raise vkd.ExportError(
                f"cannot read {path} as a file from torch.export.save: {reason[:400]}"
            ) from error
    finally:
        logger.removeFilter(keep)
    return read_archive(path)


def _defines_a_transformers_class(reason: str) -> bool:
    """The class of a model's outputs is registered only once its module is imported."""
    found = re.search(r"\b(transformers(\.\w+)+)\.\w+", reason)
    if not found or found[1] in sys.modules:
        return False
    with needing("transformers"):
        importlib.import_module(found[1])
    return True


class Captured:
    """`attachments`, and the further methods `others`, only go into the program."""

    def __init__(
        self,
        exported: ExportedProgram,
        attachments: dict[str, bytes] | None = None,
        **others: ExportedProgram,
    ) -> None:
        self.exported, self._attachments, self._others = exported, attachments, others
        nodes = graphs.placeholders(exported.graph_module)
        specs = exported.graph_signature.input_specs
        inputs = [n for n, s in zip(nodes, specs, strict=True) if s.kind is InputKind.USER_INPUT]
        self._traced = graphs.value_of(inputs)
        # Among the flat inputs, those that are ports of the program.
        self.ports = [at for at, traced in enumerate(self._traced) if signature.travels(traced)]

    def program(self, partitioner: vkd.VulkanPartitioner, planning: str | None) -> vkd.Program:
        module = self.exported.graph_module
        known = ranges.ranges_of(module, self.exported.range_constraints)
        edge = vkd.to_edge({"forward": self.exported, **self._others}).to_backend(partitioner)
        return edge.to_program(
            planning or planning_for(module, known), attachments=self._attachments
        )

    def example_arrays(self) -> list[Any] | None:
        if self.exported.example_inputs is None:
            return None
        examples = pytree.tree_leaves(self.exported.example_inputs)
        return [_array(examples[at]) for at in self.ports]

    def leaves(self, arrays: Sequence[Any]) -> list[Any]:
        """All flat inputs as PyTorch takes them, the fixed ones too. They are copies."""
        rest = iter(arrays)

        def leaf(traced: Any) -> Any:
            if not signature.travels(traced):
                return traced
            array = np.asarray(next(rest))
            if not isinstance(traced, torch.Tensor):
                return array.item()
            return torch.from_numpy(array.astype(array.dtype.newbyteorder("="))).to(traced.dtype)

        return list(map(leaf, self._traced))


class Eager:
    """The model in PyTorch, with state of its own."""

    def __init__(self, captured: Captured) -> None:
        self._captured, exported = captured, captured.exported
        names = constants.mutated_weights(exported).values()
        self._module = (copy.deepcopy(exported) if names else exported).module()
        self._state = {
            name: operator.attrgetter(name)(self._module).detach().clone() for name in names
        }

    def reset(self) -> None:
        for name, value in self._state.items():
            operator.attrgetter(name)(self._module).detach().copy_(value)

    def bound(self, leaves: Sequence[Any]) -> Callable[[], Any]:
        args, kwargs = pytree.tree_unflatten(leaves, self._captured.exported.call_spec.in_spec)
        return torch.no_grad()(lambda: self._module(*args, **kwargs))


def _array(example: Any) -> Any:
    if not isinstance(example, torch.Tensor):
        return np.asarray(example)
    tensor = example.detach().cpu()
    return (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy()
