"""What becomes of the arguments of ExecuTorch's own Vulkan partitioner."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from executorch.exir.dialects.edge._ops import EdgeOpOverloadPacket
from torch.fx import Node

from vkdelegate.edge import graphs
from vkdelegate.edge.dim_order import aten_form
from vkdelegate.edge.torch_private import pytree
from vkdelegate.errors import warn
from vkdelegate.integrations.executorch.dialect import aten_operator
from vkdelegate.passes import to_backend

# Every operator takes dynamic shapes here, so `require_dynamic_shapes` always holds.
_HONOURED = ("force_fp16", "skip_bool_tensors", "require_dynamic_shapes")
_WITHOUT_EFFECT = {
    **dict.fromkeys(
        ("texture_limits", "small_texture_limits", "storage_type_override"),
        "tensors lie in buffers, never in textures",
    ),
    **dict.fromkeys(
        ("memory_layout_override", "skip_tag_memory_metadata"),
        "layouts are chosen for the whole partition",
    ),
    "buffer_limit": "a large tensor is bound a part at a time",
    "downcast_64_bit": "int64 is never narrowed, and float64 stays on the CPU",
    "skip_memory_planning": "memory is always planned; VKD_REUSE=0 turns its reuse off",
    "alias_buffer_mutations": "state is updated in place wherever that is safe",
    "external_constants_max_data_bytes": "constants are stored in the .pte",
}


def warn_of_idle_options(options: Mapping[str, Any]) -> None:
    for name in (name for name in options if name not in _HONOURED):
        reason = _WITHOUT_EFFECT.get(name, "vkdelegate knows no such option")
        warn(f"the compile option '{name}' has no effect: {reason}")


def operator_names(entries: Iterable[Any] | None) -> list[str] | None:
    """For `skip_ops` and its like: Edge or ATen operators, or names such as "aten::tanh"."""
    if entries is None:
        return None
    alone = isinstance(entries, str) or callable(entries)
    return [_name_of(entry) for entry in ([entries] if alone else entries)]


def _name_of(entry: Any) -> str:
    if isinstance(entry, EdgeOpOverloadPacket):
        return _name_of(getattr(entry, entry._op.overloads()[0])).rpartition(".")[0]
    return str(aten_form(aten_operator(entry))).replace("::", ".")


@dataclass(frozen=True)
class Filters:
    """What the user keeps on the CPU, beyond `skip_ops`. None allows everything."""

    allowed_operators: list[str] | None
    blocked_modules: list[str]
    allowed_modules: list[str] | None
    skips_bools: bool

    def refusal(self, node: Node) -> str | None:
        owners = [str(kind) for _, kind in (node.meta.get("nn_module_stack") or {}).values()]
        values = pytree.tree_leaves(graphs.value_of([node, *node.all_input_nodes]))

        def comes_from(modules: list[str]) -> bool:
            return any(part in owner for part in modules for owner in owners)

        if self.allowed_operators is not None and not any(
            to_backend.names(entry, node) for entry in self.allowed_operators
        ):
            return "it is not in operator_allowlist"
        if comes_from(self.blocked_modules):
            return "its module is in nn_module_blocklist"
        if self.allowed_modules is not None and not comes_from(self.allowed_modules):
            return "its module is not in nn_module_allowlist"
        if self.skips_bools and any(getattr(x, "dtype", None) is torch.bool for x in values):
            return "skip_bool_tensors is set"
        return None
