"""The graph passes. Each can be used alone, and running one twice changes nothing.

None of them knows Vulkan.
"""

from vkdelegate.passes.dynamic_shapes import DynamicShapePropPass
from vkdelegate.passes.memory_format import DimOrderOpsRevertPass, MemoryFormatOpsPass
from vkdelegate.passes.memory_planning import MemoryPlanningPass
from vkdelegate.passes.prepack import insert_prepack_nodes
from vkdelegate.passes.scratch import DelegateScratchSpecPass
from vkdelegate.passes.spec_prop import SpecPropPass, update_placeholder_tensor_specs

__all__ = [
    "DelegateScratchSpecPass",
    "DimOrderOpsRevertPass",
    "DynamicShapePropPass",
    "MemoryFormatOpsPass",
    "MemoryPlanningPass",
    "SpecPropPass",
    "insert_prepack_nodes",
    "update_placeholder_tensor_specs",
]
