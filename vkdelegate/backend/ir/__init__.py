"""What kernels compute: index maps, expressions, lazy tensors and the graph that fuses them."""
