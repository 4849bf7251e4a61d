"""Linear algebra: matrix products, Einstein summation and factorisations."""
