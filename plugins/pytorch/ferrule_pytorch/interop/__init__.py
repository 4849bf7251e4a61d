"""PyTorch's tensors, trees, files and errors, as every other layer meets them."""
