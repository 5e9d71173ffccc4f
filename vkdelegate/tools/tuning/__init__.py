"""Measures which kernels suit a device."""
