"""Products, attention, reductions, scans, scatters and sorting, as kernels."""
