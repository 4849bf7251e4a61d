"""Recording a model's operators as it runs on an example, with sizes that are Ferrule's own dims.

`torch.export` finds the shape of each result with SymPy, which takes most of its time, and asks
questions about strides and broadcasting that fence a trace in. Here a converter says what shape its
operator gives, once for each set of operand types, so a repeated layer costs almost nothing. The
only questions about sizes are those of the model's own Python.
"""
