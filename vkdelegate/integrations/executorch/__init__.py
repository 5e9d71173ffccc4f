"""The same backend inside ExecuTorch: a partitioner that gives `.pte` files, and their runtime."""

from vkdelegate.errors import needing

with needing("executorch"):
    from vkdelegate.integrations.executorch.backend import VkdelegateBackend
    from vkdelegate.integrations.executorch.partitioner import VulkanPartitioner
    from vkdelegate.integrations.executorch.plugin import register_runtime

__all__ = ["VkdelegateBackend", "VulkanPartitioner", "register_runtime"]
