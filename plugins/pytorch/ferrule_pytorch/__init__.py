"""The PyTorch frontend of Ferrule."""
