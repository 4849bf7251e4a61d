"""Computing a language model's scores for the last positions alone."""

TOKENS, SCORES = "input_ids", "logits"
"""The names that make a graph with state a language model."""
