"""Looking inside a model, checking it against its source, and timing it."""
