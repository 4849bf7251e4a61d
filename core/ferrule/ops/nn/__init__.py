"""Neural network layers: activations, convolution, pooling, norms, attention and recurrence."""
