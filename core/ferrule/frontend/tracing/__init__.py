"""What frontends share when they trace a model's Python, so that the trace is what a call does."""
