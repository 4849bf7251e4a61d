"""Symbolic sizes, and the guards that PyTorch leaves on them."""
