"""The Vulkan backend: operators become fused kernels, once for each target."""
