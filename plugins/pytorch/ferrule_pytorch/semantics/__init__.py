"""PyTorch's conventions and mathematics, which several families of converters share."""
