"""Keeps the import paths of earlier releases working."""

import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _moved(old: str, new: str, names: str) -> dict[str, str]:
    return {f"{old}.{name}": f"{new}.{name}" for name in names.split()}


# All paths are inside the package. An old one gives the same module object as the new one.
MODULES = {
    **_moved("backend", "backend.emit", "serialize"),
    **_moved("backend", "backend.ops", "lowering"),
    **_moved("backend", "backend.rewrites", "fold_norms merge_projections precision quantize"),
    **_moved("backend", "backend.schedule", "fusion guards paging scratch splitting"),
    **_moved("backend.ir", "backend.algorithms", "attention padding products reductions scans"),
    **_moved("backend.ir", "backend.algorithms", "scatters sorting updates winograd"),
    **_moved("backend.kernels", "backend.emit", "glslang glslang_library"),
    **_moved("tools", "tools.analysis", "captured ceilings divergence timing"),
    **_moved("tools", "tools.commands", "arguments bench compare devices doctor export generate"),
    **_moved("tools", "tools.commands", "inspect profile subjects tune"),
    **_moved("tools", "tools.tuning", "search"),
    "backend.ir.codes": "backend.algorithms.quantized",
    "backend.kernels.build": "backend.kernels.dispatching",
    "backend.kernels.templates": "backend.kernels.rendering",
    "backend.kernels.twins": "backend.ir.calls",
    "backend.layer_weights": "backend.rewrites.quantized_layers",
    "backend.target": "backend.targets.target",
    "backend.target_files": "backend.targets.files",
    "backend.tiles": "backend.ir.tiles",
    "passes.pin_dim_orders": "compatibility",
}

# The names that have left a module, by that module's present path.
NAMES = {
    **_moved("backend.rewrites.precision", "compatibility", "may_round"),
    **_moved("backend.ir.kernel", "backend.ir.attention_kernels", "Attention"),
    **_moved("backend.ir.kernel", "backend.ir.matmul_kernels", "Matmul Product"),
    **_moved("backend.ir.tiles", "backend.ir.matmul_kernels", "Problem"),
    **_moved("backend.ir.tiles", "backend.schedule.tiling", "best_block best_tile"),
    **_moved("backend.ops.linear", "backend.algorithms.products", "batched_product"),
    **_moved("backend.ops.views", "backend.ops.constants", "prepack"),
    **_moved("backend.schedule", "backend.emit.variants", "Schedule"),
    **_moved("backend.targets.target", "backend.ir.buffer", "WINDOW_BYTES"),
    **_moved("edge.constants", "compatibility", "bytes_of"),
    **_moved("edge.dim_order", "compatibility", "fills_its_storage"),
    **_moved("edge.method", "edge.ports", "state_updates"),
    **_moved("edge.scalars", "edge.parts", "inline"),
    **_moved("passes.to_backend", "compatibility", "choose_operators delegate_operators"),
    "backend.algorithms.quantized.multiply": "backend.algorithms.products.multiply_quantized",
    "backend.ops.lowering.packs": "edge.weights.packs_weight",
    "backend.targets.target.MOST_ITERATIONS": "backend.targets.parts.LEAST_ITERATIONS",
}


def _module(path: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{path}")


def forward_names(module: str) -> None:
    """A module that names have left calls this with its `__name__`."""

    def find(name: str) -> Any:
        if (new := NAMES.get(f"{module.partition('.')[2]}.{name}")) is None:
            raise AttributeError(f"module '{module}' has no attribute '{name}'")
        path, _, name = new.rpartition(".")
        return getattr(_module(path), name)

    vars(sys.modules[module])["__getattr__"] = find


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Python asks it for the modules that no file provides."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        is_moved = package == __package__ and inner in MODULES
        return importlib.util.spec_from_loader(name, self) if is_moved else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = _module(MODULES[module.__name__.partition(".")[2]])
