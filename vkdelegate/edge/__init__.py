"""Functional graphs with sizes, specs and delegate calls. Knows no Vulkan."""
