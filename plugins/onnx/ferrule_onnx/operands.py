"""What several families of converters share about operands."""

IN_PLACE_HINT = ("consumed_inputs",)
"""An attribute of the oldest opsets that says only which operands' buffers may be reused."""
