"""The CUDA target. Importing it opens no library; `compiler.compile_for_cuda` is the way in."""
