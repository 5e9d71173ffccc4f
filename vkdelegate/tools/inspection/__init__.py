"""Reads a saved program for `vkdelegate inspect`, without a device and without torch."""
