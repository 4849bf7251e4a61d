"""Complex numbers, the Fourier transform, sums of logarithms and tests of floats."""
