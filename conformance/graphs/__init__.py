"""Random graphs, compared with eager PyTorch, for the faults that hide between operators."""
