"""The `vkdelegate` command."""
