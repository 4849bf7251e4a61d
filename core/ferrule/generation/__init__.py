"""Generating text: a language model's session, with sampling and prompt lookup."""
