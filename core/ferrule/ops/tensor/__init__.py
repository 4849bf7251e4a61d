"""Making, indexing, reshaping, reducing and searching tensors."""
