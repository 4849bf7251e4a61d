"""The causal language models of transformers, read with their caches as state and no example."""
