"""Compares vkdelegate with eager PyTorch on inputs that others chose."""
