"""Counts what the compilers of real GPUs make of our kernels, on a machine without a GPU."""
