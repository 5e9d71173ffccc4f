"""What a file needs so that a device can check its own results. See docs/self-check.md."""
